package kubewatch

import (
	"context"
	"sync"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/livecert/livecert/provider"
)

const (
	// shortWatch is the least that a watch must last to be reopened at once.
	shortWatch = time.Second
	// catchUp is how far a watch may trail a read before it counts as stalled.
	catchUp = 3 * time.Second
)

// A session is the life of one reflector: a list, then watches from there on,
// until the first failure. It is that reflector's cache.ListerWatcher.
type session[T Object] struct {
	watcher *Watcher[T]
	// end stops the reflector before it can retry. The first cause wins.
	end     context.CancelCauseFunc
	running sync.WaitGroup
	// watching is set once a watch has opened.
	watching bool
}

// runSession returns why the session ended, which is never nil.
func runSession[T Object](ctx context.Context, w *Watcher[T]) error {
	// The reflector would log what we report.
	ctx, end := context.WithCancelCause(logr.NewContext(ctx, logr.Discard()))
	s := &session[T]{watcher: w, end: end}
	reflector := cache.NewReflectorWithOptions(
		listThenWatch{&cache.ListWatch{ListWithContextFunc: s.list, WatchFuncWithContext: s.watch}},
		w.cfg.Example, store[T]{w}, cache.ReflectorOptions{Name: w.cfg.Description})
	if err := reflector.ListAndWatchWithContext(ctx); err != nil {
		s.fail("read", err)
	}
	end(errShortWatch) // The one reason for which a reflector stops unasked.
	s.running.Wait()
	return context.Cause(ctx)
}

// listThenWatch opts out of WatchList. Streaming saves nothing on one object,
// costs a refused request on many servers, and ignores cancellation in back-off.
type listThenWatch struct{ *cache.ListWatch }

func (listThenWatch) IsWatchListSemanticsUnSupported() bool { return true }

func (s *session[T]) fail(verb string, err error) {
	s.end(describe(verb, s.watcher.cfg.Description, err))
}

func (s *session[T]) selector() string {
	return fields.OneTermEqualSelector("metadata.name", s.watcher.cfg.Name).String()
}

// list drops the reflector's resource version. Asking for none makes the read
// consistent, so a lagging API server cannot hand back an older object.
func (s *session[T]) list(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
	req := newRequest(ctx)
	defer req.finish()
	list, err := s.watcher.cfg.List(req.ctx, metav1.ListOptions{FieldSelector: s.selector()})
	if err = req.answered(err); err == nil {
		return list, nil
	}
	if apierrors.IsNotFound(err) && !s.watcher.cfg.BuiltIn {
		err = errNotInstalled
	}
	s.fail("list", err)
	return nil, err
}

func (s *session[T]) watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	opts.FieldSelector = s.selector()
	req := newRequest(ctx)
	events, err := s.watcher.cfg.Watch(req.ctx, opts)
	if err == nil {
		context.AfterFunc(req.ctx, events.Stop)
	}
	// A watch that opened and broke at once is for relay to report, as closed.
	opened := err == nil && req.observed.Load()
	if err = req.answered(err); err != nil && !opened {
		req.finish()
		if s.watching && apierrors.IsNotFound(err) && !s.watcher.cfg.BuiltIn {
			err = errUninstalled
		}
		s.fail("watch", err)
		return nil, err
	}
	if !s.watching {
		s.watching = true
		s.running.Go(func() { s.probe(ctx) })
	}
	s.watcher.setHealth(nil)

	relayed := make(chan watch.Event)
	s.running.Go(func() {
		defer close(relayed)
		defer req.finish()
		if err := relay(req, events, relayed, opts); err != nil {
			s.fail("watch", err)
		}
	})
	return watch.NewProxyWatcher(relayed), nil
}

// relay passes events on until the watch ends, and returns nil if that end
// was routine.
func relay(req *request, from watch.Interface, to chan<- watch.Event, opts metav1.ListOptions) error {
	for {
		select {
		case event, open := <-from.ResultChan():
			switch {
			case !open || req.ctx.Err() != nil:
				return whyClosed(req, opts)
			case event.Type == watch.Error:
				err := apierrors.FromObject(event.Object)
				if isExpired(err) {
					return err
				}
				return because(provider.ErrWatchClosed, err)
			}
			select {
			case to <- event:
			case <-req.ctx.Done():
			}
		case <-req.ctx.Done():
			return whyClosed(req, opts)
		}
	}
}

// whyClosed recovers what client-go hides: it closes the channel alike for a
// cut connection and for the server's orderly end of the response.
func whyClosed(req *request, opts metav1.ListOptions) error {
	lasted := time.Since(req.began)
	timedOut := opts.TimeoutSeconds != nil && lasted >= time.Duration(*opts.TimeoutSeconds)*time.Second-shortWatch
	switch {
	case req.ctx.Err() != nil:
		return because(provider.ErrWatchClosed, context.Cause(req.ctx))
	case !req.observed.Load() && !timedOut:
		// Without our transport, only the clock can tell the two apart.
		return because(provider.ErrWatchClosed, errEndedEarly)
	case lasted < shortWatch:
		return errShortWatch
	}
	return nil
}

// probe finds what no connection check can: a watch that stays open but
// delivers nothing, and permissions that were taken away after it opened.
func (s *session[T]) probe(ctx context.Context) {
	for sleep(ctx, wait.Jitter(s.watcher.cfg.ProbeInterval, 0.1)) {
		changes, before := s.watcher.changes.Load(), s.watcher.current()
		list, err := s.list(ctx, metav1.ListOptions{})
		if err != nil {
			return
		}
		items, err := meta.ExtractList(list)
		if err != nil {
			s.fail("read", err)
			return
		}
		if find(s.watcher, items).sameVersion(before) {
			continue
		}
		if sleep(ctx, catchUp) && s.watcher.changes.Load() == changes {
			s.fail("watch", because(provider.ErrWatchClosed, errStalled))
		}
	}
}

func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
