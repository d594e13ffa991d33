package provider

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/livecert/livecert/internal/backoff"
)

const (
	firstRetry = 100 * time.Millisecond
	maxRetry   = 10 * time.Second
	// stallLimit is how long a source may be silent before that is an error.
	stallLimit = time.Minute
	// abandonLimit is how long a read may take before its context is cancelled.
	abandonLimit = 10 * time.Minute
)

// Start watches the source and reads it after every change, until ctx ends.
// It then returns nil, and the last certificates stay in service.
func (r *Reloader) Start(ctx context.Context) error {
	return r.run(ctx, func(running *sync.WaitGroup) {
		n := &notifier{reloader: r, stopped: ctx.Done(), heard: make(chan struct{})}
		running.Go(func() { r.keepWatching(ctx, n) })
		if r.awaitWatch(ctx, n) {
			r.keepReading(ctx, running)
		}
	})
}

// awaitWatch holds back the first read, since a change between it and the
// start of the watch would be lost.
func (r *Reloader) awaitWatch(ctx context.Context, n *notifier) bool {
	stall := r.opts.Clock.NewTimer(stallLimit)
	defer stall.Stop()
	select {
	case <-n.heard:
	case <-stall.C():
		n.failIfSilent(fmt.Errorf("the watch has not started after %s", stallLimit))
	case <-ctx.Done():
		return false
	}
	return true
}

func (r *Reloader) keepWatching(ctx context.Context, n *notifier) {
	restart := backoff.Delay{First: firstRetry, Max: maxRetry}
	for {
		began := r.opts.Clock.Now()
		err := r.source.Watch(ctx, n)
		switch {
		case ctx.Err() != nil:
			return
		case err == nil:
			err = ErrWatchClosed
		case !errors.Is(err, ErrWatchClosed):
			err = fmt.Errorf("%w: %w", ErrWatchClosed, err)
		}
		if r.opts.Clock.Since(began) > maxRetry {
			restart.Reset()
		}
		pause := r.opts.Clock.NewTimer(restart.Next())
		n.Failed(err)
		select {
		case <-pause.C():
		case <-ctx.Done():
			pause.Stop()
			return
		}
	}
}

func (r *Reloader) keepReading(ctx context.Context, running *sync.WaitGroup) {
	retry := backoff.Delay{First: firstRetry, Max: maxRetry}
	var pause time.Duration
	for r.awaitReason(ctx, pause) {
		switch result := r.readOrStall(ctx, running); {
		case result.heldFor > 0:
			pause = result.heldFor
		case result.retry:
			pause = retry.Next()
		default:
			pause = 0
			retry.Reset()
		}
	}
}

// awaitReason waits for a notification or, if it is not zero, for pause.
func (r *Reloader) awaitReason(ctx context.Context, pause time.Duration) bool {
	var elapsed <-chan time.Time
	if pause > 0 {
		timer := r.opts.Clock.NewTimer(pause)
		defer timer.Stop()
		elapsed = timer.C()
	}
	select {
	case <-r.look:
	case <-elapsed:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// readOrStall reads on another goroutine, so that a read stuck in the kernel,
// as on a dead NFS mount, is reported and cannot block shutdown.
func (r *Reloader) readOrStall(ctx context.Context, running *sync.WaitGroup) readResult {
	stall := r.opts.Clock.NewTimer(stallLimit)
	defer stall.Stop()
	readCtx, abandon := context.WithCancel(ctx)
	defer abandon()
	done := make(chan readResult, 1)
	running.Go(func() { done <- r.read(readCtx, r.opts.WriteGrace) })
	for stalled := false; ; stalled = true {
		select {
		case result := <-done:
			return result
		case <-stall.C():
			if stalled {
				// A request on a dead connection would otherwise end all reloading.
				abandon()
				continue
			}
			stall.Reset(abandonLimit - stallLimit)
			r.update(func() {
				r.readErr, r.justRead = fmt.Errorf("reading the source has not finished after %s", stallLimit), true
			})
			signal(r.look) // in case it finished just now, and this error landed last
		case <-ctx.Done():
			return readResult{err: ctx.Err()}
		}
	}
}

// signal leaves a request in a channel with room for one, so that bursts coalesce.
func signal(requests chan<- struct{}) {
	select {
	case requests <- struct{}{}:
	default:
	}
}

// notifier is the Notifier that a Reloader gives to its source.
type notifier struct {
	reloader *Reloader
	stopped  <-chan struct{}
	// heard is closed by the first notification.
	heard     chan struct{}
	heardOnce sync.Once
	// health orders failIfSilent with the source's own reports.
	health sync.Mutex
}

func (n *notifier) Changed() {
	signal(n.reloader.look)
	n.heardOnce.Do(func() { close(n.heard) })
}

func (n *notifier) Watching() { n.Failed(nil) }

func (n *notifier) Failed(err error) {
	n.health.Lock()
	defer n.health.Unlock()
	n.setHealth(err)
}

// failIfSilent must not overwrite a Watching that has just come, since nothing
// would clear the error again.
func (n *notifier) failIfSilent(err error) {
	n.health.Lock()
	defer n.health.Unlock()
	select {
	case <-n.heard:
	default:
		n.setHealth(err)
	}
}

func (n *notifier) setHealth(err error) {
	select {
	case <-n.stopped:
		return // A watch that is being torn down has nothing to report.
	default:
	}
	n.reloader.update(func() { n.reloader.setWatchErr(err) })
	n.Changed()
}
