package rotator

import (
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
	// fightMemory is how long a fight is reported after it last held up a write.
	fightMemory = 5 * time.Second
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
	// fightUntil is in the future while repairs are being held up.
	fightUntil time.Time
}

func newPace() *pace {
	p := &pace{attempts: rate.NewLimiter(maxAttempts, maxAttempts)}
	p.progress()
	return p
}

// progress notes a step of a rotation, whose writes are no sign of a fight.
func (p *pace) progress() {
	p.repairs, p.fightUntil = rate.NewLimiter(rate.Every(repairInterval), repairBurst), time.Time{}
}

// allows says whether a write that is needed may go out now.
func (p *pace) allows(now time.Time) bool {
	if p.repairs.TokensAt(now) < 1 {
		p.fightUntil = now.Add(fightMemory)
		return false
	}
	return p.retry.due(now) && p.attempts.TokensAt(now) >= 1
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
	if p.conflict != nil && version == p.basis {
		p.record(p.conflict)
	}
	p.conflict = nil
}

func (p *pace) record(err error) {
	p.failure = err
	p.retry.record(err)
}

// idle notes that the object needs no write, whatever became of the last one.
func (p *pace) idle() { p.record(nil) }

func (p *pace) err(now time.Time) error {
	if p.failure == nil && now.Before(p.fightUntil) {
		return protocol.ErrFight
	}
	return p.failure
}
