// Package fswatch notices any change to what a set of paths resolves to. It
// watches every directory, link and file on the way, and moves its watches as
// they change.
//
// An instance sorts fsnotify's events by the entries of a tree that they name.
// Run then has it follow them, and marks the parts of the set that need a read.
package fswatch

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/utils/clock"

	"github.com/livecert/livecert/internal/backoff"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/internal/fileset"
)

const (
	firstRetry = 100 * time.Millisecond
	maxRetry   = 2 * time.Second

	// headStart is how long a read has the CPU to itself before watches move.
	headStart = time.Millisecond
	// maxHeadStartParts is where the extra read begins to cost more than it gains.
	maxHeadStartParts = 16
)

// A Watcher watches paths with one backend at a time.
type Watcher struct {
	set   *fileset.Set
	open  func() (Backend, error)
	clock clock.Clock
	inbox *inbox

	mu       sync.Mutex
	instance *instance // nil while there is no backend
	closed   bool
}

// New starts to watch the files of set. If it cannot, Run says why and keeps trying.
func New(set *fileset.Set, open func() (Backend, error), clk clock.Clock) *Watcher {
	w := &Watcher{set: set, open: open, clock: clk, inbox: &inbox{ready: make(chan struct{}, 1)}}
	_, _ = w.arm(news{all: true})
	return w
}

// Refresh checks that the watches are where the paths of some parts lead, or of
// all for nil. A mount changes that without an event.
func (w *Watcher) Refresh(parts []int) {
	w.inbox.post(func(n *news) { n.all, n.parts = n.all || parts == nil, append(n.parts, parts...) })
}

// Close releases the backend for good.
func (w *Watcher) Close() {
	w.mu.Lock()
	w.closed = true
	w.mu.Unlock()
	w.discard()
}

// Run reports to n until ctx ends. Its last word on a change always comes after
// the watches were repaired, so that the read which follows leaves no gap.
func (w *Watcher) Run(ctx context.Context, n provider.Notifier) {
	r := run{Watcher: w, notifier: n, retry: backoff.Delay{First: firstRetry, Max: maxRetry}}
	defer r.cancelRetry()
	w.Refresh(nil) // Together with whatever has happened since New.
	for {
		var retry <-chan time.Time
		if r.timer != nil {
			retry = r.timer.C()
		}
		select {
		case <-ctx.Done():
			return
		case <-retry:
			r.timer = nil
			w.Refresh(nil)
		case <-w.inbox.ready:
			r.handle(w.inbox.take())
		}
	}
}

// run is the state of one call to Run.
type run struct {
	*Watcher
	notifier provider.Notifier

	healthy bool
	// failure is the lasting error last reported, so that retries do not repeat it.
	failure string
	brokeAt time.Time
	retry   backoff.Delay
	timer   clock.Timer
}

func (r *run) handle(n news) {
	// Lost events may have been the ones that say a watch is gone.
	if n.overflow != nil || n.broken != nil {
		r.discard()
	} else if !n.all && len(n.parts)+len(n.events) == 0 {
		return // The news was of a backend that is gone.
	}
	if n.overflow != nil {
		r.fail(n.overflow)
	}
	if n.broken != nil {
		// Rebuild at once, unless the replacement was short-lived too.
		again := r.clock.Since(r.brokeAt) < maxRetry
		if r.brokeAt = r.clock.Now(); again {
			r.scheduleRetry()
			r.fail(n.broken)
			return
		}
		r.retry.Reset()
		r.fail(n.broken)
	}
	// Moving the watches takes about as long as reading. So a replaced file is
	// read at once, and again afterwards to close the gap.
	if parts := r.replacedParts(n); len(parts) > 0 {
		r.changed(parts)
		time.Sleep(headStart)
	}
	// Only a look at everything can show that a failure is over.
	n.all = n.all || !r.healthy
	r.repair(n)
}

func (r *run) repair(n news) {
	changed, err := r.arm(n)
	if err != nil {
		r.scheduleRetry()
	} else {
		r.cancelRetry()
	}
	switch {
	case err == nil && !r.healthy:
		r.healthy, r.failure = true, ""
		r.set.MarkAll()
		r.notifier.Watching()
	case err != nil && err.Error() != r.failure:
		r.fail(err)
	case len(changed) > 0:
		r.changed(changed)
	}
}

func (r *run) changed(parts []int) {
	r.set.Mark(parts)
	r.notifier.Changed()
}

func (r *run) fail(err error) {
	r.healthy, r.failure = false, err.Error()
	r.set.MarkAll()
	r.notifier.Failed(err)
}

func (r *run) scheduleRetry() {
	if r.timer == nil {
		r.timer = r.clock.NewTimer(r.retry.Next())
	}
}

func (r *run) cancelRetry() {
	if r.timer != nil {
		r.timer.Stop()
		r.timer = nil
	}
}

func (w *Watcher) replacedParts(n news) (parts []int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.instance == nil || w.set.Parts() > maxHeadStartParts {
		return nil
	}
	for part, route := range w.instance.routes {
		if slices.ContainsFunc(route, func(e *entry) bool { return n.events[e]&replaced != 0 }) {
			parts = append(parts, part)
		}
	}
	return parts
}

func (w *Watcher) arm(n news) (changed []int, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed {
		return nil, provider.ErrWatchClosed
	}
	if w.instance == nil {
		backend, err := w.open()
		if err != nil {
			return nil, fmt.Errorf("cannot watch files: %w", explainLimit(err))
		}
		w.instance = newInstance(backend, w.set, w.inbox)
	}
	return w.instance.follow(n)
}

func (w *Watcher) discard() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.instance != nil {
		w.instance.close()
		w.instance = nil
	}
}
