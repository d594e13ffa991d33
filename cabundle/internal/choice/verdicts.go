package choice

import (
	"cmp"
	"slices"

	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/provider"
)

// served are the picks in the order in which a handshake considers them.
type served []pick

func byPriority(picks []pick) served {
	return slices.SortedStableFunc(slices.Values(picks), func(a, b pick) int {
		return cmp.Or(
			cmp.Compare(a.cert.Priority.Preference, b.cert.Priority.Preference),
			cmp.Compare(a.cert.Priority.Order, b.cert.Priority.Order))
	})
}

// forHost returns what a client of host gets, or nil if nothing is served.
func (picks served) forHost(host string) *pick {
	for i := range picks {
		if trust.Covers(picks[i].cert.Chain[0], host) {
			return &picks[i]
		}
	}
	if len(picks) == 0 {
		return nil
	}
	return &picks[0]
}

// refusalOf returns the function that says why a bundle refuses picks.
func (s *step) refusalOf(picks served) target.RefusalFunc {
	return func(_ *target.Assessment, b *target.Bundle) error {
		p := picks.forHost(b.Host)
		if p == nil {
			return provider.ErrNoCertificate
		}
		_, err := s.Verifier.Verify(p.cert.Chain, s.clientOf(b), s.now)
		return err
	}
}

// verdicts also warns of the refusals that Inject is not about to cure.
func (s *step) verdicts(picks served) []provider.Verdict {
	isTemporary := func(_ *target.Assessment, b *target.Bundle) bool {
		p := picks.forHost(b.Host)
		return p == nil || s.injectCures(p.cert.Chain, p.issuer, b) // The source reports a missing certificate.
	}
	verdicts, conditions := s.targets.Verdicts(target.Guard, s.refusalOf(picks), isTemporary)
	s.conditions = append(s.conditions, conditions...)
	return verdicts
}

// isAccepted says whether there is evidence that what is served works, without
// which Inject removes no CA. If no object has a say, the others are the evidence,
// or else old CAs would pile up in them.
func (s *step) isAccepted(picks served, verdicts []provider.Verdict) bool {
	accepts := func(v provider.Verdict) bool { return v.Accepts }
	if len(picks) == 0 || len(s.callers) == 0 {
		return slices.ContainsFunc(verdicts, accepts)
	}
	for _, c := range s.callers {
		if !s.verifies(picks.forHost(c.client.Host).cert.Chain, c.client) {
			return false
		}
	}
	return true
}
