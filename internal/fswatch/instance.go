package fswatch

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/fsnotify/fsnotify"

	"github.com/livecert/livecert/internal/watcherr"
)

// maxPasses bounds one attempt to catch up with paths that keep changing.
const maxPasses = 4

// An instance is one backend and the goroutine that drains it.
type instance struct {
	backend Backend
	plan    atomic.Pointer[plan]
	inbox   *inbox
	stop    chan struct{}
	drained chan struct{}
}

// news is what has happened since the watcher last looked.
type news struct {
	// written means new bytes in a file; moved, that a path may resolve differently.
	written, moved bool
	// refresh asks for the watches to be checked although no event did.
	refresh bool
	closed  bool
	err     error
}

// An inbox merges news, so that posting never waits.
type inbox struct {
	mu    sync.Mutex
	news  news
	ready chan struct{}
}

func (b *inbox) post(edit func(*news)) {
	b.mu.Lock()
	edit(&b.news)
	b.mu.Unlock()
	select {
	case b.ready <- struct{}{}:
	default:
	}
}

func (b *inbox) take() news {
	b.mu.Lock()
	defer b.mu.Unlock()
	taken := b.news
	b.news = news{}
	return taken
}

func newInstance(backend Backend, inbox *inbox) *instance {
	in := &instance{backend: backend, inbox: inbox, stop: make(chan struct{}), drained: make(chan struct{})}
	in.plan.Store(&plan{})
	go in.drain()
	return in
}

// drain must never call the backend or wait for something that does: fsnotify
// can send an error while holding the lock that Add, Remove and Close need.
func (in *instance) drain() {
	defer close(in.drained)
	events, errs := in.backend.Channels()
	for {
		select {
		case event, ok := <-events:
			if !ok {
				events = nil
				in.inbox.post(func(n *news) { n.closed = true })
				continue
			}
			in.onEvent(event)
		case err, ok := <-errs:
			if !ok {
				errs = nil
				in.inbox.post(func(n *news) { n.closed = true })
				continue
			}
			in.onError(err)
		case <-in.stop:
			return
		}
	}
}

func (in *instance) onEvent(event fsnotify.Event) {
	entry, matters := in.plan.Load().entries[filepath.Clean(event.Name)]
	switch {
	case !matters:
	case event.Op != fsnotify.Write:
		in.inbox.post(func(n *news) { n.moved = true })
	case !entry.isDir: // Some platforms report a write to a directory for any of its entries.
		in.inbox.post(func(n *news) { n.written = true })
	}
}

func (in *instance) onError(err error) {
	in.inbox.post(func(n *news) {
		n.moved = true
		switch {
		case errors.Is(err, fsnotify.ErrEventOverflow):
			n.err = fmt.Errorf("%w: %w", watcherr.ErrOverflow, err)
		case errors.Is(err, syscall.EINVAL):
			// fsnotify tried to drop the watch of something already deleted.
		case n.err == nil:
			n.err = fmt.Errorf("file watch: %w", err)
		}
	})
}

// follow moves the watches to where paths lead now, and says whether that is
// somewhere new. Unless forced, it trusts watches whose files look the same.
func (in *instance) follow(paths []string, force bool) (moved bool, err error) {
	// A change between resolving and watching sends no event, so resolve again
	// until the result is the one being watched.
	for range maxPasses {
		next := newPlan(paths)
		same := next.equal(in.plan.Load())
		if same && !force {
			return moved, err
		}
		moved, force = moved || !same, false
		err = in.apply(next)
	}
	in.inbox.post(func(n *news) { n.moved = true })
	return moved, err
}

func (in *instance) apply(next *plan) error {
	wanted := make(map[string]identity, len(next.watches))
	for _, w := range next.watches {
		wanted[w.path] = w.id
	}
	// Remove first: a renamed directory would share its old name's watch.
	for _, w := range in.plan.Swap(next).watches {
		if id, ok := wanted[w.path]; !ok || id != w.id {
			_ = in.backend.Remove(w.path) // It fails if the watch went with its file.
		}
	}
	// Add all, not just the new: a recreated file can have its predecessor's
	// inode number, and adding twice is harmless.
	var first error
	for _, w := range next.watches {
		switch err := in.backend.Add(w.path); {
		case err == nil, first != nil:
		case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENOTDIR), errors.Is(err, syscall.ELOOP):
			// It changed just now, which the next pass or an event will show.
		case errors.Is(err, fs.ErrPermission) && !w.essential:
		default:
			first = fmt.Errorf("cannot watch %s: %w", w.path, explainLimit(err))
		}
	}
	return first
}

func (in *instance) close() {
	_ = in.backend.Close() // Nothing more can be done with it either way.
	close(in.stop)
	<-in.drained
	in.inbox.take() // Closing its channels was our doing.
}
