package certpath

import (
	"crypto/x509"
	"fmt"
	"slices"
	"time"

	"github.com/livecert/livecert/internal/pki/trust"
)

// Problem completes a sentence on why the leaf is not valid. It is empty if it is.
func (p *Path) Problem(now time.Time) string {
	switch {
	case p.Defect != nil:
		return "cannot complete a handshake: " + p.Defect.Error()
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
	where := ""
	if issuer == p.CA {
		role = "CA"
		if p.bundleName != "" {
			where = " in " + p.bundleName
		}
	}
	return fmt.Sprintf("depends on the %s %s%s, which %s", role, trust.Name(issuer), where, predicate)
}

// MissingNames returns the names of previous that the leaf does not cover.
func (p *Path) MissingNames(previous *Path) []string {
	leaf := p.chain[0]
	kept := trust.AltNames(leaf)
	return slices.DeleteFunc(trust.AltNames(previous.chain[0]), func(name string) bool {
		return slices.Contains(kept, name) || leaf.VerifyHostname(name) == nil
	})
}
