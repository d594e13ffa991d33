// Package rotation decides what a replica of the rotator does next. It does no I/O and
// reads no clock: [Decide] is given the settings, what was read ([View]), what this
// replica has seen before ([Memory]), and the time.
//
// Every replica runs the same decision, and none leads. That is safe because each write
// is conditional on the version that was read, and only stored certificates are served.
// The invariants are that whatever a replica may be serving verifies against every
// target's bundle, for replicas less than Overlap behind and emergencies aside; and that
// no CA is both published and retired.
//
// One rotation is three writes to the Secret: stage, promote and prune. Each is one call
// of Decide, in which:
//
//  1. the View is judged, which makes an input (input.go);
//  2. the stopwatches advance for the places that have each CA (spread.go), and the
//     replica starts to serve the stored certificate;
//  3. package phase says whether a step is due, and makes the next state (managed.go);
//  4. each target is patched to hold the CAs that the Secret publishes (bundles.go).
//
// A replica acts on a step only once it reads that step back from the Secret, whichever
// replica wrote it. The packages below this one each do one job:
//
//   - format is the Secret's content, and the lengths of the waits;
//   - issue makes certificates;
//   - adopt judges whose a Secret is;
//   - phase chooses and takes the steps of a rotation;
//   - stopwatch measures waits.
package rotation

import (
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/livecert/livecert/internal/rotation/adopt"
	"github.com/livecert/livecert/internal/rotation/format"
	"github.com/livecert/livecert/internal/rotation/stopwatch"
	"github.com/livecert/livecert/provider"
)

// longestSleep bounds the time between decisions, because timers stop while a machine
// is suspended, and do not follow a wall clock that is stepped.
const longestSleep = time.Minute

// Memory is what one replica has seen, and for how long. The zero value is a replica
// that has just started. Each part has an update method, and nothing else changes it.
type Memory struct {
	clock clock
	// backup is what a lost Secret is restored from.
	backup backup
	// spread is how long the CAs have been where a rotation needs them.
	spread spread
	// orphans are the CAs that a lost Secret left in the bundles.
	orphans orphans
	// bookkeeper knows which adopted CAs this replica put into shared bundles.
	bookkeeper bookkeeper
	// server is what the replica serves, and whether it has been ready.
	server server
}

// Decide records v in m, and returns what to write and to report. Afterwards,
// [Memory.Served] says what to serve.
func Decide(c *Config, v *View, m *Memory, now Time) Plan {
	in := judgeView(c, v, &m.backup, now.Wall)
	servingChangesIn := m.update(in, now.Mono)

	plan := Plan{Extras: make([]*SecretWrite, len(v.Extras)), Bundles: make([]*BundleWrite, len(v.Targets))}
	var main decision
	var extrasChangeIn, bundlesChangeIn time.Duration
	switch in.main.Status {
	case adopt.Unreadable, adopt.Foreign, adopt.ReadOnly:
		// Nothing may be derived from such a Secret. "Not read" is never "absent".
	case adopt.Absent, adopt.OldCopy, adopt.Adoptable, adopt.Incomplete:
		// The Secret is gone, is an outdated backup, has someone else's CA, or lacks a part.
		main = decideRecovery(in, &m.backup, &m.orphans)
	case adopt.Managed:
		main = decideManaged(in, m)
		plan.Extras, extrasChangeIn = planExtras(in, &m.backup, &m.spread, m.Served().Extras)
		plan.Bundles, bundlesChangeIn = planBundles(in, &m.orphans)
		plan.Unowned = unownedSecrets(in)
	}
	if main.next != nil {
		plan.Main = writeMain(in, m, main)
	}

	r := newReport(in, plan, &m.backup, &m.server, main.conditions)
	plan.Conditions = r.conditions
	plan.Status = r.status
	plan.Verdicts = r.verdicts
	plan.RequeueAfter = stopwatch.Soonest(longestSleep, in.untilNextDate(),
		servingChangesIn, main.requeueAfter, extrasChangeIn, bundlesChangeIn, r.requeueAfter)
	return plan
}

// Served returns what to serve, as of the last call of Decide.
func (m *Memory) Served() Served { return m.server.served }

// update returns how soon time alone could change what is served, or zero.
func (m *Memory) update(in *input, now time.Duration) time.Duration {
	canRead := in.main.Status != adopt.Unreadable
	elapsed := m.clock.update(now, canRead)
	if !canRead {
		m.server.pause(in, now)
		return 0
	}
	m.backup.update(in, elapsed)
	m.spread.update(in, elapsed)
	m.orphans.update(in, m.backup.sawLoss, elapsed)
	m.bookkeeper.update(in, elapsed)
	return m.server.update(in, m.backup.main != nil, elapsed, now)
}

// A clock counts the time in which the CA's Secret could be read. An outage must not
// count towards a wait, because the other replicas may have been cut off too.
type clock struct {
	last      time.Duration
	couldRead bool
	// uncounted is time that passed before an outage began. It is added once the
	// Secret can be read again.
	uncounted time.Duration
}

// update returns how far the stopwatches are to advance.
func (c *clock) update(now time.Duration, canRead bool) time.Duration {
	if c.couldRead {
		c.uncounted += now - c.last
	}
	c.last = now
	c.couldRead = canRead
	if !canRead {
		return 0
	}
	elapsed := c.uncounted
	c.uncounted = 0
	return elapsed
}

// A decision is the next write to the CA's Secret, or else what that waits for.
type decision struct {
	// next makes the state to store, and is nil if no write is due. It may generate
	// keys, so it runs only when the write is about to be sent.
	next   func() (*format.State, error)
	notice Notice

	conditions []provider.Condition
	// requeueAfter is how soon time alone could change the decision, or zero for never.
	requeueAfter time.Duration
}

func store(next func() (*format.State, error), reason Reason, message string) decision {
	return decision{next: next, notice: Notice{Reason: reason, Message: message}}
}

// writeMain adds to a decision what every write of the CA's Secret does.
func writeMain(in *input, m *Memory, d decision) *SecretWrite {
	build := func() (*corev1.Secret, error) {
		next, err := d.next()
		if err != nil {
			return nil, err
		}
		s := *next
		// A CA that is adopted for a second time must leave the list of retired ones.
		s.Reinstate()
		// The ledger learns which shared bundles have gained or lost a CA.
		s.Ledger = m.bookkeeper.ledgerFor(in, &s, &m.orphans)
		data, err := s.Data()
		if err != nil {
			return nil, err
		}
		if d.notice.Reason == ReasonRestored {
			maps.Copy(data, m.backup.lostCRLs(in))
		}
		base := in.base.DeepCopy()
		if base != nil && len(s.Ledger.Revoked) > 0 {
			// A hand-over from before an emergency must not let the stolen CA back in.
			delete(base.Annotations, format.TakeOverAnnotation)
		}
		secret := in.config.secretWith(in.config.Main.Secret, base, data)
		in.config.schedule().Annotate(secret, m.backup.latestState(in), &s, in.now)
		return secret, nil
	}
	reason := d.notice.Reason
	return &SecretWrite{
		Notice:      d.notice,
		FirstFill:   !in.main.Recorded && reason != ReasonRestored,
		EndsWait:    reason == ReasonPromoted || reason == ReasonPruned,
		Bookkeeping: reason == ReasonLedger,
		Build:       build,
	}
}
