package reconcile

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/livecert/livecert/rotator/internal/protocol"
)

// An object is one Secret or target.
type object struct {
	get    func(context.Context) reading
	access *protocol.Access
	pace   *pace

	// watched returns the resourceVersion that the watch saw last.
	watched func() string
	// announced is set by the watch. disturbed means that it failed or recovered.
	announced, disturbed atomic.Bool

	version string
	stale   bool
	retry   retrier
	// hangs is set if the last read timed out. The next is then made in the
	// background, and aside gets its result.
	hangs bool
	aside chan reading
}

// A reading is the result of one live read.
type reading struct {
	// version is empty if the object is absent.
	version  string
	err      error
	timedOut bool
	// keep puts the result into the View.
	keep func()
}

func (obj *object) due(now time.Time) bool {
	announced, disturbed := obj.announced.Swap(false), obj.disturbed.Swap(false)
	obj.stale = obj.stale || disturbed || announced && obj.watched() != obj.version
	return obj.stale && obj.retry.due(now)
}

// read changes nothing, so it may run beside a decision.
func (obj *object) read(ctx context.Context) reading {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	r := obj.get(ctx)
	r.err, r.timedOut = reportable(r.err), r.err != nil && ctx.Err() != nil
	return r
}

func (obj *object) take(r reading) {
	r.keep()
	obj.version, obj.stale, obj.hangs, obj.access.ReadErr = r.version, r.err != nil, r.timedOut, r.err
	obj.retry.record(r.err)
	if r.err == nil {
		obj.pace.saw(r.version)
	}
}
