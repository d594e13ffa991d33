// Package fswatch notices any change to what a set of paths resolves to. It
// watches every directory, link and file on the way, and moves its watches as
// they change.
//
// Three parts each keep one kind of state, and can be read alone:
//
//   - A tree (tree.go) has the entries that the paths lead through.
//   - A listener (listener.go) turns fsnotify's events into news of entries.
//   - The watches (watches.go) say which entries the kernel watches.
//
// An instance (instance.go) joins them for the life of one backend, and follows
// the news. Run (run.go) reports what changed, and replaces an instance that fails.
package fswatch

import (
	"fmt"
	"sync"

	"k8s.io/utils/clock"

	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/internal/fileset"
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

func (w *Watcher) replacedParts(n news) []int {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.instance == nil || w.set.Parts() > maxHeadStartParts {
		return nil
	}
	return w.instance.tree.partsThrough(func(e *entry) bool { return n.events[e]&replaced != 0 })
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
