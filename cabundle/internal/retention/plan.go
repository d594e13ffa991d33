package retention

import (
	"crypto/x509"
	"errors"
	"math"
	"time"

	"github.com/livecert/livecert/cabundle/internal/record"
)

// Never is later than any Uptime.
const Never = time.Duration(math.MaxInt64)

// ErrNoRoom is a plan's Err if the record does not fit.
var ErrNoRoom = errors.New("its annotations leave no room for " + record.Annotation + " within the limit of 256 KiB, so it gets new CAs but keeps the old ones: " +
	"shorten them, as by applying it with kubectl apply --server-side and deleting kubectl's last-applied-configuration")

// A Plan is the state that an object should have, and what there is to say of it.
type Plan struct {
	// Keep must be in each of our bundles, and Remove in none. Other CAs stay as they are.
	Keep, Remove []*x509.Certificate
	// Annotation is the record.
	Annotation string
	// Adds is set if the object lacks something, which it may have lost to another writer.
	Adds bool

	// PendingRemoval are the object's CAs that another replica may be about to remove.
	PendingRemoval []*x509.Certificate
	// KeptHere and KeptElsewhere are the CAs whose removal was vetoed lately. This
	// replica needs the first, and some other replica the second.
	KeptHere, KeptElsewhere []*x509.Certificate
	// Err says why no CA can be removed from the object.
	Err error

	// Again is the Uptime at which time alone calls for another plan, or Never.
	Again time.Duration
}

// A Memory is what a replica has seen of one object. The zero value is for a new one.
type Memory struct {
	// cas is keyed by fingerprint.
	cas map[string]*caState
	// generation is the replica's at the last plan, and again is that plan's.
	generation int
	again      time.Duration
}

// IsDue says whether an object that has not changed needs another plan.
func (r *Replica) IsDue(m *Memory) bool {
	return m.generation != r.generation || r.now.Uptime >= m.again
}

// A caState is what a replica has seen of one CA in one object. Its durations are Uptimes.
type caState struct {
	needed bool
	// vetoAt is Never while no removal is pending.
	vetoAt time.Duration
	// proposeAt is zero if this replica is the last that is known to have needed the CA.
	proposeAt time.Duration
	// proposals have stood since proposedSince, with nothing else against the removal.
	proposals     []record.CA
	proposedSince time.Duration
	// lastVeto is the stamp of the last veto, which is reported until reportUntil.
	lastVeto    time.Time
	reportUntil time.Duration
}

// The package's comment explains these three waits.

func vetoAfter(overlap time.Duration) time.Duration    { return overlap / 3 }
func proposeAfter(overlap time.Duration) time.Duration { return overlap - vetoAfter(overlap) }
func reportFor(overlap time.Duration) time.Duration    { return overlap + vetoAfter(overlap) }
