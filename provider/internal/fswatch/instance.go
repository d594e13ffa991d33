package fswatch

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"sync/atomic"
	"syscall"

	"github.com/fsnotify/fsnotify"

	"github.com/livecert/livecert/provider"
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
				in.onClosed()
				continue
			}
			in.onEvent(event)
		case err, ok := <-errs:
			if !ok {
				errs = nil
				in.onClosed()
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
	case event.Op&^(fsnotify.Write|fsnotify.Chmod) == 0 && entry.mode.IsDir():
		// Work on any of its entries can set a directory's times. Only a new
		// mode or owner matters, and the next plan will show that.
		if event.Has(fsnotify.Chmod) {
			in.inbox.post(func(n *news) { n.refresh = true })
		}
	case event.Op == fsnotify.Write:
		in.inbox.post(func(n *news) { n.changed = true })
	default:
		in.inbox.post(func(n *news) { n.replace(entry.watch) })
	}
}

func (in *instance) onError(err error) {
	in.inbox.post(func(n *news) {
		switch {
		case errors.Is(err, fsnotify.ErrEventOverflow):
			n.overflow = fmt.Errorf("%w: %w", provider.ErrOverflow, err)
		case errors.Is(err, syscall.EINVAL):
			// fsnotify tried to drop the watch of something already deleted.
			n.refresh, n.changed = true, true
		default:
			n.broken = fmt.Errorf("file watch: %w", err)
		}
	})
}

func (in *instance) onClosed() {
	in.inbox.post(func(n *news) { n.broken = fmt.Errorf("%w: fsnotify closed a channel", provider.ErrWatchClosed) })
}

// follow moves the watches to where paths lead now, and renews those that are
// stale. It says whether a change may have gone unnoticed.
func (in *instance) follow(paths []string, stale map[string]bool) (gap bool, err error) {
	// A change between resolving and watching sends no event, so resolve again
	// until the result is the one being watched.
	for pass := range maxPasses {
		next := newPlan(paths)
		same := next.equal(in.plan.Load())
		if same && pass > 0 {
			return gap, err
		}
		var added bool
		added, err = in.apply(next, stale)
		if gap, stale = gap || added || !same, nil; !gap {
			return false, err
		}
	}
	in.inbox.post(func(n *news) { n.refresh = true })
	return gap, err
}

// apply never adds a path that the backend has. If that path now led to another
// watched file, fsnotify would corrupt its tables and panic on a later Remove.
func (in *instance) apply(next *plan, stale map[string]bool) (added bool, err error) {
	previous := in.plan.Swap(next)
	active := map[string]bool{}
	for _, path := range in.backend.WatchList() {
		active[path] = true
	}
	before := make(map[string]identity, len(previous.watches))
	for _, w := range previous.watches {
		before[w.path] = w.id
	}
	// A recreated file can have its predecessor's inode number, so identity is
	// trusted only below a directory that has been watched throughout.
	keep, renewed := map[string]bool{}, map[string]bool{}
	for _, w := range next.watches {
		id, known := before[w.path]
		renewed[w.path] = !known || id != w.id || stale[w.path] || renewed[w.parent]
		keep[w.path] = active[w.path] && !renewed[w.path]
	}
	// Remove first: a renamed directory would share its old name's watch.
	for path := range active {
		if !keep[path] {
			_ = in.backend.Remove(path) // It fails if the watch went with its file.
		}
	}
	for _, w := range next.watches {
		if keep[w.path] {
			continue
		}
		switch addErr := in.backend.Add(w.path); {
		case addErr == nil:
			added = true
		case errors.Is(addErr, fs.ErrNotExist), errors.Is(addErr, syscall.ENOTDIR), errors.Is(addErr, syscall.ELOOP):
			// It changed just now, which the next pass or an event will show.
		case errors.Is(addErr, fs.ErrPermission) && !w.essential:
		case err == nil:
			err = fmt.Errorf("cannot watch %s: %w", w.path, explainLimit(addErr))
		}
	}
	return added, err
}

func (in *instance) close() {
	_ = in.backend.Close() // Nothing more can be done with it either way.
	close(in.stop)
	<-in.drained
	in.inbox.take() // Closing its channels was our doing.
}
