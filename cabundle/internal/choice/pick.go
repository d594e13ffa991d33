package choice

import (
	"crypto/tls"
	"crypto/x509"
	"slices"

	"github.com/livecert/livecert/internal/engine"
	"github.com/livecert/livecert/internal/engine/serving"
	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/provider"
)

// A pick is the version of one of the source's certificates that is served.
type pick struct {
	cert serving.Cert
	// issuer is the source's CA for cert, if that is known.
	issuer *x509.Certificate
	score  score
	// version is 0 if cert is the newest, and counts back from there.
	version int
}

// pickAll chooses a version of each certificate, and warns of those that wait.
func (s *step) pickAll(certs []serving.Cert) []pick {
	var picks []pick
	inService := map[*tls.Certificate]bool{}
	s.predecessors.Choose(certs, s.now, func(versions []serving.Cert) (served int, forget bool) {
		p := s.pick(versions)
		picks = append(picks, p)
		inService[p.cert.TLS] = true
		return p.version, false
	})
	s.inService = inService

	for i := range picks {
		if p := &picks[i]; p.version == 0 && s.yieldsToFallback(p, picks) {
			s.warnHeldBack(&p.cert, p.score)
		}
	}
	return picks
}

// pick takes the versions of one certificate, newest first, and chooses the one
// that scores best.
func (s *step) pick(versions []serving.Cert) pick {
	callers := s.callersFor(versions)
	newest := s.score(&versions[0], callers)
	best := pick{score: newest}
	for i := 1; i < len(versions) && best.score.grade != settled; i++ {
		if older := s.score(&versions[i], callers); older.beats(best.score) {
			best = pick{score: older, version: i}
		}
	}
	if best.version > 0 {
		s.warnHeldBack(&versions[0], newest)
	}

	best.cert = versions[best.version]
	best.issuer = issuerOf(&best.cert)
	if best.score.firstToExpire != nil {
		// The reports about expiry must go by the target's copy of the CA.
		best.cert.Path = best.cert.Path.Along(best.score.firstToExpire, best.score.firstToExpireIn)
	}
	// The preference ranks it among the source's other certificates.
	switch {
	case len(callers) == 0:
		best.cert.Priority.Preference = int(refused) + len(s.targets)
	case best.score.refusing > 0:
		best.cert.Priority.Preference = int(refused) + best.score.refusing
	default:
		best.cert.Priority.Preference = int(best.score.grade)
	}
	return best
}

// callersFor returns the callers that judge the versions of one certificate. Those
// whose host none of versions covers are left to the source's other certificates.
func (s *step) callersFor(versions []serving.Cert) []caller {
	callers := make([]caller, 0, len(s.callers))
	anyAccepts := false
	for _, c := range s.callers {
		covers := func(cert serving.Cert) bool { return trust.Covers(cert.Chain[0], c.client.Host) }
		if !slices.ContainsFunc(versions, covers) {
			continue
		}
		accepts := slices.ContainsFunc(versions, func(cert serving.Cert) bool { return s.verifies(cert.Chain, c.client) })
		anyAccepts = anyAccepts || accepts
		c.ungraded = !accepts
		callers = append(callers, c)
	}
	if !anyAccepts {
		for i := range callers {
			callers[i].ungraded = false
		}
	}
	return callers
}

func (s *step) verifies(chain []*x509.Certificate, client trust.Entry) bool {
	_, err := s.Verifier.Verify(chain, client, s.now)
	return err == nil
}

// yieldsToFallback says whether some caller is served a fallback, such as a
// Chain's later provider, because the targets do not take p yet.
func (s *step) yieldsToFallback(p *pick, picks []pick) bool {
	if p.score.waitsFor == nil {
		return false
	}
	return slices.ContainsFunc(picks, func(fallback pick) bool {
		ours, theirs := p.cert.Priority, fallback.cert.Priority
		isOvertaken := ours.Order < theirs.Order && ours.Preference > theirs.Preference
		return isOvertaken && slices.ContainsFunc(s.callers, func(c caller) bool {
			return trust.Covers(p.cert.Chain[0], c.client.Host) && trust.Covers(fallback.cert.Chain[0], c.client.Host)
		})
	})
}

// warnHeldBack is silent if Inject and time will let the certificate in.
func (s *step) warnHeldBack(newest *serving.Cert, sc score) {
	if s.injecting && !sc.needsHelp {
		return
	}
	message := newest.About("is held back") + ": " + sc.waitsFor.Error()
	s.conditions = append(s.conditions, engine.Warning(provider.ReasonAwaitingTrust, newest.Source, message))
}
