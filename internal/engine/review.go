package engine

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"slices"
	"time"

	"github.com/livecert/livecert/internal/engine/certpath"
	"github.com/livecert/livecert/internal/pki/trust"
)

// A Review collects the conditions that hold at one moment, and finds the next
// moment at which time alone could change them.
type Review struct {
	Now time.Time
	// Again is zero if time changes nothing.
	Again      time.Time
	Conditions []Condition
}

// Passed says whether t has come, and otherwise asks for a review then.
func (r *Review) Passed(t time.Time) bool {
	if !t.After(r.Now) {
		return true
	}
	r.Again = trust.Sooner(r.Again, t)
	return false
}

// Add notes conditions that hold.
func (r *Review) Add(conditions ...Condition) { r.Conditions = append(r.Conditions, conditions...) }

// Warn notes a warning.
func (r *Review) Warn(reason Reason, subject, message string) {
	r.Add(Warning(reason, subject, message))
}

// ages are the reasons for what time does to a certificate.
type ages struct{ early, expiring, expired Reason }

var (
	leafAges   = ages{CertificateNotYetValid, CertificateExpiring, CertificateExpired}
	issuerAges = ages{IssuerNotYetValid, IssuerExpiring, IssuerExpired}
)

// age says what time has done to cert. The reason is empty while all is well.
func (r *Review) age(cert *x509.Certificate, reasons ages, selfRenewing bool) (_ Reason, predicate string) {
	switch {
	case !r.Passed(cert.NotBefore):
		return reasons.early, trust.OutOfDate(cert, r.Now)
	case r.Passed(cert.NotAfter.Add(time.Nanosecond)):
		return reasons.expired, trust.OutOfDate(cert, r.Now)
	case !selfRenewing && r.Passed(trust.OverdueAt(cert)):
		return reasons.expiring, "is overdue for renewal, with under a tenth of its life left before " + trust.Date(cert.NotAfter)
	default:
		return "", ""
	}
}

// certificates warns about those in service, and what they depend on, as far as
// no child does.
func (r *Review) certificates(certs []Cert, children []*child) {
	reviewed := map[*tls.Certificate]*certpath.Path{}
	for _, ch := range children {
		if ch.latest.reviewed {
			for _, c := range ch.latest.Certs {
				reviewed[c.TLS] = c.Path
			}
		}
	}
	mentioned := map[string]bool{} // Many leaves may share an issuer.
	for i := range certs {
		c := &certs[i]
		if c.Replaced() {
			continue // Its renewal has come, so it is not overdue.
		}
		known := reviewed[c.TLS]
		if known == nil {
			r.leaf(c)
		}
		for _, issuer := range c.Path.Issuers {
			if known != nil && slices.ContainsFunc(known.Issuers, issuer.Equal) {
				continue
			}
			reason, predicate := r.age(issuer, issuerAges, c.SelfRenewing)
			// Another CA may serve until this one is valid.
			bridged := r.Now.Before(issuer.NotBefore) && c.Path.Dates.Chain.Contains(r.Now)
			if reason != "" && !bridged && !mentioned[string(issuer.Raw)] {
				mentioned[string(issuer.Raw)] = true
				r.Warn(reason, c.Source, c.sentence(c.Path.DependsOn(issuer, predicate), ""))
			}
		}
	}
}

func (r *Review) leaf(c *Cert) {
	if c.Path.Flaw != nil {
		r.Warn(CertificateUnusable, c.Source, c.About(c.Path.Problem(r.Now)))
	}
	if reason, predicate := r.age(c.Chain[0], leafAges, c.SelfRenewing); reason != "" {
		r.Warn(reason, c.Source, c.About(predicate))
	}
}

// Bundle warns about the dates of a bundle, unless that is done for one of certs.
// It goes by the best CA, because system bundles always hold a few expired roots.
func (r *Review) Bundle(name string, cas []*x509.Certificate, certs []Cert, selfRenewing bool) {
	ca := longestLived(cas, r.Now)
	if ca == nil {
		return
	}
	reason, predicate := r.age(ca, issuerAges, selfRenewing)
	if reason != "" && !slices.ContainsFunc(certs, func(c Cert) bool { return slices.ContainsFunc(c.Path.Issuers, ca.Equal) }) {
		r.Warn(reason, name, fmt.Sprintf("%s: certificate %s %s, and no CA there outlives it", name, trust.Name(ca), predicate))
	}
}

// longestLived prefers those in date. It returns nil for no CAs.
func longestLived(cas []*x509.Certificate, now time.Time) (best *x509.Certificate) {
	var bestInDate bool
	for _, ca := range cas {
		inDate := !now.Before(ca.NotBefore) && !now.After(ca.NotAfter)
		if best == nil || inDate && !bestInDate || inDate == bestInDate && ca.NotAfter.After(best.NotAfter) {
			best, bestInDate = ca, inDate
		}
	}
	return best
}
