package reconcile

import (
	"fmt"
	"time"

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/livecert/livecert/internal/backoff"
	"github.com/livecert/livecert/rotator/internal/protocol"
)

const (
	firstRetry = 100 * time.Millisecond
	maxRetry   = 2 * time.Second

	// Between two steps of a rotation, an object gets repairBurst accepted
	// writes, then one per repairInterval. That still repairs within a second.
	repairBurst    = 5
	repairInterval = 700 * time.Millisecond
	// fightMemory is the least that a fight is reported for after its last sign.
	fightMemory = 5 * time.Second
	// A fight too slow to be held up, as with a GitOps tool or when the replicas
	// take turns, shows as slowFightRepairs repairs within slowFightWindow.
	slowFightRepairs = 8
	slowFightWindow  = 2 * time.Hour
	// maxLosses is how many races in a row a write may lose unreported.
	maxLosses = 10
	// maxAttempts bounds the writes to one object per second, whatever their cause.
	maxAttempts = 20
)

// A retrier spaces out the attempts after a failure.
type retrier struct {
	delay     backoff.Delay
	notBefore time.Time
}

func (r *retrier) due(now time.Time) bool { return !now.Before(r.notBefore) }

func (r *retrier) record(err error) {
	if err == nil {
		*r = retrier{}
		return
	}
	r.delay.First, r.delay.Max = firstRetry, maxRetry
	r.notBefore = time.Now().Add(r.delay.Next())
}

// A pace limits the writes to one object, successful ones too.
type pace struct {
	// writing is set while a write is under way.
	writing bool
	// basis is the resourceVersion that the last write was conditional on.
	basis string
	// conflict is that write's error, until a read shows whether it lost a race.
	conflict error

	retry    retrier
	failure  error
	attempts *rate.Limiter
	repairs  *rate.Limiter
	// repairedAt has the times of the latest repairs.
	repairedAt []time.Time
	// fightUntil is in the future while there is a fight.
	fightUntil time.Time
	losses     int
}

func newPace() *pace {
	p := &pace{attempts: rate.NewLimiter(maxAttempts, maxAttempts)}
	p.progress()
	return p
}

// progress notes a step of a rotation, whose writes are no sign of a fight.
func (p *pace) progress() {
	p.repairs, p.fightUntil = rate.NewLimiter(rate.Every(repairInterval), repairBurst), time.Time{}
	p.repairedAt, p.losses = nil, 0
}

// allows says whether a write that is needed may go out now.
func (p *pace) allows(now time.Time) bool {
	if p.repairs.TokensAt(now) < 1 {
		p.fightFor(now, fightMemory)
		return false
	}
	return p.retry.due(now) && p.attempts.TokensAt(now) >= 1
}

// repaired notes an accepted write that put back what was there before.
func (p *pace) repaired(now time.Time) {
	p.repairedAt = append(p.repairedAt[max(0, len(p.repairedAt)+1-slowFightRepairs):], now)
	if span := now.Sub(p.repairedAt[0]); len(p.repairedAt) == slowFightRepairs && span < slowFightWindow {
		p.fightFor(now, max(fightMemory, 3*span/slowFightRepairs)) // Until a few rounds have failed to come.
	}
}

func (p *pace) fightFor(now time.Time, d time.Duration) {
	if until := now.Add(d); until.After(p.fightUntil) {
		p.fightUntil = until
	}
}

func (p *pace) begin(version string) { p.writing, p.basis = true, version }

func (p *pace) wrote(err error) {
	p.writing = false
	p.attempts.Allow()
	switch {
	case apierrors.IsConflict(err), apierrors.IsNotFound(err), apierrors.IsAlreadyExists(err):
		p.conflict = err
		return
	case err == nil:
		p.repairs.Allow()
	}
	p.record(err)
}

// saw takes the version that a read found. A lost race says nothing about
// whether writes work, but a webhook or a proxy can answer with the same codes.
func (p *pace) saw(version string) {
	switch {
	case p.conflict == nil:
	case version == p.basis:
		p.record(p.conflict)
	default:
		p.losses++
	}
	p.conflict = nil
}

func (p *pace) record(err error) {
	p.failure, p.losses = err, 0
	p.retry.record(err)
}

// idle notes that the object needs no write, whatever became of the last one.
func (p *pace) idle() { p.record(nil) }

func (p *pace) err(now time.Time) error {
	switch {
	case p.failure != nil:
		return p.failure
	case p.losses >= maxLosses:
		return fmt.Errorf("%w, by changing the object before they land", protocol.ErrFight)
	case now.Before(p.fightUntil):
		return protocol.ErrFight
	default:
		return nil
	}
}
