package inject

import (
	"errors"
	"time"

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/livecert/livecert/internal/backoff"
	"github.com/livecert/livecert/internal/kube/kubeclient"
)

const (
	firstRetry = 100 * time.Millisecond
	maxRetry   = 2 * time.Second
	// maxAttempts bounds the writes to one object per second, whatever their cause.
	maxAttempts = 20
	// maxCacheLag is how long a write, ours or another's, may take to reach a watch.
	maxCacheLag = 5 * time.Second
)

// An object is what a Writer remembers of the writes to one object. It spaces them
// out, and says why they fail.
type object struct {
	// neededIn is the last Sync that had a write for the object.
	neededIn int
	// queued is the write that waits in queue, if queue is set.
	queued Write
	queue  *queue

	writing bool
	// began is when the last write did, and version is what it was conditional on.
	began   time.Time
	version string

	attempts *rate.Limiter
	retry    backoff.Delay
	retryAt  time.Time
	// shared is set while the object waits for its turn among others that have failed alike.
	shared *sharedRetry

	// failure is the error to report, and failures counts the writes that have failed in a row.
	failure  error
	failures int
	// conflictSince is when writes on version began to meet conflicts.
	conflictSince time.Time
	fight         fight
}

func newObject() *object {
	return &object{
		attempts: rate.NewLimiter(maxAttempts, maxAttempts),
		retry:    backoff.Delay{First: firstRetry, Max: maxRetry},
		fight:    newFight(),
	}
}

// wait says how long to hold back a write on version. One that repeats the last
// waits even if that was accepted, because the caller has yet to see its result.
func (o *object) wait(version string, now time.Time) time.Duration {
	wait := max(untilToken(o.attempts, now), untilToken(o.fight.repairs, now))
	if o.failure != nil || version == o.version {
		wait = max(wait, o.retryAt.Sub(now))
	}
	return wait
}

// untilToken says how long it will be until limiter allows one more event.
func untilToken(limiter *rate.Limiter, now time.Time) time.Duration {
	missing := 1 - limiter.TokensAt(now)
	if missing <= 0 {
		return 0
	}
	const rounding = time.Millisecond
	return time.Duration(missing/float64(limiter.Limit())*float64(time.Second)) + rounding
}

func (o *object) awaitsSharedRetry() bool { return o.shared != nil && o.shared.trial != o }

func (o *object) dequeue() {
	o.queued = Write{}
	o.queue = nil
}

// begin records that write is being sent.
func (o *object) begin(write Write, now time.Time) {
	if write.Version != o.version {
		if !o.conflictSince.IsZero() {
			o.fight.recordLostRace(write.LastWriter)
		}
		o.version = write.Version
		o.conflictSince = time.Time{}
		if o.failure == nil {
			o.retry.Reset()
		}
	}
	o.writing = true
	o.began = now
	o.attempts.AllowN(now, 1)
}

// An outcome is what the answer to a write says about whether writes work.
type outcome int

const (
	accepted outcome = iota
	failed
	// raced is for a write that found a newer version, which says nothing.
	raced
)

// end records the answer to write.
func (o *object) end(write Write, err error, now time.Time) outcome {
	o.writing = false
	o.retryAt = now.Add(o.retry.Next())
	if !isConflict(err) {
		o.conflictSince = time.Time{}
	} else if o.conflictSince.IsZero() {
		o.conflictSince = now
	}

	switch {
	case err == nil:
		o.retryAt = now.Add(maxCacheLag)
		o.failure = nil
		o.failures = 0
		o.fight.recordAccepted(write, now)
		return accepted
	case errors.Is(err, kubeclient.ErrChanged):
		if o.failure == nil {
			o.retryAt = now.Add(maxCacheLag) // The newer version is on its way.
		}
		return raced
	case isConflict(err) && now.Sub(o.conflictSince) < maxCacheLag:
		// A webhook or a proxy can answer with the codes of a lost race. Then no
		// newer version turns up, and after maxCacheLag the conflict is a failure.
		return raced
	}
	o.failure = err
	o.failures++
	o.fight.lostRaces = 0
	if write.BestEffort {
		o.failure = nil
	}
	return failed
}

func isConflict(err error) bool {
	return apierrors.IsConflict(err) || apierrors.IsNotFound(err) || apierrors.IsAlreadyExists(err)
}

func (o *object) hasFailed() bool { return o.failure != nil || o.fight.isStarved() }

// reset forgets the write that was needed, and its failures. A fight is remembered,
// since the object needs no write between any two of its rounds.
func (o *object) reset() {
	o.dequeue()
	o.failure = nil
	o.failures = 0
	o.conflictSince = time.Time{}
	o.retryAt = time.Time{}
	o.retry.Reset()
	o.fight.lostRaces = 0
}

func (o *object) err(now time.Time) error {
	if o.failure != nil {
		return o.failure
	}
	return o.fight.err(now)
}
