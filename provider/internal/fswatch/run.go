package fswatch

import (
	"context"
	"errors"
	"time"

	"k8s.io/utils/clock"

	"github.com/livecert/livecert/internal/backoff"
	"github.com/livecert/livecert/provider"
)

const (
	firstRetry = 100 * time.Millisecond
	maxRetry   = 2 * time.Second

	// headStart is how long a read has the CPU to itself before watches move.
	headStart = time.Millisecond
	// maxHeadStartParts is where the extra read begins to cost more than it gains.
	maxHeadStartParts = 16
)

// Run reports to n until ctx ends. Its last word on a change always comes after
// the watches were repaired, so that the read which follows leaves no gap.
func (w *Watcher) Run(ctx context.Context, n provider.Notifier) {
	r := run{Watcher: w, notifier: n, retry: backoff.Delay{First: firstRetry, Max: maxRetry}}
	defer r.cancelRetry()
	w.Refresh(nil) // Together with whatever has happened since New.
	for {
		var retry <-chan time.Time
		if r.timer != nil {
			retry = r.timer.C()
		}
		select {
		case <-ctx.Done():
			return
		case <-retry:
			r.timer = nil
			w.Refresh(nil)
		case <-w.inbox.ready:
			r.handle(w.inbox.take())
		}
	}
}

// run is the state of one call to Run.
type run struct {
	*Watcher
	notifier provider.Notifier

	healthy bool
	// stuck is the cause of the failed repair last reported, so that retries do not repeat it.
	stuck   error
	brokeAt time.Time
	retry   backoff.Delay
	timer   clock.Timer
}

func (r *run) handle(n news) {
	// Lost events may have been the ones that say a watch is gone.
	if n.overflow != nil || n.broken != nil {
		r.discard()
		n.events = nil // They are of entries that went with it.
	} else if !n.all && len(n.parts)+len(n.events) == 0 {
		return // The news was of a backend that is gone.
	}
	if n.overflow != nil {
		r.fail(n.overflow)
	}
	if n.broken != nil {
		// Rebuild at once, unless the replacement was short-lived too.
		again := r.clock.Since(r.brokeAt) < maxRetry
		if r.brokeAt = r.clock.Now(); again {
			r.scheduleRetry()
			r.fail(n.broken)
			return
		}
		r.retry.Reset()
		r.fail(n.broken)
	}
	// Moving the watches takes about as long as reading. So a replaced file is
	// read at once, and again afterwards to close the gap.
	if parts := r.replacedParts(n); len(parts) > 0 {
		r.changed(parts)
		time.Sleep(headStart)
	}
	// Only a look at everything can show that a failure is over.
	n.all = n.all || !r.healthy
	r.repair(n)
}

func (r *run) repair(n news) {
	changed, err := r.arm(n)
	if err != nil {
		r.scheduleRetry()
	} else {
		r.cancelRetry()
	}
	switch {
	case err == nil && !r.healthy:
		r.healthy, r.stuck = true, nil
		r.set.MarkAll()
		r.notifier.Watching()
	case err != nil && !errors.Is(err, r.stuck):
		r.fail(err)
		r.stuck = rootCause(err)
	case len(changed) > 0:
		r.changed(changed)
	}
}

func (r *run) changed(parts []int) {
	r.set.Mark(parts)
	r.notifier.Changed()
}

func (r *run) fail(err error) {
	r.healthy, r.stuck = false, nil
	r.set.MarkAll()
	r.notifier.Failed(err)
}

func rootCause(err error) error {
	if cause := errors.Unwrap(err); cause != nil {
		return rootCause(cause)
	}
	return err
}

func (r *run) scheduleRetry() {
	if r.timer == nil {
		r.timer = r.clock.NewTimer(r.retry.Next())
	}
}

func (r *run) cancelRetry() {
	if r.timer != nil {
		r.timer.Stop()
		r.timer = nil
	}
}
