package kubewatch

import (
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/livecert/livecert/internal/backoff"
	"github.com/livecert/livecert/provider"
)

// catchUp is how far a watch may trail a read before it counts as stalled.
const catchUp = 3 * time.Second

// probe finds what no connection check can: a watch that stays open but
// delivers nothing, and permissions that were taken away after it opened.
// A read that fails is reported, but is no reason to give up an open watch.
func (s *session[T]) probe(ctx context.Context) {
	w := s.watcher
	var err error
	for backoff.Sleep(ctx, max(wait.Jitter(w.cfg.ProbeInterval, 0.1), retryAfter(err))) && w.probes.Wait(ctx) == nil {
		changes := w.changes.Load()
		var behind bool
		switch behind, err = s.isBehind(ctx); {
		case ctx.Err() != nil:
		case errors.Is(err, errNotInstalled):
			s.end(err)
		case err != nil:
			w.setHealth(w.describe("list", err))
		case behind && backoff.Sleep(ctx, catchUp) && w.changes.Load() == changes:
			s.fail("watch", because(provider.ErrWatchClosed, errStalled))
		default:
			w.setHealth(nil)
		}
	}
}

// isBehind says whether a read finds something other than what the watcher holds.
func (s *session[T]) isBehind(ctx context.Context) (bool, error) {
	held, _ := s.watcher.All()
	list, err := s.read(ctx, s.watcher.cfg.ListMetadata)
	if err != nil {
		return false, err
	}
	items, err := meta.ExtractList(list)
	return !slices.EqualFunc(selected(s.watcher, items), held, func(a, b T) bool {
		return compareNames(a, b) == 0 && a.GetResourceVersion() == b.GetResourceVersion()
	}), err
}
