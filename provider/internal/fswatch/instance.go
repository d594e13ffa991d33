package fswatch

import (
	"errors"
	"fmt"
	"path/filepath"
	"syscall"
	"time"

	"github.com/fsnotify/fsnotify"

	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/internal/fileset"
)

// A directory is busy once it has had busyEvents within busyWindow.
const (
	busyEvents = 200
	busyWindow = time.Second
)

// An instance is one backend, what it watches, and the goroutine that drains it.
type instance struct {
	*tree
	set     *fileset.Set
	backend Backend
	// watches counts the entries that are watched.
	watches int
	inbox   *inbox
	stop    chan struct{}
	drained chan struct{}

	// noise counts, since noiseSince, each directory's events that did not matter.
	noise      map[string]int
	noiseSince time.Time
}

func newInstance(backend Backend, set *fileset.Set, inbox *inbox) *instance {
	in := &instance{
		tree: newTree(set.Parts()), set: set, backend: backend, inbox: inbox,
		stop: make(chan struct{}), drained: make(chan struct{}), noise: map[string]int{},
	}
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
	name := filepath.Clean(event.Name)
	entries := in.named(name)
	for _, e := range entries {
		switch {
		case event.Op&^(fsnotify.Write|fsnotify.Chmod) == 0 && e.mode.IsDir():
			// Work on any of its entries can set a directory's times. Only a new
			// mode or owner matters, and resolving will show that.
			if event.Has(fsnotify.Chmod) {
				in.post(resolve, e)
			}
		case event.Op == fsnotify.Write:
			in.post(reread, e)
		default:
			in.post(replaced, e)
		}
	}
	if len(entries) > 0 {
		return
	}
	if listing, _ := filepath.Split(name); event.Op != fsnotify.Write {
		in.post(resolve, in.named(listing)...)
	}
	if time.Since(in.noiseSince) > busyWindow {
		in.noiseSince = time.Now()
		clear(in.noise)
	}
	dir := filepath.Dir(name)
	if in.noise[dir]++; in.noise[dir] == busyEvents {
		in.post(busy, in.named(dir)...)
	}
}

func (in *instance) post(what effect, entries ...*entry) {
	for _, e := range entries {
		in.inbox.post(func(n *news) { n.add(e, what) })
	}
}

func (in *instance) onError(err error) {
	in.inbox.post(func(n *news) {
		switch {
		case errors.Is(err, fsnotify.ErrEventOverflow):
			n.overflow = fmt.Errorf("%w: %w", provider.ErrOverflow, err)
		case errors.Is(err, syscall.EINVAL):
			// fsnotify tried to drop the watch of something already deleted.
			n.all = true
		default:
			n.broken = fmt.Errorf("file watch: %w", err)
		}
	})
}

func (in *instance) onClosed() {
	in.inbox.post(func(n *news) { n.broken = fmt.Errorf("%w: fsnotify closed a channel", provider.ErrWatchClosed) })
}

func (in *instance) close() {
	_ = in.backend.Close() // Nothing more can be done with it either way.
	close(in.stop)
	<-in.drained
	in.inbox.take() // Closing its channels was our doing.
}
