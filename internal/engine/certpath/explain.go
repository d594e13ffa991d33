package certpath

import (
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/livecert/livecert/internal/pki/trust"
)

// Problem completes a sentence on why the leaf is not fit. It is empty if it is.
func (p *Path) Problem(now time.Time) string {
	switch {
	case p.Flaw != nil:
		return "cannot complete a handshake: " + p.Flaw.Error()
	case !p.Dates.Leaf.Contains(now):
		return trust.OutOfDate(p.chain[0], now)
	case p.Dates.Chain.Contains(now):
		return ""
	}
	i := slices.IndexFunc(p.Issuers, func(issuer *x509.Certificate) bool { return trust.OutOfDate(issuer, now) != "" })
	return p.DependsOn(p.Issuers[i], trust.OutOfDate(p.Issuers[i], now))
}

// DependsOn turns what is said of an issuer into something said of the leaf.
func (p *Path) DependsOn(issuer *x509.Certificate, predicate string) string {
	role, where := "intermediate", ""
	if issuer == p.CA {
		if role = "CA"; p.holder != "" {
			where = " in " + p.holder
		}
	}
	return fmt.Sprintf("depends on the %s %s%s, which %s", role, trust.Name(issuer), where, predicate)
}

// Dropped lists what clients may need that the predecessor had, and p lacks.
func (p *Path) Dropped(predecessor *Path) string {
	var lost []string
	old, renewed := predecessor.chain[0], p.chain[0]
	kept := trust.AltNames(renewed)
	names := slices.DeleteFunc(trust.AltNames(old), func(name string) bool {
		return slices.Contains(kept, name) || renewed.VerifyHostname(name) == nil
	})
	if len(names) > 0 {
		lost = append(lost, "the names "+trust.List(names, trust.Quote))
	}
	for _, usage := range []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth} {
		if predecessor.Allows(usage) && !p.Allows(usage) {
			lost = append(lost, "the usage "+UsageName(usage))
		}
	}
	return strings.Join(lost, " or ")
}

// UsageName is how issuers spell the usage of a server or a client.
func UsageName(usage x509.ExtKeyUsage) string {
	if usage == x509.ExtKeyUsageServerAuth {
		return "server auth"
	}
	return "client auth"
}
