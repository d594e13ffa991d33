package provider

import (
	"slices"
	"time"

	"k8s.io/utils/clock"

	"github.com/livecert/livecert/internal/engine/serving"
	"github.com/livecert/livecert/internal/pki/trust"
)

// A state is a provider at one moment: its [Snapshot], and what only engines need.
// It is immutable once published.
type state struct {
	lookup
	// result includes the conditions, rotations and verdicts of the children.
	result
	// usedAsServer is set once the first handshake as a server has been noted.
	usedAsServer bool
	// unreported are conditions that nobody has logged, as those of a foreign provider.
	unreported []Condition
	// datesReported is set if an engine reports on the dates of Certs.
	datesReported bool
	// needsStart is set if the provider, or one behind it, has a source to follow.
	needsStart bool

	clock    clock.Clock
	changed  chan struct{}
	snapshot Snapshot
}

// addReports adds the provider's own reports to its children's. Its conditions
// must include those that were unreported.
func (s *state) addReports(own result) {
	s.conditions = append(s.conditions, own.conditions...)
	s.rotations = append(s.rotations, own.rotations...)
	s.verdicts = append(s.verdicts, own.verdicts...)
	s.unreported = nil
}

// fillSnapshot derives what users see. The counts and times are there already.
func (s *state) fillSnapshot() {
	s.changed = make(chan struct{})
	out := &s.snapshot
	out.state = s
	out.Certificates = make([]Certificate, len(s.Certs))
	for i := range s.Certs {
		cert := &s.Certs[i]
		out.Certificates[i] = Certificate{TLS: cert.TLS, Source: cert.Source, ChainNotAfter: cert.Path.Dates.Chain.NotAfter, Replaced: cert.Replaced()}
	}
	out.CAs = s.Trust.CAs
	out.CAOnly = s.CAOnly
	out.CANotAfter = s.caNotAfter()
	out.Conditions = s.conditions
	out.LoadErr = errorOf(s.conditions, kindLoadError)
	out.WatchErr = errorOf(s.conditions, kindWatchError)
	out.Warnings = warningsOf(s.conditions)
	out.Rotations = s.rotations
	out.Verdicts = s.verdicts
}

func (s *state) caNotAfter() time.Time {
	var earliest time.Time
	for i := range s.Certs {
		cert := &s.Certs[i]
		if cert.Path.CA != nil && !cert.Replaced() {
			earliest = trust.Sooner(earliest, cert.Path.CA.NotAfter)
		}
	}
	if earliest.IsZero() && len(s.Trust.CAs) > 0 {
		return longestLived(s.Trust.CAs, s.clock.Now()).NotAfter
	}
	return earliest
}

// isPublished tells a snapshot of an engine's from a copy, whose fields may have been edited.
func (s *Snapshot) isPublished() bool {
	return s != nil && s.state != nil && s == &s.state.snapshot
}

// A stateChange is how much two states differ. Each may include those before it.
type stateChange int

const (
	noChange stateChange = iota
	// reportChanged is a change that no handshake sees, such as a new condition.
	reportChanged
	// rankingChanged may alter the choice among the same certificates.
	rankingChanged
	// contentChanged has other certificates or CAs.
	contentChanged
)

// compareStates compares certificates by pointer, since equal ones are never
// parsed twice. previous may be nil.
func compareStates(previous, next *state) stateChange {
	sameCert := func(a, b serving.Cert) bool { return a.TLS == b.TLS }
	switch {
	case previous == nil, !previous.Trust.Same(next.Trust), !slices.EqualFunc(previous.Certs, next.Certs, sameCert):
		return contentChanged
	case !slices.EqualFunc(previous.Certs, next.Certs, sameRank):
		return rankingChanged
	case previous.usedAsServer != next.usedAsServer && previous.index.Sole() != nil:
		return rankingChanged // The lookup can now take its shortcut.
	case !sameReport(previous, next):
		return reportChanged
	default:
		return noChange
	}
}

func sameRank(a, b serving.Cert) bool {
	sameDates := a.Path == b.Path || a.Path.Dates == b.Path.Dates
	return sameDates && a.Priority == b.Priority && a.Usages() == b.Usages()
}

func sameReport(a, b *state) bool {
	sameCA := func(x, y serving.Cert) bool { return x.Path.CA == y.Path.CA || x.Path.CA.Equal(y.Path.CA) }
	return a.snapshot.Counts == b.snapshot.Counts &&
		a.CAOnly == b.CAOnly &&
		sameText(a.snapshot.LastWatchErr, b.snapshot.LastWatchErr) &&
		sameText(a.NotReady, b.NotReady) &&
		slices.EqualFunc(a.Certs, b.Certs, sameCA) &&
		slices.EqualFunc(a.conditions, b.conditions, sameCondition) &&
		slices.EqualFunc(a.unreported, b.unreported, sameCondition) &&
		slices.Equal(a.verdicts, b.verdicts) &&
		slices.EqualFunc(a.rotations, b.rotations, sameRotation)
}

func sameCondition(a, b Condition) bool {
	return a.key() == b.key() && a.Message == b.Message && a.Since.Equal(b.Since)
}

func sameRotation(a, b Rotation) bool {
	return a.Secret == b.Secret &&
		a.Phase == b.Phase &&
		a.Overdue == b.Overdue &&
		a.CANotAfter.Equal(b.CANotAfter) &&
		slices.Equal(a.Targets, b.Targets)
}

func sameText(a, b error) bool {
	if a == nil || b == nil {
		return a == nil && b == nil
	}
	return a.Error() == b.Error()
}
