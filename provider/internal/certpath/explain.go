package certpath

import (
	"bytes"
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/livecert/livecert/internal/trust"
	"github.com/livecert/livecert/provider/internal/selector"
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
	role := "intermediate"
	if issuer == p.CA {
		role = "CA"
	}
	return fmt.Sprintf("depends on the %s %s, which %s", role, trust.Name(issuer), predicate)
}

// Dropped lists what clients may need that the predecessor had, and p lacks.
func (p *Path) Dropped(predecessor *Path) string {
	var lost []string
	old, renewed := predecessor.chain[0], p.chain[0]
	// This is cert.pem in place of fullchain.pem. It is no loss if that issuer
	// is a root, or if known CAs verify the leaf without it.
	if len(p.chain) == 1 && len(predecessor.chain) > 1 && p.CA == nil {
		if issuer := predecessor.chain[1]; bytes.Equal(renewed.RawIssuer, issuer.RawSubject) && !bytes.Equal(issuer.RawIssuer, issuer.RawSubject) {
			lost = append(lost, "the intermediate "+trust.Name(issuer))
		}
	}
	kept := trust.AltNames(renewed)
	names := slices.DeleteFunc(trust.AltNames(old), func(name string) bool {
		return slices.Contains(kept, name) || renewed.VerifyHostname(name) == nil
	})
	if len(names) > 0 {
		lost = append(lost, "the names "+trust.List(names, trust.Quote))
	}
	for _, usage := range []struct {
		x509.ExtKeyUsage
		name string
	}{{x509.ExtKeyUsageServerAuth, "server auth"}, {x509.ExtKeyUsageClientAuth, "client auth"}} {
		if selector.Allows(old, usage.ExtKeyUsage) && !selector.Allows(renewed, usage.ExtKeyUsage) {
			lost = append(lost, "the usage "+usage.name)
		}
	}
	return strings.Join(lost, " or ")
}
