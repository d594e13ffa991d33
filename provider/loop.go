package provider

import (
	"context"
	"sync"
	"time"

	"github.com/livecert/livecert/internal/engine/serving"
)

// run is the Reloader's main loop, which Start runs. It starts the source's Watch,
// and then reads whenever the source asks for that, or a retry is due.
func (r *Reloader) run(ctx context.Context, running *sync.WaitGroup) {
	n := &notifier{reloader: r, stopped: ctx.Done(), heard: make(chan struct{})}
	running.Go(func() { r.keepWatching(ctx, n) })
	// The first read waits for the watch, or a change between the two would be lost.
	r.awaitWatch(ctx, n)

	retries := r.newRetries()
	var pause time.Duration
	for r.awaitRequest(ctx, pause) {
		outcome := r.readWithDeadline(ctx)
		pause = retries.pauseAfter(outcome) // The pause is zero after a good read.
	}
}

// awaitRequest waits until a read is requested or, unless it is zero, pause has
// passed. It returns false once ctx has ended.
func (r *Reloader) awaitRequest(ctx context.Context, pause time.Duration) bool {
	var elapsed <-chan time.Time
	if pause > 0 {
		timer := r.opts.Clock.NewTimer(pause)
		defer timer.Stop()
		elapsed = timer.C()
	}
	select {
	case <-r.readRequests:
	case <-elapsed:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// readWithDeadline reads the source. If the read is stuck for a minute, as on a
// dead NFS mount, that is reported, and later the read is cancelled.
func (r *Reloader) readWithDeadline(ctx context.Context) readOutcome {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	timer := afterFunc(r.opts.Clock, stallLimit, func() { r.reportStall(ctx, cancel) })
	defer timer.Stop()
	return r.read(ctx, r.opts.WriteGrace)
}

// A notifier is the [Notifier] that a Reloader gives to its source's Watch.
type notifier struct {
	reloader *Reloader
	stopped  <-chan struct{}
	// heard is closed by the source's first notification, which awaitWatch waits for.
	heard     chan struct{}
	heardOnce sync.Once
	// healthLock keeps the calls of Watching and Failed in order.
	healthLock sync.Mutex
}

// Changed wakes the loop for a read, and never blocks. Watching and Failed, which
// are in watch.go, call it too, because a change may have been missed meanwhile.
func (n *notifier) Changed() {
	serving.Signal(n.reloader.readRequests)
	n.heardOnce.Do(func() { close(n.heard) })
}
