package reconcile

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/livecert/livecert/internal/backoff"
	"github.com/livecert/livecert/internal/kube/inject"
	"github.com/livecert/livecert/internal/kube/kubewatch"
)

const (
	firstRetry = 100 * time.Millisecond
	maxRetry   = 2 * time.Second
	// lateFactor is how many times longer than the last one a read may always take.
	// A long list, or a slow API server, is no failure.
	lateFactor = 3
)

var errLate = errors.New("the API server has not answered yet")

// A reader schedules the live reads of one Secret or target, and remembers how the
// last one went. What a read finds goes into the cache that the watch fills too.
// Only request may be called from outside the reconciler's goroutine.
type reader struct {
	refresh func(context.Context) error
	// isCached says whether the watch or a read has ever answered.
	isCached func() bool
	// optional is set for a target that must hold nothing up.
	optional bool

	requested atomic.Bool
	retry     backoff.Delay
	retryAt   time.Time

	// pending gets the result of the read under way. It is nil if there is none.
	pending      chan error
	pendingSince time.Time

	// err is the failure of the last read, or the lateness of the one under way.
	err error
	// began and took are of the last read that succeeded.
	began time.Time
	took  time.Duration
}

// newReader requests a first read, which shows at once if RBAC does not allow it.
func newReader(refresh func(context.Context) error, isCached func() bool) *reader {
	r := &reader{refresh: refresh, isCached: isCached, retry: backoff.Delay{First: firstRetry, Max: maxRetry}}
	r.request()
	return r
}

// request asks for a read that begins later than this call.
func (r *reader) request() { r.requested.Store(true) }

func (r *reader) isDue(now time.Time) bool {
	return r.requested.Load() && r.pending == nil && !now.Before(r.retryAt)
}

// begin returns the function that makes the read, for another goroutine to run.
func (r *reader) begin(ctx context.Context, now time.Time) func() {
	r.requested.Store(false)
	result := make(chan error, 1)
	r.pending = result
	r.pendingSince = now
	return func() { result <- inject.Reportable(r.refresh(ctx)) }
}

// finish takes the result of the read under way. A failed read is tried again.
func (r *reader) finish(err error, now time.Time) {
	r.pending = nil
	r.err = err
	if err != nil {
		r.request()
		r.retryAt = now.Add(max(r.retry.Next(), kubewatch.RetryAfter(err)))
		return
	}
	r.retry.Reset()
	r.began = r.pendingSince
	r.took = now.Sub(r.pendingSince)
}

// poll takes the result of the read under way if it has come, and reports the read
// if it is slow.
func (r *reader) poll(now time.Time) {
	select {
	case err := <-r.pending:
		r.finish(err, now)
	default:
		if r.err == nil && r.isLate(kubewatch.SlowAfter, now) {
			r.err = kubewatch.ErrSlow
		}
	}
}

// isLate says whether the read under way has taken longer than limit, and than usual.
func (r *reader) isLate(limit time.Duration, now time.Time) bool {
	return r.pending != nil && !now.Before(r.lateAt(limit))
}

func (r *reader) lateAt(limit time.Duration) time.Time {
	return r.pendingSince.Add(max(limit, lateFactor*r.took))
}

// hasAnswerSince says whether a read that began at or after then has succeeded, or
// the object is known to be unreadable.
func (r *reader) hasAnswerSince(then time.Time) bool {
	return r.err != nil || !r.began.Before(then)
}

// nextEvent returns when the reader is next due or late, or zero if it waits for nothing.
func (r *reader) nextEvent(lateAfter time.Duration, now time.Time) time.Time {
	switch {
	case r.pending == nil && r.requested.Load():
		return later(r.retryAt, now)
	case r.pending == nil || r.err != nil:
		return time.Time{}
	case !r.isLate(lateAfter, now):
		return r.lateAt(min(lateAfter, kubewatch.SlowAfter))
	default:
		return r.lateAt(kubewatch.SlowAfter)
	}
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
