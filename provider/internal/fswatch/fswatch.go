// Package fswatch notices any change to what a set of paths resolves to.
//
// Watching the files alone is not enough: no event names tls.crt when the kubelet
// swaps a link above it. So this package watches every directory and file on the
// way, and moves its watches whenever a path comes to lead elsewhere.
//
// Three parts each keep one kind of state, and can be read alone:
//
//   - A tree (tree.go) has the directory entries that the paths lead through.
//   - A listener (listener.go) finds the entries that each fsnotify event concerns.
//   - The watches (watches.go) say which entries the kernel watches.
//
// An instance (instance.go) joins them for the life of one fsnotify watcher. Run
// (run.go) reports what has changed, and replaces an instance that fails.
package fswatch

import (
	"fmt"
	"sync"

	"k8s.io/utils/clock"

	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/internal/fileset"
)

// A Watcher watches the files of a set, with one backend at a time.
type Watcher struct {
	set         *fileset.Set
	openBackend func() (Backend, error)
	clock       clock.Clock
	queue       *queue

	mu sync.Mutex
	// instance is nil while there is no backend.
	instance *instance
	closed   bool
}

// New starts to watch the files of set. If it cannot, Run says why and keeps trying.
func New(set *fileset.Set, openBackend func() (Backend, error), clk clock.Clock) *Watcher {
	w := &Watcher{set: set, openBackend: openBackend, clock: clk, queue: newQueue()}
	_, _ = w.updateWatches(batch{resolveAll: true})
	return w
}

// Refresh has Run check that the watches are where the paths of some parts lead,
// or of all if parts is nil. A mount changes that without an event.
func (w *Watcher) Refresh(parts []int) {
	w.queue.add(func(b *batch) {
		if parts == nil {
			b.resolveAll = true
		}
		b.resolveParts = append(b.resolveParts, parts...)
	})
}

// Close releases the backend for good.
func (w *Watcher) Close() {
	w.mu.Lock()
	w.closed = true
	w.mu.Unlock()
	w.closeInstance()
}

// replacedParts returns the parts that lead through a name which, by the events of
// b, may now stand for another file.
func (w *Watcher) replacedParts(b batch) []int {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.instance == nil {
		return nil
	}
	return w.instance.tree.partsThrough(func(e *entry) bool { return b.events[e].has(replaced) })
}

// updateWatches opens a backend if there is none, and brings its watches up to date
// with b. It returns the parts whose content may have changed.
func (w *Watcher) updateWatches(b batch) (changed []int, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed {
		return nil, provider.ErrWatchClosed
	}
	if w.instance == nil {
		backend, err := w.openBackend()
		if err != nil {
			return nil, fmt.Errorf("cannot watch files: %w", explainLimit(err))
		}
		w.instance = newInstance(backend, w.set, w.queue)
	}
	return w.instance.apply(b)
}

func (w *Watcher) closeInstance() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.instance != nil {
		w.instance.close()
		w.instance = nil
	}
}
