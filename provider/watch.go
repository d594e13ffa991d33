package provider

import (
	"context"
	"errors"
	"fmt"

	"github.com/livecert/livecert/internal/backoff"
)

// keepWatching runs the source's Watch, and restarts it whenever it returns early.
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
		// The timer starts first, so that a test which sees the error can step a fake clock.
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

// awaitWatch waits for the source's first notification. If none comes, it reports
// that, and the source is read without a watch.
func (r *Reloader) awaitWatch(ctx context.Context, n *notifier) {
	timer := r.opts.Clock.NewTimer(stallLimit)
	defer timer.Stop()
	select {
	case <-n.heard:
	case <-timer.C():
		n.failIfSilent(fmt.Errorf("the watch has not started after %s", stallLimit))
	case <-ctx.Done():
	}
}

func (n *notifier) Watching() { n.Failed(nil) }

func (n *notifier) Failed(err error) {
	n.healthLock.Lock()
	defer n.healthLock.Unlock()
	n.setHealth(err)
}

// failIfSilent is Failed, unless the source has just spoken after all. Nothing
// would clear an error that overwrote its call of Watching.
func (n *notifier) failIfSilent(err error) {
	n.healthLock.Lock()
	defer n.healthLock.Unlock()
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
	n.reloader.reportWatch(err)
	n.Changed()
}
