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
	// CAOnly is set if the source is meant to hold CAs and no certificates.
	CAOnly bool
	// CANotAfter is when the first CA expires that Certificates depend on. If
	// they depend on none, it is when the last of CAs does; zero if there are none.
	CANotAfter time.Time
	// ChangedAt is when Certificates or CAs last changed; zero if never.
	ChangedAt time.Time
	// Counts are running totals since the provider was made.
	Counts Counts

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

	// notReady is the source's reason to fail readiness while it serves.
	notReady error
	// sole is the answer to every hello, if there is just one. soleNames has names
	// that it covers, indexed by their length, which is quicker than a map.
	sole      *tls.Certificate
	soleNames []string
	index     *selector.Index
	pool      caPool
	clock     clock.Clock
	changed   chan struct{}
	// self tells a published snapshot from a copy, whose exported fields may
	// have been edited and so disagree with those above.
	self *Snapshot
	// publisher is set in a copy too.
	publisher *publisher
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
	// covers. It is up to a second behind, and moves only while Start runs.
	UncoveredNames uint64
}

func (c *Counts) add(other Counts) {
	c.Reloads += other.Reloads
	c.LoadErrors += other.LoadErrors
	c.Overflows += other.Overflows
	c.WatchCloses += other.WatchCloses
	c.OtherWatchErrors += other.OtherWatchErrors
	c.UncoveredNames += other.UncoveredNames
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
