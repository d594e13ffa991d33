package provider

import (
	"crypto/tls"
	"crypto/x509"
	"time"
)

// A Snapshot is a provider's state at one moment. It is immutable: do not
// modify it or anything that it points to.
type Snapshot struct {
	// Certificates are those in service. A source lists its pairs in order,
	// and then any that are Replaced.
	Certificates []Certificate
	// CAs are the CA certificates that the source publishes, if any.
	CAs []*x509.Certificate
	// CAOnly is set if the source is meant to hold CAs and no certificates.
	CAOnly bool
	// CANotAfter is when the first CA expires that Certificates depend on. If
	// they depend on none, it is when the last of CAs does; zero if there are none.
	CANotAfter time.Time
	// ChangedAt is when Certificates or CAs last changed; zero if never.
	ChangedAt time.Time
	// Counts are running totals since the provider was made.
	Counts Counts

	// Conditions has everything that deserves attention. LoadErr, WatchErr and
	// Warnings are views of it, each cut short after 16 entries.
	Conditions []Condition
	// LoadErr says why the source's latest content is not in service: it failed
	// to load, or cannot work and is held back. The last good certificates stay.
	LoadErr error
	// WatchErr says why changes may be noticed late.
	WatchErr error
	// LastWatchErr is the most recent WatchErr. It outlasts recovery, so that
	// a passing error such as [ErrOverflow] can still be seen.
	LastWatchErr error
	// Warnings describe what is in service but deserves attention, such as an
	// overdue renewal or a CA that was skipped. Time alone can raise one.
	Warnings []string

	// Rotations has an entry for each rotator behind this provider.
	Rotations []Rotation
	// Verdicts has an entry for each target of a Guard or rotator behind this
	// provider.
	Verdicts []Verdict

	// state is nil for a snapshot that the program made itself.
	state *state
}

// Changed returns a channel that is closed once a newer snapshot exists. To
// follow a provider without missing a change or delaying a reload:
//
//	for {
//		s := p.Snapshot()
//		use(s)
//		<-s.Changed()
//	}
//
// It is nil for a snapshot that the program made itself. To get one that can be
// followed, give a [Source] to [New].
func (s *Snapshot) Changed() <-chan struct{} {
	if s == nil || s.state == nil {
		return nil
	}
	return s.state.changed
}

// A Certificate is a certificate in service.
type Certificate struct {
	// TLS is the chain and its key. Leaf is always set.
	TLS *tls.Certificate
	// Source says where it came from, such as a path or a Secret's key.
	Source string
	// ChainNotAfter is the earliest expiry of the leaf, the intermediates that
	// it depends on, and its CA if that is known.
	ChainNotAfter time.Time
	// Replaced is set if the source has a newer certificate, whose extended key
	// usage rules out servers or clients. This one serves those until it expires.
	Replaced bool
}

// Counts are a provider's running totals. A read that finds the same content
// counts nowhere.
type Counts struct {
	// Reloads counts reads that changed the certificates or CAs.
	Reloads uint64
	// LoadErrors counts reads that failed, in whole or in part.
	LoadErrors uint64
	// Overflows counts watch errors that wrap [ErrOverflow].
	Overflows uint64
	// WatchCloses counts watch errors that wrap [ErrWatchClosed].
	WatchCloses uint64
	// OtherWatchErrors counts the remaining watch errors.
	OtherWatchErrors uint64
	// UncoveredNames counts handshakes for a server name that no certificate
	// covers. It is up to a second behind.
	UncoveredNames uint64
}

// A Verdict says whether the API server, going by one object's CA bundles, would
// accept what is being served.
type Verdict struct {
	// Target is the object's kind and name.
	Target string
	// Optional is set if readiness does not wait for the object.
	Optional bool
	// Accepts is set if the object's bundles verify what is served. Otherwise
	// [Snapshot.Conditions] has the cause.
	Accepts bool
}

// Rotation is the state of a self-managed CA, as one replica sees it.
type Rotation struct {
	// Secret is the namespace/name of the Secret that holds the CA.
	Secret string
	// Phase is empty until the Secret holds a CA.
	Phase Phase
	// CANotAfter is when the CA that signs now expires.
	CANotAfter time.Time
	// Overdue is set while a rotation is well behind its schedule.
	Overdue bool
	// Targets are the objects that the CA is injected into.
	Targets []TargetStatus
}

// A Phase is a step in the replacement of a CA.
type Phase string

// The phases, in the order that a rotation passes through them.
const (
	// PhaseSteady has one CA.
	PhaseSteady Phase = "steady"
	// PhaseStaged has the next CA published, while the old one still signs.
	PhaseStaged Phase = "staged"
	// PhasePromoted has the new CA signing, while the old one is still published.
	PhasePromoted Phase = "promoted"
)

// TargetStatus is the state of one object that a CA is injected into.
type TargetStatus struct {
	// Name is the object's kind and name.
	Name string
	// Optional is set if readiness does not wait for the object.
	Optional bool
	// State says whether the object holds the CAs that it should.
	State TargetState
}

// A TargetState says whether a target holds the CAs that it should.
type TargetState string

// The states of a target.
const (
	// TargetInjected holds every CA that it should.
	TargetInjected TargetState = "injected"
	// TargetPending has not been read yet, or is about to be written.
	TargetPending TargetState = "pending"
	// TargetMissing does not exist.
	TargetMissing TargetState = "missing"
	// TargetUnusable exists but has no place for the bundle.
	TargetUnusable TargetState = "unusable"
	// TargetFailed could not be read or written.
	TargetFailed TargetState = "failed"
)
