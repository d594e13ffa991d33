package choice

import (
	"crypto/x509"
	"fmt"
	"slices"
	"time"

	"github.com/livecert/livecert/internal/engine"
	"github.com/livecert/livecert/internal/pki/pemread"
	"github.com/livecert/livecert/internal/pki/trust"
)

// A grade says how sure it is that every API server accepts a chain. Lower is better.
type grade int

const (
	settled grade = iota
	// unsettled has a CA that an API server may not have seen yet.
	unsettled
	// young is not valid yet by a clock that is Settle behind.
	young
	refused
)

// A score is how one version of a certificate fares with the targets.
type score struct {
	// grade leaves out the entries that refuse every version.
	grade grade
	// refusing counts the targets that refuse it, and rejected says whether a required one does.
	refusing int
	rejected bool
	// waitsFor is the cause of grade. blocked is set if Inject does not cure it.
	waitsFor error
	blocked  bool
	// validFrom is since when it has been in date for all entries that have a say.
	validFrom time.Time
	// anchors are the CAs by which it is accepted. soonest is how the entry verifies
	// it whose acceptance ends first.
	anchors   []*x509.Certificate
	soonest   trust.Paths
	soonestIn string
}

// beats is the order of Guard's choice. Of equals, the newer one is served.
func (s score) beats(other score) bool {
	switch {
	case s.grade != other.grade:
		return s.grade < other.grade
	case s.grade == refused:
		return s.refusing < other.refusing
	default:
		return s.grade == young && s.validFrom.Before(other.validFrom)
	}
}

// A pick is the version of one certificate that is served.
type pick struct {
	score
	index int
	cert  engine.Cert
	// issuer is the source's CA for it, if that is known.
	issuer *x509.Certificate
	newest score
}

// choose takes the versions of one certificate, newest first. Entries whose host
// none of them covers are left to other certificates.
func (r *round) choose(versions []engine.Cert) pick {
	var concerned []entry
	var hopeless []bool
	someHope, someHopeless := false, false
	for _, e := range r.entries {
		if !slices.ContainsFunc(versions, func(c engine.Cert) bool { return trust.Covers(c.Chain[0], e.Host) }) {
			continue
		}
		refusesAll := !slices.ContainsFunc(versions, func(c engine.Cert) bool {
			_, err := r.Verifier.Verify(c.Chain, e.Entry, r.Now)
			return err == nil
		})
		concerned, hopeless = append(concerned, e), append(hopeless, refusesAll)
		if !e.target.Optional {
			someHope, someHopeless = someHope || !refusesAll, someHopeless || refusesAll
		}
	}
	// An entry that nothing satisfies must not cost the others their Settle.
	if someHopeless && !someHope {
		clear(hopeless)
	}

	newest := r.score(&versions[0], concerned, hopeless)
	best := pick{score: newest, newest: newest}
	for i := 1; i < len(versions) && best.grade != settled; i++ {
		if older := r.score(&versions[i], concerned, hopeless); older.beats(best.score) {
			best.score, best.index = older, i
		}
	}
	best.cert, best.issuer = versions[best.index], issuerOf(&versions[best.index])
	if best.soonest != nil {
		best.cert.Path = best.cert.Path.Along(best.soonest, best.soonestIn)
	}
	// This ranks it among the source's other certificates.
	switch rank := &best.cert.Priority.Preference; {
	case len(concerned) == 0:
		*rank = int(refused) + len(r.Targets)
	case best.rejected:
		*rank = int(refused) + best.refusing
	default:
		*rank = int(best.grade)
	}
	return best
}

func (r *round) score(cert *engine.Cert, entries []entry, hopeless []bool) (s score) {
	var lastRefusing *Target
	for i, e := range entries {
		paths, err := r.Verifier.Verify(cert.Chain, e.Entry, r.Now)
		hasSay := !e.target.Optional && !hopeless[i]
		if err != nil {
			if s.rejected = s.rejected || !e.target.Optional; e.target != lastRefusing {
				s.refusing, lastRefusing = s.refusing+1, e.target
			}
			if hasSay && !s.blocked {
				s.grade, s.waitsFor = refused, fmt.Errorf("%s would refuse it: %w", describe(e.target, e.name), err)
				s.blocked = !r.injectCures(cert.Chain, issuerOf(cert), e)
			}
			continue
		}
		anchors := paths.Anchors()
		for _, ca := range anchors {
			if !slices.ContainsFunc(s.anchors, ca.Equal) {
				s.anchors = append(s.anchors, ca)
			}
		}
		if s.soonest == nil || paths.FirstToExpire().NotAfter.Before(s.soonest.FirstToExpire().NotAfter) {
			s.soonest, s.soonestIn = paths, e.target.Name
		}
		if !hasSay {
			continue
		}
		if from := validFrom(paths); from.After(s.validFrom) {
			s.validFrom = from
		}
		switch {
		case s.grade < young && !r.Passed(s.validFrom.Add(r.Settle)):
			s.grade, s.waitsFor = young, fmt.Errorf("it has not been valid for %s yet, and an API server's clock may be behind", r.Settle)
		case s.grade < unsettled && !r.isSettled(e, anchors, r.inService[cert.TLS]):
			s.grade, s.waitsFor = unsettled, fmt.Errorf("its CA has not been in every target for %s yet", r.Settle)
		}
	}
	return s
}

// isSettled says whether e has held one of anchors for Settle. Nothing new is
// served under a CA that another replica may be about to remove.
func (r *round) isSettled(e entry, anchors []*x509.Certificate, inService bool) bool {
	return slices.ContainsFunc(anchors, func(ca *x509.Certificate) bool {
		return r.Passed(r.arrivals.settlesAt(e, ca)) && (inService || !r.isDropped(ca))
	})
}

func (r *round) isDropped(ca *x509.Certificate) bool { return slices.ContainsFunc(r.Dropped, ca.Equal) }

// injectCures says whether e will accept chain once Inject has added issuer.
func (r *round) injectCures(chain []*x509.Certificate, issuer *x509.Certificate, e entry) bool {
	if !e.target.Injected || issuer == nil {
		return false
	}
	_, err := r.Verifier.Verify(chain, trust.Entry{Host: e.Host, Bundle: r.Verifier.Bundle(pemread.EncodeCertificates(issuer))}, r.Now)
	return err == nil
}

// validFrom returns when the first of paths came into date.
func validFrom(paths trust.Paths) (first time.Time) {
	for i, path := range paths {
		from := slices.MaxFunc(path, func(a, b *x509.Certificate) int { return a.NotBefore.Compare(b.NotBefore) }).NotBefore
		if i == 0 || from.Before(first) {
			first = from
		}
	}
	return first
}
