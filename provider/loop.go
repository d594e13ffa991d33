package provider

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/livecert/livecert/internal/backoff"
	"github.com/livecert/livecert/internal/engine"
)

const (
	firstRetry = 100 * time.Millisecond
	maxRetry   = 10 * time.Second
	// stallLimit is how long a source may be silent before that is an error.
	stallLimit = time.Minute
	// abandonLimit is how long a read may take before its context is cancelled.
	abandonLimit = 10 * time.Minute
)

// run is the body of Start.
func (r *Reloader) run(ctx context.Context, running *sync.WaitGroup) {
	n := &notifier{reloader: r, stopped: ctx.Done(), heard: make(chan struct{})}
	running.Go(func() { r.keepWatching(ctx, n) })
	if r.awaitWatch(ctx, n) {
		r.keepReading(ctx)
	}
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

func (r *Reloader) keepReading(ctx context.Context) {
	quick := backoff.Delay{First: firstRetry, Max: maxRetry}
	slow := backoff.Delay{First: maxRetry, Max: r.opts.MaxRetry}
	var pause time.Duration
	for r.awaitReason(ctx, pause) {
		switch result := r.readOrStall(ctx); {
		case result.heldFor > 0:
			pause = result.heldFor
		case !result.retry:
			pause = 0
			quick.Reset()
			slow.Reset()
		case r.opts.MaxRetry > 0 && r.Ready(nil) == nil:
			pause = min(slow.Next(), r.timeToSpare())
		default:
			pause = quick.Next()
		}
	}
}

// timeToSpare is how long a retry can wait, and still come well before a
// certificate in service expires.
func (r *Reloader) timeToSpare() time.Duration {
	spare := r.opts.MaxRetry
	for _, cert := range r.Snapshot().Certificates {
		if left := cert.TLS.Leaf.NotAfter.Sub(r.opts.Clock.Now()); left > 0 {
			spare = min(spare, max(left/2, maxRetry))
		}
	}
	return spare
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

// readOrStall reads the source, and reports a read that is stuck, as on a dead NFS mount.
func (r *Reloader) readOrStall(ctx context.Context) readResult {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	timer := engine.AfterFunc(r.opts.Clock, stallLimit, func() { r.reportStall(ctx, cancel) })
	defer timer.Stop()
	return r.read(ctx, r.opts.WriteGrace)
}

// reportStall reports the read of ctx, and cancels it if it goes on for much
// longer. A request on a dead connection would otherwise end all reloading.
func (r *Reloader) reportStall(ctx context.Context, cancel context.CancelFunc) {
	if ctx.Err() != nil {
		return
	}
	timer := r.opts.Clock.NewTimer(abandonLimit - stallLimit)
	defer timer.Stop()
	r.engine.Loaded(func() { r.readErr = fmt.Errorf("reading the source has not finished after %s", stallLimit) })
	// If the read finished just now, this error landed last. Another read clears it.
	engine.Signal(r.look)
	select {
	case <-timer.C():
		cancel()
	case <-ctx.Done():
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
	engine.Signal(n.reloader.look)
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
	n.reloader.engine.Watched(err)
	n.Changed()
}
