// Package kubewatch follows one named Kubernetes object, or those that a label
// selector matches, in a cache that watches and live reads share.
//
// It does not use an informer, because an informer hides most watch errors, never
// signals recovery, and backs off for up to a minute. Here every failure is
// reported, and the watcher lists and watches again within a few seconds, or when
// Retry-After says.
package kubewatch

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/livecert/livecert/internal/backoff"
	"github.com/livecert/livecert/provider"
)

const (
	firstRetry = 200 * time.Millisecond
	// maxRetry, with its jitter, bounds how long a recovery goes unnoticed.
	maxRetry    = 2 * time.Second
	retryJitter = 0.5
	// steadyAfter is how long a session must last for the back-off to start over.
	steadyAfter = 15 * time.Second
	// maxShortWatches is how many watches in a row may end as soon as they open
	// before that is reported.
	maxShortWatches      = 2
	defaultProbeInterval = 30 * time.Second
)

// Object is a Kubernetes object, typed or unstructured.
type Object interface {
	runtime.Object
	metav1.Object
}

// Presence says whether the object exists.
type Presence int

const (
	// Unread means that the API server has not answered yet.
	Unread Presence = iota
	// Absent means that the object, or its whole resource, does not exist.
	Absent
	// Present means that the object exists.
	Present
)

// A ListFunc requests one page of a list.
type ListFunc func(context.Context, metav1.ListOptions) (runtime.Object, error)

// Config describes the objects to follow. The callbacks are optional. They run
// one at a time, hold up the watch while they do, and may read the cache.
type Config[T Object] struct {
	// Description names the object in errors, as in "secret ns/name".
	Description string
	// Name is the object's metadata.name.
	Name string
	// Selector, if set, takes the place of Name. Objects come and go as they
	// begin and cease to match it.
	Selector labels.Selector

	// List and Watch are called with a selector. Their client should be made from
	// a [RESTConfig]. It should not retry, or a 429 is reported only when it gives up.
	List  ListFunc
	Watch func(context.Context, metav1.ListOptions) (watch.Interface, error)
	// ListMetadata, if set, is used in place of List where names, labels and
	// resource versions are enough.
	ListMetadata ListFunc
	// Get, if set, is how [Watcher.Refresh] reads the object that has Name.
	Get func(context.Context) (T, error)

	// OnChange runs after the first read and after each change.
	OnChange func()
	// OnHealth gets each failure. It gets nil whenever the object has been read
	// and the watch is open: at first, and on each recovery. A resource that is
	// not installed is polled, and counts as healthy.
	OnHealth func(error)

	// BuiltIn says that every cluster has the resource, so that a 404 for it
	// is an error. Otherwise a 404 reads as Absent.
	BuiltIn bool
	// ProbeInterval is how often a read checks that an open watch has missed
	// nothing. Zero means 30 seconds.
	ProbeInterval time.Duration
}

// A Watcher holds the latest version of what its Config selects.
type Watcher[T Object] struct {
	cfg   Config[T]
	cache cache[T]
	// listSlots has an element for each list in flight, and probes paces the
	// probes. The members of a Group share both.
	listSlots chan struct{}
	probes    *rate.Limiter
	// watching is set while a watch is open.
	watching atomic.Bool

	// reporting is held while a callback runs, and guards the fields below it.
	reporting sync.Mutex
	// healthy is true if OnHealth was last given nil.
	healthy bool
	// deniedSince is when an unbroken run of 403s began, or zero.
	deniedSince time.Time

	// err is what OnHealth was last given. Callbacks read it, so it is not under reporting.
	err atomic.Pointer[error]
}

// New returns a watcher that makes no request until Run or Refresh.
func New[T Object](cfg Config[T]) *Watcher[T] {
	if cfg.ProbeInterval <= 0 {
		cfg.ProbeInterval = defaultProbeInterval
	}
	if cfg.ListMetadata == nil {
		cfg.ListMetadata = cfg.List
	}
	return &Watcher[T]{
		cfg:       cfg,
		listSlots: make(chan struct{}, maxLists),
		probes:    rate.NewLimiter(rate.Inf, 0),
	}
}

// Get returns the object, which must not be modified, if it is Present. The
// answer outlasts failures and Run, and never goes back to an older one.
func (w *Watcher[T]) Get() (object T, presence Presence) {
	objects, read := w.All()
	switch {
	case len(objects) > 0:
		return objects[0], Present
	case read:
		return object, Absent
	default:
		return object, Unread
	}
}

// All is Get for a Selector. The objects are sorted by namespace and name, and
// read is false until the API server has answered.
func (w *Watcher[T]) All() (objects []T, read bool) {
	content := w.cache.load()
	return content.objects, content.updates > 0
}

// Lookup returns the object with that namespace and name, if the cache has it.
func (w *Watcher[T]) Lookup(namespace, name string) (object T, found bool) {
	objects, _ := w.All()
	if i, found := search(objects, namespace, name); found {
		return objects[i], true
	}
	return object, false
}

// Err returns the failure that OnHealth got last, or nil after a recovery. While
// the object is Unread, it says why.
func (w *Watcher[T]) Err() error {
	if err := w.err.Load(); err != nil {
		return *err
	}
	return nil
}

// IsWatching says whether a watch is open. One can be open although Err is set,
// as when the API server throttles the probes.
func (w *Watcher[T]) IsWatching() bool { return w.watching.Load() }

// IsLockedOut says whether RBAC has lastingly denied the list, with no watch left open.
// The cache then stays as it is until somebody grants the permission again.
func (w *Watcher[T]) IsLockedOut() bool {
	err := w.Err()
	var failed requestError
	isList := errors.As(err, &failed) && failed.cause.verb == "list"
	return isList && reasonOf(err) == provider.ReasonPermissionMissing && !w.IsWatching()
}

// Run follows the object until ctx ends. It runs no callback after it returns.
// Calls must not overlap.
func (w *Watcher[T]) Run(ctx context.Context) {
	w.reporting.Lock()
	w.healthy = false
	w.reporting.Unlock()

	retry := backoff.Delay{First: firstRetry, Max: maxRetry}
	shortWatches := 0
	for {
		began := time.Now()
		err := w.runSession(ctx)
		if ctx.Err() != nil {
			return
		}
		if time.Since(began) > steadyAfter {
			retry.Reset()
			shortWatches = 0
		}
		switch {
		case errors.Is(err, errNotInstalled):
			w.reportHealth(nil)
		case errors.Is(err, errListAgain):
		case errors.Is(err, errShortWatch):
			shortWatches++
			if shortWatches > maxShortWatches {
				w.reportHealth(w.describe("watch", because(provider.ErrWatchClosed, err)))
			}
		default:
			w.reportHealth(err)
		}
		// Time spent failing counts as waiting, or timeouts and pauses would add up.
		pause := wait.Jitter(retry.Next(), retryJitter) - time.Since(began)
		if !backoff.Sleep(ctx, max(pause, wait.Jitter(RetryAfter(err), 0.1))) {
			return
		}
	}
}

func (w *Watcher[T]) reportChange() {
	w.reporting.Lock()
	defer w.reporting.Unlock()
	if w.cfg.OnChange != nil {
		w.cfg.OnChange()
	}
}

// reportHealth passes a failure or a recovery to OnHealth.
func (w *Watcher[T]) reportHealth(err error) {
	w.reporting.Lock()
	defer w.reporting.Unlock()
	if err == nil && w.healthy {
		return
	}
	w.healthy = err == nil
	err = w.trackDenial(err)
	w.err.Store(&err)
	if w.cfg.OnHealth != nil {
		w.cfg.OnHealth(err)
	}
}
