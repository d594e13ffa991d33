package reconcile

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/livecert/livecert/internal/backoff"
	"github.com/livecert/livecert/internal/kube/inject"
)

const (
	readTimeout = 15 * time.Second
	firstRetry  = 100 * time.Millisecond
	maxRetry    = 2 * time.Second
)

// An object is what one request reads: a Secret, or the members of a target.
type object struct {
	// get changes nothing, so it may run beside a decision.
	get func(context.Context) reading
	// watched returns the version that the watch saw last.
	watched func() string
	// optional is set for a target that must hold nothing up.
	optional bool
	// announced is set by a watch event. disturbed is set when the watch fails
	// or recovers, and by our own writes, which it may be slow to show.
	announced, disturbed atomic.Bool

	// last is the reading that the View has.
	last    reading
	stale   bool
	retry   backoff.Delay
	retryAt time.Time

	// pending gets the result of the read under way, if there is one.
	pending      chan reading
	pendingSince time.Time
}

// A reading is the result of one live read.
type reading struct {
	// version is empty if the object is absent.
	version string
	err     error
	// keep puts a successful result into the View.
	keep  func()
	began time.Time
	took  time.Duration
}

func newObject(get func(context.Context) reading) *object {
	return &object{get: get, stale: true, retry: backoff.Delay{First: firstRetry, Max: maxRetry}}
}

// due says whether a read should start.
func (obj *object) due(now time.Time) bool {
	if obj.pending != nil {
		return false
	}
	announced, disturbed := obj.announced.Swap(false), obj.disturbed.Swap(false)
	hasNews := announced && obj.watched() != obj.last.version
	obj.stale = obj.stale || disturbed || hasNews
	return obj.stale && !now.Before(obj.retryAt)
}

// isLate allows for an object that is always slow, such as a long list.
func (obj *object) isLate(limit time.Duration) bool {
	return obj.pending != nil && time.Since(obj.pendingSince) > max(limit, 3*obj.last.took)
}

func (obj *object) read(ctx context.Context) reading {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	began := time.Now()
	r := obj.get(ctx)
	r.err, r.began, r.took = inject.Reportable(r.err), began, time.Since(began)
	return r
}

func (obj *object) take(r reading) {
	obj.last, obj.stale, obj.pending = r, r.err != nil, nil
	if r.err != nil {
		obj.retryAt = time.Now().Add(obj.retry.Next())
		return
	}
	obj.retry.Reset()
	r.keep()
}
