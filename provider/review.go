package provider

import (
	"crypto/x509"
	"fmt"
	"time"

	"github.com/livecert/livecert/internal/trust"
)

// A review collects the warnings that hold at one moment, and finds the next
// moment at which time alone could change them.
type review struct {
	now time.Time
	// next is zero if time changes nothing.
	next     time.Time
	warnings []string
	unlisted int
	// mentioned has the issuers warned of, since many leaves may share one.
	mentioned map[string]bool
}

// passed says whether t has come, and otherwise asks for a review then.
func (r *review) passed(t time.Time) bool {
	if !t.After(r.now) {
		return true
	}
	if r.next.IsZero() || t.Before(r.next) {
		r.next = t
	}
	return false
}

func (r *review) warn(text func() string) {
	if len(r.warnings) < maxListed {
		r.warnings = append(r.warnings, text())
	} else {
		r.unlisted++
	}
}

func (r *review) list() []string {
	if r.unlisted > 0 {
		return append(r.warnings, fmt.Sprintf("and %d more warnings", r.unlisted))
	}
	return r.warnings
}

// age says what time has done to cert, or is empty while all is well.
func (r *review) age(cert *x509.Certificate, selfRenewing bool) string {
	switch {
	case !r.passed(cert.NotBefore), r.passed(cert.NotAfter.Add(time.Nanosecond)):
		return trust.OutOfDate(cert, r.now)
	case !selfRenewing && r.passed(trust.OverdueAt(cert)):
		return "is overdue for renewal, with under a tenth of its life left before " + trust.Date(cert.NotAfter)
	default:
		return ""
	}
}

// certificate warns about one in service, and what it depends on.
func (r *review) certificate(c *Certificate, selfRenewing bool) {
	if c.path.Flaw != nil {
		r.warn(func() string { return c.about(c.path.Problem(r.now)) })
	}
	if age := r.age(c.chain[0], selfRenewing); age != "" {
		r.warn(func() string { return c.about(age) })
	}
	for _, issuer := range c.path.Issuers {
		age := r.age(issuer, selfRenewing)
		// Another CA may serve until this one is valid.
		bridged := r.now.Before(issuer.NotBefore) && c.path.Dates.Chain.Contains(r.now)
		if age != "" && !bridged && r.firstMention(issuer) {
			r.warn(func() string { return c.aboutIssuer(issuer, age) })
		}
	}
}

// bundle goes by the best of its CAs, because system bundles always hold a few
// expired roots.
func (r *review) bundle(name string, cas []*x509.Certificate, selfRenewing bool) {
	if ca := longestLived(cas, r.now); ca != nil {
		if age := r.age(ca, selfRenewing); age != "" && r.firstMention(ca) {
			r.warn(func() string {
				return fmt.Sprintf("%s: certificate %s %s, and no CA there outlives it", name, trust.Name(ca), age)
			})
		}
	}
}

func (r *review) firstMention(cert *x509.Certificate) bool {
	if r.mentioned[string(cert.Raw)] {
		return false
	}
	if r.mentioned == nil {
		r.mentioned = map[string]bool{}
	}
	r.mentioned[string(cert.Raw)] = true
	return true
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
