package provider

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"slices"
	"time"
)

// maxPredecessors bounds how many replaced certificates of one source are kept
// while the bundle lags behind.
const maxPredecessors = 4

// liveTrust ranks certificates by whether a changing bundle verifies them.
type liveTrust struct {
	cas      []*x509.Certificate
	verdicts map[*tls.Certificate]bool
	// reviewAt is when a CA behind the verdicts next comes into or goes out of date.
	reviewAt time.Time
	// lineages holds each source's candidates, newest first.
	lineages map[string][]Certificate
}

// rank sets the certificates of next to certs and the predecessors still
// needed. It returns when time alone could change the result, or zero.
func (t *liveTrust) rank(next *Snapshot, certs []Certificate, cas []*x509.Certificate) time.Time {
	roots, now := newPool(cas), next.clock.Now()
	known := t.verdicts
	if !slices.Equal(t.cas, cas) || !t.reviewAt.IsZero() && !now.Before(t.reviewAt) {
		known = nil
	}
	t.cas, t.verdicts, t.reviewAt = cas, make(map[*tls.Certificate]bool, len(certs)), time.Time{}
	t.noteDates(cas, now)
	trusted := func(cert Certificate) bool {
		verdict, ok := t.verdicts[cert.TLS]
		if !ok {
			if verdict, ok = known[cert.TLS]; !ok {
				verdict = verifies(cert.chain, roots, now)
			}
			t.verdicts[cert.TLS] = verdict
			t.noteDates(cert.chain[1:], now)
		}
		return verdict
	}

	certs, _ = retier(certs, 0)
	lineages := make(map[string][]Certificate, len(certs))
	names := make(uniqueNames, len(certs))
	untrusted := 0
	for i, cert := range certs {
		name := names.take(cert.Source, "certificate", i)
		lineage := []Certificate{cert}
		if !trusted(cert) {
			lineage = append(lineage, predecessors(t.lineages[name], cert, trusted)...)
			if untrusted++; untrusted <= maxListed {
				next.Warnings = append(next.Warnings, fmt.Sprintf("%s: the CAs of TrustedBy do not verify this certificate", cert.Source))
			}
		}
		lineages[name] = lineage
		for age, member := range lineage {
			member.standing = cert.standing
			if !trusted(member) {
				member.standing.Preference = 1
			}
			if age == 0 || trusted(member) {
				next.Certificates = append(next.Certificates, member)
			}
		}
	}
	t.lineages = lineages
	return t.reviewAt
}

func (t *liveTrust) noteDates(cas []*x509.Certificate, now time.Time) {
	for _, ca := range cas {
		for _, date := range [...]time.Time{ca.NotBefore, ca.NotAfter.Add(time.Nanosecond)} {
			if date.After(now) && (t.reviewAt.IsZero() || date.Before(t.reviewAt)) {
				t.reviewAt = date
			}
		}
	}
}

// predecessors returns the part of a lineage that may yet be needed: the
// newest trusted certificate, and a few that the bundle may still catch up with.
func predecessors(lineage []Certificate, current Certificate, trusted func(Certificate) bool) []Certificate {
	var kept []Certificate
	for _, cert := range lineage {
		switch {
		case cert.TLS == current.TLS:
		case trusted(cert):
			return append(kept, cert)
		case len(kept) < maxPredecessors:
			kept = append(kept, cert)
		}
	}
	return kept
}

// verifies leaves the leaf's own dates to the ranking, which checks them in
// every handshake.
func verifies(chain []*x509.Certificate, roots *x509.CertPool, now time.Time) bool {
	leaf := chain[0]
	if now.Before(leaf.NotBefore) {
		now = leaf.NotBefore
	} else if now.After(leaf.NotAfter) {
		now = leaf.NotAfter
	}
	_, err := leaf.Verify(x509.VerifyOptions{
		Roots:         roots,
		Intermediates: newPool(chain[1:]),
		CurrentTime:   now,
		KeyUsages:     []x509.ExtKeyUsage{x509.ExtKeyUsageAny},
	})
	return err == nil
}
