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
	// offered are the certificates that a handshake chooses among, and listed
	// those of them that fill a role in which the provider is used.
	offered, listed []Cert
	// asked is set once the first handshake as a server has been noted.
	asked bool
	// unreported are conditions that nobody has logged, as of a foreign provider.
	unreported []Condition

	clock clock.Clock
	feeds []*Feed
	// needsStart is set if it, or a provider behind it, has a source to follow.
	needsStart bool
	changed    chan struct{}
	snapshot   Snapshot
}

// fillSnapshot derives what users see. The counts and times are there already.
func (s *state) fillSnapshot() {
	out := &s.snapshot
	out.Certificates = make([]Certificate, len(s.listed))
	for i := range s.listed {
		c := &s.listed[i]
		out.Certificates[i] = Certificate{TLS: c.TLS, Source: c.Source, ChainNotAfter: c.Path.Dates.Chain.NotAfter}
	}
	out.CAs, out.CAOnly, out.CANotAfter = s.Trust.CAs, s.CAOnly, s.caExpiry()
	out.Conditions, out.Warnings = s.Conditions, warningsOf(s.Conditions)
	out.LoadErr, out.WatchErr = errorOf(s.Conditions, loadError), errorOf(s.Conditions, watchError)
	out.Rotations, out.Verdicts = s.Rotations, s.Verdicts
	out.state, s.changed = s, make(chan struct{})
}

func (s *state) caExpiry() (earliest time.Time) {
	for i := range s.listed {
		if ca := s.listed[i].Path.CA; ca != nil && (earliest.IsZero() || ca.NotAfter.Before(earliest)) {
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
