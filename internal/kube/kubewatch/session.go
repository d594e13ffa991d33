package kubewatch

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/utils/ptr"

	"github.com/livecert/livecert/provider"
)

const (
	// The API server is asked to end each watch after one to two times
	// minWatchTimeout, as informers ask it.
	minWatchTimeout = 5 * time.Minute
	// shortWatch is the least that a watch must last to be reopened at once.
	shortWatch = time.Second
)

// CauseDecoding is how client-go marks the error event for a stream that it cannot read.
const CauseDecoding = "ClientWatchDecoding"

// runSession lists the objects, and then watches them from there on. It returns at
// the first failure, so its result is never nil.
func (w *Watcher[T]) runSession(ctx context.Context) error {
	// client-go would log what we report, and at high verbosity the bodies of Secrets.
	ctx = logr.NewContext(ctx, logr.Discard())
	version, err := w.relist(ctx)
	if err != nil {
		return err
	}

	ctx, end := context.WithCancelCause(ctx)
	var probing sync.WaitGroup
	probing.Go(func() { end(w.probe(ctx)) })
	end(w.keepWatching(ctx, version))
	probing.Wait()
	return context.Cause(ctx)
}

// relist fills the cache, and returns the resource version to watch from.
func (w *Watcher[T]) relist(ctx context.Context) (version string, err error) {
	before := w.cache.load()
	read, err := w.list(ctx, w.cfg.List, w.slowReporter("list"))
	if err != nil && !errors.Is(err, errNotInstalled) {
		return "", w.describe("list", err)
	}
	if w.store(read, before) != nil {
		return "", errListAgain
	}
	return read.version, err
}

// keepWatching opens a new watch whenever the API server has ended one in good
// order. It returns the first failure.
func (w *Watcher[T]) keepWatching(ctx context.Context, version string) error {
	version, err := w.watch(ctx, version)
	resumed := false
	for err == nil {
		resumed = true
		version, err = w.watch(ctx, version)
	}
	switch {
	case resumed && apierrors.IsNotFound(err) && !w.cfg.BuiltIn:
		return errListAgain // The resource was uninstalled while it was watched.
	case resumed && isExpired(err):
		// With the watch cache off there are no bookmarks, so the resource
		// version of a quiet watch expires although it has missed nothing.
		if behind, readErr := w.isBehind(ctx); readErr == nil && !behind {
			return errListAgain
		}
	}
	return w.describe("watch", err)
}

// watch gives the cache the events after version, until the watch ends. If the API
// server ended it in good order, watch returns the version to resume from.
func (w *Watcher[T]) watch(ctx context.Context, version string) (resumeFrom string, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	opts := w.listOptions()
	opts.ResourceVersion = version
	opts.AllowWatchBookmarks = true
	opts.TimeoutSeconds = ptr.To(int64(wait.Jitter(minWatchTimeout, 1).Seconds()))

	var events watch.Interface
	err = awaitAnswer(ctx, cancel, w.slowReporter("watch"), func(ctx context.Context) (err error) {
		events, err = w.cfg.Watch(ctx, opts)
		return err
	})
	if err != nil {
		return "", err
	}
	defer events.Stop()
	opened := time.Now()
	w.watching.Store(true)
	defer w.watching.Store(false)
	w.reportHealth(nil)

	for {
		select {
		case <-ctx.Done():
			return "", context.Cause(ctx)
		case event, open := <-events.ResultChan():
			switch {
			case !open && time.Since(opened) < shortWatch:
				return "", errShortWatch
			case !open:
				return version, nil
			case event.Type == watch.Error:
				return "", errorOf(event)
			}
			if object, ok := event.Object.(T); ok {
				version = object.GetResourceVersion()
				w.handle(event.Type, object)
			}
		}
	}
}

func (w *Watcher[T]) handle(event watch.EventType, object T) {
	if event == watch.Bookmark {
		return
	}
	present := event != watch.Deleted && w.selects(object)
	if w.cache.apply(object, present) {
		w.reportChange()
	}
}

// errorOf returns the failure that an event of type Error stands for.
func errorOf(event watch.Event) error {
	err := apierrors.FromObject(event.Object)
	if isExpired(err) {
		return err
	}
	// client-go dresses up a failure to read the stream as an error of the server.
	if cause, ok := apierrors.StatusCause(err, CauseDecoding); ok {
		err = errors.New(cause.Message)
	}
	return because(provider.ErrWatchClosed, err)
}

// slowReporter returns the function that reports a request as slow.
func (w *Watcher[T]) slowReporter(verb string) func() {
	return func() { w.reportHealth(w.describe(verb, ErrSlow)) }
}
