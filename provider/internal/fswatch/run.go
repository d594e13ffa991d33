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

	// headStart is how long an early read has the CPU to itself before the watches move.
	headStart = time.Millisecond
	// maxEarlyReadParts is the size of a set at which an early read begins to cost
	// more than it gains.
	maxEarlyReadParts = 16
)

// Run reports to n until ctx ends. Its last report of a change always comes after
// the watches have moved, so nothing can happen unseen after the read that follows.
func (w *Watcher) Run(ctx context.Context, n provider.Notifier) {
	r := runner{Watcher: w, notifier: n, retryDelay: backoff.Delay{First: firstRetry, Max: maxRetry}}
	defer r.cancelRetry()
	// The first batch checks every watch, and has whatever has happened since New.
	w.Refresh(nil)
	for {
		var retry <-chan time.Time
		if r.retryTimer != nil {
			retry = r.retryTimer.C()
		}
		select {
		case <-ctx.Done():
			return
		case <-retry:
			r.retryTimer = nil
			w.Refresh(nil)
		case <-w.queue.ready:
			r.handle(w.queue.take())
		}
	}
}

// A runner is the state of one call to Run.
type runner struct {
	*Watcher
	notifier provider.Notifier

	// healthy is set from when the notifier is told Watching until it is told Failed.
	healthy bool
	// reportedCause is why the watches last could not be set up. It keeps each retry
	// from reporting the same again.
	reportedCause error
	// brokeAt is when a backend last failed.
	brokeAt    time.Time
	retryDelay backoff.Delay
	// retryTimer is nil unless a retry is due.
	retryTimer clock.Timer
}

func (r *runner) handle(b batch) {
	needsNewBackend := b.overflow != nil || b.broken != nil
	isEmpty := !b.resolveAll && len(b.resolveParts) == 0 && len(b.events) == 0
	if needsNewBackend {
		// An event that was lost may have been the one that says a watch is gone.
		r.closeInstance()
		b.events = nil // Their entries have gone with the instance.
	} else if isEmpty {
		return // The batch was discarded with a backend that is gone.
	}

	if b.overflow != nil {
		r.reportFailure(b.overflow)
	}
	if b.broken != nil {
		// A broken backend is replaced at once, unless the one before it broke just now too.
		brokeAgain := r.clock.Since(r.brokeAt) < maxRetry
		r.brokeAt = r.clock.Now()
		if brokeAgain {
			r.scheduleRetry()
			r.reportFailure(b.broken)
			return
		}
		r.retryDelay.Reset()
		r.reportFailure(b.broken)
	}

	r.requestEarlyRead(b)
	if !r.healthy {
		// Only a look at every part can show that a failure is over.
		b.resolveAll = true
	}
	r.repair(b)
}

// requestEarlyRead has a replaced file read before the watches move, since moving
// them takes about as long as reading. It is read again afterwards, to close the gap.
func (r *runner) requestEarlyRead(b batch) {
	if r.set.Parts() > maxEarlyReadParts {
		return
	}
	if parts := r.replacedParts(b); len(parts) > 0 {
		r.reportChange(parts)
		time.Sleep(headStart)
	}
}

// repair brings the watches up to date with b, and reports the outcome.
func (r *runner) repair(b batch) {
	changed, err := r.updateWatches(b)
	if err != nil {
		r.scheduleRetry()
	} else {
		r.cancelRetry()
	}
	switch {
	case err == nil && !r.healthy:
		r.reportRecovery()
	case err != nil && !errors.Is(err, r.reportedCause):
		r.reportFailure(err)
		r.reportedCause = rootCause(err)
	case len(changed) > 0:
		r.reportChange(changed)
	}
}

func (r *runner) reportChange(parts []int) {
	r.set.Mark(parts)
	r.notifier.Changed()
}

// reportFailure and reportRecovery each cause a read of every part, because any
// change may have been missed.
func (r *runner) reportFailure(err error) {
	r.healthy = false
	r.reportedCause = nil
	r.set.MarkAll()
	r.notifier.Failed(err)
}

func (r *runner) reportRecovery() {
	r.healthy = true
	r.reportedCause = nil
	r.set.MarkAll()
	r.notifier.Watching()
}

func rootCause(err error) error {
	if cause := errors.Unwrap(err); cause != nil {
		return rootCause(cause)
	}
	return err
}

func (r *runner) scheduleRetry() {
	if r.retryTimer == nil {
		r.retryTimer = r.clock.NewTimer(r.retryDelay.Next())
	}
}

func (r *runner) cancelRetry() {
	if r.retryTimer != nil {
		r.retryTimer.Stop()
		r.retryTimer = nil
	}
}
