// Package kubewatch follows one named Kubernetes object, or those that a label
// selector matches.
//
// It runs client-go's reflector, the engine of an informer, under supervision.
// Left alone, an informer hides most watch errors, never signals recovery, and
// backs off for up to a minute. Here every failure is reported, and ends the
// reflector; a new one starts within a few seconds, or when Retry-After says.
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
	"k8s.io/client-go/tools/cache"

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
	// maxShortWatches is how many watches in a row may end cleanly but at once.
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

// Config describes the object to follow. The callbacks are optional. They run
// one at a time, hold up the watch while they do, and may call Get.
type Config[T Object] struct {
	// Description names the object in errors, as in "secret ns/name".
	Description string
	// Name is the object's metadata.name.
	Name string
	// Selector, if set, takes the place of Name. Objects come and go as they
	// begin and cease to match it.
	Selector labels.Selector
	// Example is an empty object of the type that List and Watch return.
	Example T
	// List and Watch are called with a selector. Their client should be made
	// from a [RESTConfig].
	List  cache.ListWithContextFunc
	Watch cache.WatchFuncWithContext
	// ListMetadata, if set, stands in for List where names, labels and versions
	// are enough.
	ListMetadata cache.ListWithContextFunc

	// OnReplace runs before an object gives way to next, which it may still
	// modify. next is nil if the object has gone.
	OnReplace func(old, next T)
	// OnChange runs after the first read and after each change.
	OnChange func()
	// OnHealth gets each failure, and nil whenever the object has been read
	// and the watch is open: at first, and on each recovery. For a resource
	// that is not installed, polling stands in for the watch.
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
	cfg Config[T]
	// reads has an element for each list in flight, and probes paces the probes.
	// A Group's members share both.
	reads  chan struct{}
	probes *rate.Limiter
	// changes counts the times that objects was replaced.
	changes atomic.Uint64

	// reporting is held while a callback runs, and guards healthy.
	reporting sync.Mutex
	// healthy is what OnHealth was told last.
	healthy bool

	mu sync.Mutex
	// objects is replaced, never modified.
	objects []T
	read    bool
	err     error
}

// New returns a watcher that does nothing until Run.
func New[T Object](cfg Config[T]) *Watcher[T] {
	if cfg.ProbeInterval <= 0 {
		cfg.ProbeInterval = defaultProbeInterval
	}
	if cfg.ListMetadata == nil {
		cfg.ListMetadata = cfg.List
	}
	return &Watcher[T]{cfg: cfg, reads: make(chan struct{}, maxReads), probes: rate.NewLimiter(rate.Inf, 0)}
}

// Get returns the object, which must not be modified, if it is Present. The
// answer outlasts failures and Run, and never goes back to an older one.
func (w *Watcher[T]) Get() (object T, presence Presence) {
	switch objects, read := w.All(); {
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
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.objects, w.read
}

// Err returns the failure that OnHealth got last, or nil after a recovery. While
// the object is Unread, it says why.
func (w *Watcher[T]) Err() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.err
}

// Run follows the object until ctx ends. No callback runs after it returns.
// Calls must not overlap.
func (w *Watcher[T]) Run(ctx context.Context) {
	w.healthy = false
	retry := backoff.Delay{First: firstRetry, Max: maxRetry}
	shortWatches := 0
	for {
		began := time.Now()
		err := runSession(ctx, w)
		if ctx.Err() != nil {
			return
		}
		if time.Since(began) > steadyAfter {
			retry.Reset()
			shortWatches = 0
		}
		switch {
		case errors.Is(err, errNotInstalled):
			_ = store[T]{w}.Replace(nil, "") // It cannot fail.
			w.setHealth(nil)
		case errors.Is(err, errShortWatch):
			if shortWatches++; shortWatches > maxShortWatches {
				w.setHealth(w.describe("watch", because(provider.ErrWatchClosed, err)))
			}
		case !errors.Is(err, errUninstalled) && !errors.Is(err, errNothingLost):
			w.setHealth(err)
		}
		// Time spent failing counts as waiting, or timeouts and pauses would add up.
		pause := wait.Jitter(retry.Next(), retryJitter) - time.Since(began)
		if !backoff.Sleep(ctx, max(pause, wait.Jitter(retryAfter(err), 0.1))) {
			return
		}
	}
}

func (w *Watcher[T]) set(objects []T) {
	w.reporting.Lock()
	defer w.reporting.Unlock()
	w.mu.Lock()
	w.objects, w.read = objects, true
	w.mu.Unlock()
	w.changes.Add(1)
	if w.cfg.OnChange != nil {
		w.cfg.OnChange()
	}
}

func (w *Watcher[T]) setHealth(err error) {
	w.reporting.Lock()
	defer w.reporting.Unlock()
	if err == nil && w.healthy {
		return
	}
	w.healthy = err == nil
	w.mu.Lock()
	w.err = err
	w.mu.Unlock()
	if w.cfg.OnHealth != nil {
		w.cfg.OnHealth(err)
	}
}
