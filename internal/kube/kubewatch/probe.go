package kubewatch

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/livecert/livecert/internal/backoff"
	"github.com/livecert/livecert/provider"
)

// catchUp is how far a watch may trail a read before it counts as stalled.
const catchUp = 3 * time.Second

// probe reads the objects now and then. That finds what no connection check can: a
// watch that stays open but delivers nothing, and permissions that were taken away
// after it opened. A read that fails is reported, but is no reason to give up an
// open watch. probe returns when ctx ends, or with the reason why the session must.
func (w *Watcher[T]) probe(ctx context.Context) error {
	var serverPause time.Duration
	for {
		backoff.Sleep(ctx, max(wait.Jitter(w.cfg.ProbeInterval, 0.1), serverPause))
		if err := w.probes.Wait(ctx); err != nil {
			<-ctx.Done() // The limiter fails early if ctx's deadline comes before its turn.
			return context.Cause(ctx)
		}
		stalled, err := w.isStalled(ctx)
		serverPause = RetryAfter(err)
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case errors.Is(err, errNotInstalled):
			return errListAgain
		case err != nil:
			w.reportHealth(w.describe("list", err))
		case stalled:
			return w.describe("watch", because(provider.ErrWatchClosed, errStalled))
		case w.IsWatching():
			w.reportHealth(nil)
		}
	}
}

// isStalled says whether a read finds a change that the watch does not deliver in time.
func (w *Watcher[T]) isStalled(ctx context.Context) (bool, error) {
	before := w.cache.load()
	behind, err := w.isBehind(ctx)
	if err != nil || !behind {
		return false, err
	}
	backoff.Sleep(ctx, catchUp)
	return haveSameVersions(before.objects, w.cache.load().objects), nil
}

// isBehind says whether a read finds something other than what the cache held before it.
func (w *Watcher[T]) isBehind(ctx context.Context) (bool, error) {
	cached, _ := w.All()
	read, err := w.list(ctx, w.cfg.ListMetadata, w.slowReporter("list"))
	if err != nil {
		return false, err
	}
	return !haveSameVersions(read.objects, cached), nil
}
