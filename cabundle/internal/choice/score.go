package choice

import (
	"crypto/x509"
	"fmt"
	"slices"
	"time"

	"github.com/livecert/livecert/internal/engine/serving"
	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/pki/pemread"
	"github.com/livecert/livecert/internal/pki/trust"
)

// A grade says how sure it is that every API server accepts a chain. Lower is better.
type grade int

const (
	// settled is for a chain that every API server has had the time to accept.
	settled grade = iota
	// unsettled is for one whose CA an API server may not have seen yet.
	unsettled
	// young is for one that is not valid yet by a clock that is Settle behind.
	young
	// refused is for one that a bundle refuses.
	refused
)

// A score is how one version of a certificate fares with the targets.
type score struct {
	// grade leaves out the callers that are ungraded.
	grade grade
	// waitsFor is the cause of any grade but settled.
	waitsFor error
	// needsHelp is set if a refusal is not one that Inject is about to cure.
	needsHelp bool
	// refusing counts the objects with a bundle that refuses it, ungraded or not.
	refusing int
	// validFrom is since when it has been in date for all that accept it.
	validFrom time.Time
	// anchors are the CAs by which it is accepted.
	anchors []*x509.Certificate
	// firstToExpire is how the bundle whose acceptance ends first verifies it, and
	// firstToExpireIn names that bundle's object.
	firstToExpire   trust.Paths
	firstToExpireIn string
}

// beats is the order of Guard's choice. Of equals, the newer version is served.
func (sc score) beats(other score) bool {
	switch {
	case sc.grade != other.grade:
		return sc.grade < other.grade
	case sc.grade == refused:
		return sc.refusing < other.refusing
	case sc.grade == young:
		return sc.validFrom.Before(other.validFrom)
	default:
		return false
	}
}

// score asks each caller about cert, and asks for a step when its grade may improve.
func (s *step) score(cert *serving.Cert, callers []caller) score {
	var sc score
	var lastRefusing *target.Assessment
	for _, c := range callers {
		paths, err := s.Verifier.Verify(cert.Chain, c.client, s.now)
		if err == nil {
			s.scoreAcceptance(&sc, cert, c, paths)
			continue
		}
		if c.object != lastRefusing {
			sc.refusing++
			lastRefusing = c.object
		}
		// Of several refusals, the report should have one that will not pass by itself.
		if !c.ungraded && !sc.needsHelp {
			sc.grade = refused
			sc.waitsFor = fmt.Errorf("%s would refuse it: %w", c.object.Describe(c.bundle.Name), err)
			sc.needsHelp = !s.injectCures(cert.Chain, issuerOf(cert), c.bundle)
		}
	}
	return sc
}

// scoreAcceptance adds to sc that c accepts cert by paths.
func (s *step) scoreAcceptance(sc *score, cert *serving.Cert, c caller, paths trust.Paths) {
	anchors := paths.Anchors()
	sc.anchors = append(sc.anchors, trust.Without(anchors, sc.anchors)...)
	if sc.firstToExpire == nil || paths.FirstToExpire().NotAfter.Before(sc.firstToExpire.FirstToExpire().NotAfter) {
		sc.firstToExpire = paths
		sc.firstToExpireIn = c.object.Spec.String()
	}
	if from := validFrom(paths); from.After(sc.validFrom) {
		sc.validFrom = from
	}

	if oldEnoughAt := sc.validFrom.Add(s.Settle); sc.grade < young && s.now.Before(oldEnoughAt) {
		sc.grade = young
		sc.waitsFor = fmt.Errorf("it has not been valid for %s yet, and an API server's clock may be behind", s.Settle)
		s.recheckAt(oldEnoughAt)
	}
	if sc.grade != settled {
		return
	}
	// Nothing new is served under a CA that another replica may be about to remove.
	if len(s.pendingRemoval) > 0 && !s.inService[cert.TLS] {
		anchors = trust.Without(anchors, s.pendingRemoval)
	}
	if settlesAt := s.arrivals.firstToSettle(c, anchors); len(anchors) == 0 || s.now.Before(settlesAt) {
		sc.grade = unsettled
		sc.waitsFor = fmt.Errorf("its CA has not been in every target for %s yet", s.Settle)
		s.recheckAt(settlesAt)
	}
}

// injectCures says whether b will accept chain once Inject has added issuer.
func (s *step) injectCures(chain []*x509.Certificate, issuer *x509.Certificate, b *target.Bundle) bool {
	if !s.injecting || issuer == nil {
		return false
	}
	return s.verifies(chain, trust.Entry{Host: b.Host, Bundle: s.Verifier.Bundle(pemread.EncodeCertificates(issuer))})
}

// validFrom returns when the first of paths came into date.
func validFrom(paths trust.Paths) time.Time {
	byStart := func(a, b *x509.Certificate) int { return a.NotBefore.Compare(b.NotBefore) }
	var first time.Time
	for i, path := range paths {
		if from := slices.MaxFunc(path, byStart).NotBefore; i == 0 || from.Before(first) {
			first = from
		}
	}
	return first
}
