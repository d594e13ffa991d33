package provider

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"time"

	"k8s.io/utils/clock"

	"github.com/livecert/livecert/provider/internal/selector"
)

// A Snapshot is a provider's state at one moment. It is immutable: do not
// modify it or anything that it points to.
type Snapshot struct {
	// Certificates are those in service.
	Certificates []Certificate
	// CAs are the CA certificates that the source publishes, if any.
	CAs []*x509.Certificate
	// ChangedAt is when Certificates or CAs last changed; zero if never.
	ChangedAt time.Time
	// Counts are running totals since the provider was made.
	Counts Counts

	// LoadErr says why the last read failed. The last good certificates stay
	// in service.
	LoadErr error
	// WatchErr says why changes may be noticed late.
	WatchErr error
	// LastWatchErr is the most recent WatchErr. It outlasts recovery, so that
	// a passing error such as [ErrOverflow] can still be seen.
	LastWatchErr error
	// Warnings describe what loaded but deserves attention, such as an
	// expired certificate or a CA that was skipped.
	Warnings []string

	// Rotations has an entry for each rotator behind this provider.
	Rotations []Rotation
	// Verdicts has an entry for each target of a Guard or rotator behind this
	// provider.
	Verdicts []Verdict

	// caOnly is set if the source is not meant to hold certificates.
	caOnly bool
	// notReady is the source's reason to fail readiness while it serves.
	notReady error
	// sole is the answer to every hello, if there is just one.
	sole    *tls.Certificate
	index   *selector.Index
	trust   trust
	clock   clock.Clock
	changed chan struct{}
	// self tells a published snapshot from a copy, whose exported fields may
	// have been edited and so disagree with those above.
	self *Snapshot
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
// It is nil for a snapshot made outside this package. To get one that can be
// followed from your own code, give a [Source] to [New].
func (s *Snapshot) Changed() <-chan struct{} { return s.changed }

// A Certificate is a certificate in service.
type Certificate struct {
	// TLS is the chain and its key. Leaf is always set.
	TLS *tls.Certificate
	// Source says where it came from, such as a path or a Secret's key.
	Source string

	// chain is TLS.Certificate, parsed.
	chain    []*x509.Certificate
	standing selector.Standing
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
}

func (c *Counts) add(other Counts) {
	c.Reloads += other.Reloads
	c.LoadErrors += other.LoadErrors
	c.Overflows += other.Overflows
	c.WatchCloses += other.WatchCloses
	c.OtherWatchErrors += other.OtherWatchErrors
}

func (c *Counts) addWatchError(err error) {
	switch {
	case errors.Is(err, ErrOverflow):
		c.Overflows++
	case errors.Is(err, ErrWatchClosed):
		c.WatchCloses++
	default:
		c.OtherWatchErrors++
	}
}

// A Verdict says whether the API server, going by one object's CA bundles, would
// accept what is being served. [Snapshot.Warnings] has the cause of a refusal.
type Verdict struct {
	// Target is the object's kind and name.
	Target   string
	Optional bool
	Accepts  bool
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
	Name     string
	Optional bool
	State    TargetState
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
