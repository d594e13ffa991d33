package engine

import (
	"time"

	"k8s.io/utils/clock"
)

// A state is a provider at one moment: its [Snapshot], and what only the engine
// needs. It is immutable once published.
type state struct {
	lookup
	// Result has the children's reports too.
	Result
	// ownVerdicts are those of Verdicts that no child has.
	ownVerdicts []Verdict
	// asked is set once the first handshake as a server has been noted.
	asked bool
	// unreported are conditions that nobody has logged, as of a foreign provider.
	unreported []Condition

	clock clock.Clock
	// reviewed is set if an engine has reported on the dates of Certs.
	reviewed bool
	// needsStart is set if it, or a provider behind it, has a source to follow.
	needsStart bool
	changed    chan struct{}
	snapshot   Snapshot
}

// fillSnapshot derives what users see. The counts and times are there already.
func (s *state) fillSnapshot() {
	out := &s.snapshot
	out.Certificates = make([]Certificate, len(s.Certs))
	for i := range s.Certs {
		c := &s.Certs[i]
		out.Certificates[i] = Certificate{TLS: c.TLS, Source: c.Source, ChainNotAfter: c.Path.Dates.Chain.NotAfter, Replaced: c.Replaced()}
	}
	out.CAs, out.CAOnly, out.CANotAfter = s.Trust.CAs, s.CAOnly, s.caExpiry()
	out.Conditions, out.Warnings = s.Conditions, warningsOf(s.Conditions)
	out.LoadErr, out.WatchErr = errorOf(s.Conditions, loadError), errorOf(s.Conditions, watchError)
	out.Rotations, out.Verdicts = s.Rotations, s.Verdicts
	out.state, s.changed = s, make(chan struct{})
}

func (s *state) caExpiry() (earliest time.Time) {
	for i := range s.Certs {
		if ca := s.Certs[i].Path.CA; ca != nil && !s.Certs[i].Replaced() && (earliest.IsZero() || ca.NotAfter.Before(earliest)) {
			earliest = ca.NotAfter
		}
	}
	if earliest.IsZero() && len(s.Trust.CAs) > 0 {
		return longestLived(s.Trust.CAs, s.clock.Now()).NotAfter
	}
	return earliest
}

// published tells a snapshot of ours from a copy, whose fields may have been edited.
func (s *Snapshot) published() bool { return s != nil && s.state != nil && &s.state.snapshot == s }
