package provider

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"slices"
	"time"

	"github.com/livecert/livecert/internal/engine/certpath"
	"github.com/livecert/livecert/internal/engine/serving"
	"github.com/livecert/livecert/internal/pki/trust"
)

// dateReasons are the reasons for what time does to a certificate.
type dateReasons struct{ notYetValid, expiring, expired Reason }

var (
	leafReasons   = dateReasons{ReasonCertificateNotYetValid, ReasonCertificateExpiring, ReasonCertificateExpired}
	issuerReasons = dateReasons{ReasonIssuerNotYetValid, ReasonIssuerExpiring, ReasonIssuerExpired}
)

// dateProblem says what is wrong with the dates of cert, as the end of a sentence
// about it. The reason is empty while all is well.
func dateProblem(cert *x509.Certificate, reasons dateReasons, now time.Time) (_ Reason, problem string) {
	switch {
	case now.Before(cert.NotBefore):
		return reasons.notYetValid, trust.OutOfDate(cert, now)
	case now.After(cert.NotAfter):
		return reasons.expired, trust.OutOfDate(cert, now)
	case !now.Before(trust.OverdueAt(cert)):
		return reasons.expiring, "is overdue for renewal, with under a tenth of its life left before " + trust.Date(cert.NotAfter)
	default:
		return "", ""
	}
}

// expiredAt returns the first moment at which cert is expired.
func expiredAt(cert *x509.Certificate) time.Time { return cert.NotAfter.Add(time.Nanosecond) }

// recheckDatesOf asks for another report when dateProblem next changes its answer.
func (r *report) recheckDatesOf(cert *x509.Certificate) {
	r.recheckAt(cert.NotBefore, trust.OverdueAt(cert), expiredAt(cert))
}

// addDates warns about the dates of certs and of their issuers. It leaves out
// whatever one of children reports already, so that nesting repeats nothing.
func (r *report) addDates(certs []serving.Cert, children []*child) {
	reported := map[*tls.Certificate]*certpath.Path{}
	for _, child := range children {
		if child.latest.datesReported {
			for _, cert := range child.latest.Certs {
				reported[cert.TLS] = cert.Path
			}
		}
	}
	mentioned := map[string]bool{} // Many leaves may share an issuer.
	for i := range certs {
		cert := &certs[i]
		if cert.Replaced() {
			continue // Its renewal has come, so its expiry is no cause for alarm.
		}
		reportedPath := reported[cert.TLS]
		if reportedPath == nil {
			r.addLeafDates(cert)
		}
		for _, issuer := range cert.Path.Issuers {
			if reportedPath != nil && slices.ContainsFunc(reportedPath.Issuers, issuer.Equal) {
				continue
			}
			r.recheckDatesOf(issuer)
			reason, problem := dateProblem(issuer, issuerReasons, r.now)
			// A renewed CA may be published early, while its predecessor still verifies the chain.
			notNeededYet := r.now.Before(issuer.NotBefore) && cert.Path.Dates.Chain.Contains(r.now)
			if reason != "" && !notNeededYet && !mentioned[string(issuer.Raw)] {
				mentioned[string(issuer.Raw)] = true
				r.warn(reason, cert.Source, cert.AboutIssuer(issuer, problem))
			}
		}
	}
}

func (r *report) addLeafDates(cert *serving.Cert) {
	if cert.Path.Defect != nil {
		r.warn(ReasonCertificateUnusable, cert.Source, cert.About(cert.Path.Problem(r.now)))
	}
	r.recheckDatesOf(cert.Chain[0])
	if reason, problem := dateProblem(cert.Chain[0], leafReasons, r.now); reason != "" {
		r.warn(reason, cert.Source, cert.About(problem))
	}
}

// addBundleDates warns about the dates of a bundle, unless addDates does that for
// one of certs. It goes by the best CA, because system bundles always hold a few
// expired roots.
func (r *report) addBundleDates(name string, cas []*x509.Certificate, certs []serving.Cert) {
	ca := longestLived(cas, r.now)
	if ca == nil {
		return
	}
	r.recheckDatesOf(ca)
	reason, problem := dateProblem(ca, issuerReasons, r.now)
	dependsOnCA := func(cert serving.Cert) bool { return slices.ContainsFunc(cert.Path.Issuers, ca.Equal) }
	if reason != "" && !slices.ContainsFunc(certs, dependsOnCA) {
		r.warn(reason, name, fmt.Sprintf("%s: certificate %s %s, and no CA there outlives it", name, trust.Name(ca), problem))
	}
}

// dropRenewalWarnings removes the warnings that guess at an issuer's schedule, or
// at which CAs its clients have. They are wrong for a source that knows both.
func (r *report) dropRenewalWarnings() {
	r.conditions = slices.DeleteFunc(r.conditions, func(c Condition) bool {
		return c.Reason == ReasonCertificateExpiring || c.Reason == ReasonIssuerExpiring || c.Reason == ReasonUnverifiedBySource
	})
}

// longestLived returns the CA that expires last, of those in date if there are
// any. It returns nil for no CAs.
func longestLived(cas []*x509.Certificate, now time.Time) *x509.Certificate {
	if len(cas) == 0 {
		return nil
	}
	return slices.MaxFunc(cas, func(a, b *x509.Certificate) int {
		aInDate := certpath.InDate(a, now)
		switch {
		case aInDate == certpath.InDate(b, now):
			return a.NotAfter.Compare(b.NotAfter)
		case aInDate:
			return 1
		default:
			return -1
		}
	})
}
