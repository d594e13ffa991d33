package kubewatch

import (
	"context"
	"sync"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/livecert/livecert/provider"
)

// shortWatch is the least that a watch must last to be reopened at once.
const shortWatch = time.Second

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

func (s *session[T]) fail(verb string, err error) { s.end(s.watcher.describe(verb, err)) }

func (s *session[T]) selecting(opts metav1.ListOptions) metav1.ListOptions {
	if cfg := s.watcher.cfg; cfg.Selector != nil {
		opts.LabelSelector = cfg.Selector.String()
	} else {
		opts.FieldSelector = fields.OneTermEqualSelector("metadata.name", cfg.Name).String()
	}
	return opts
}

// list drops the reflector's options, and with them its resource version.
func (s *session[T]) list(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
	list, err := s.read(ctx, s.watcher.cfg.List)
	if err != nil {
		s.fail("list", err)
	}
	return list, err
}

// read asks for no resource version. That makes it consistent, so a lagging
// API server cannot hand back an older object.
func (s *session[T]) read(ctx context.Context, request cache.ListWithContextFunc) (runtime.Object, error) {
	select {
	case s.watcher.reads <- struct{}{}:
		defer func() { <-s.watcher.reads }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	req := newRequest(ctx)
	defer req.finish()
	list, err := request(req.ctx, s.selecting(metav1.ListOptions{}))
	if err = req.answered(err); apierrors.IsNotFound(err) && !s.watcher.cfg.BuiltIn {
		err = errNotInstalled
	}
	return list, err
}

func (s *session[T]) watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	resumed := s.watching
	req := newRequest(ctx)
	events, err := s.watcher.cfg.Watch(req.ctx, s.selecting(opts))
	if err == nil {
		context.AfterFunc(req.ctx, events.Stop)
	}
	// A watch that opened and broke at once is for relay to report, as closed.
	opened := err == nil && req.observed.Load()
	if err = req.answered(err); err != nil && !opened {
		req.finish()
		s.watchFailed(ctx, err, resumed)
		return nil, err
	}
	if !resumed {
		s.watching = true
		s.running.Go(func() { s.probe(ctx) })
	}
	s.watcher.setHealth(nil)

	relayed := make(chan watch.Event)
	s.running.Go(func() {
		defer close(relayed)
		defer req.finish()
		if err := relay(req, events, relayed, opts); err != nil {
			s.watchFailed(ctx, err, resumed)
		}
	})
	return watch.NewProxyWatcher(relayed), nil
}

func (s *session[T]) watchFailed(ctx context.Context, err error, resumed bool) {
	switch {
	case resumed && apierrors.IsNotFound(err) && !s.watcher.cfg.BuiltIn:
		err = errUninstalled
	case resumed && isExpired(err):
		// With the watch cache off there are no bookmarks, so the resource
		// version of a quiet watch expires although it has missed nothing.
		if behind, readErr := s.isBehind(ctx); readErr == nil && !behind {
			err = errNothingLost
		}
	}
	s.fail("watch", err)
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
