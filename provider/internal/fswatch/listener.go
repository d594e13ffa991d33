package fswatch

import (
	"errors"
	"fmt"
	"path/filepath"
	"syscall"
	"time"

	"github.com/fsnotify/fsnotify"

	"github.com/livecert/livecert/provider"
)

// A directory is busy once it has had busyEvents within busyWindow.
const (
	busyEvents = 200
	busyWindow = time.Second
)

// A listener is the goroutine that drains a backend. It shares only the index
// and the inbox with the rest of the package.
type listener struct {
	index         *index
	inbox         *inbox
	quit, drained chan struct{}

	// noise counts, since noiseSince, each directory's events that did not matter.
	noise      map[string]int
	noiseSince time.Time
}

func listen(backend Backend, index *index, inbox *inbox) *listener {
	l := &listener{index: index, inbox: inbox, quit: make(chan struct{}), drained: make(chan struct{}), noise: map[string]int{}}
	go l.drain(backend.Channels())
	return l
}

func (l *listener) stop() {
	close(l.quit)
	<-l.drained
}

// drain must never call the backend or wait for something that does: fsnotify
// can send an error while holding the lock that Add, Remove and Close need.
func (l *listener) drain(events <-chan fsnotify.Event, errs <-chan error) {
	defer close(l.drained)
	for {
		select {
		case event, ok := <-events:
			if !ok {
				events = nil
				l.onClosed()
				continue
			}
			l.onEvent(event)
		case err, ok := <-errs:
			if !ok {
				errs = nil
				l.onClosed()
				continue
			}
			l.onError(err)
		case <-l.quit:
			return
		}
	}
}

func (l *listener) onEvent(event fsnotify.Event) {
	name := filepath.Clean(event.Name)
	entries := l.index.named(name)
	for _, e := range entries {
		switch {
		case event.Op&^(fsnotify.Write|fsnotify.Chmod) == 0 && e.mode.IsDir():
			// Work on any of its entries can set a directory's times. Only a new
			// mode or owner matters, and resolving will show that.
			if event.Has(fsnotify.Chmod) {
				l.post(resolve, e)
			}
		case event.Op == fsnotify.Write:
			l.post(reread, e)
		default:
			l.post(replaced, e)
		}
	}
	if len(entries) == 0 {
		l.onOtherEvent(name, event.Op)
	}
}

// onOtherEvent takes an event for a name that no path leads through.
func (l *listener) onOtherEvent(name string, op fsnotify.Op) {
	if listing, _ := filepath.Split(name); op != fsnotify.Write {
		l.post(resolve, l.index.named(listing)...)
	}
	if time.Since(l.noiseSince) > busyWindow {
		l.noiseSince = time.Now()
		clear(l.noise)
	}
	dir := filepath.Dir(name)
	if l.noise[dir]++; l.noise[dir] == busyEvents {
		l.post(busy, l.index.named(dir)...)
	}
}

func (l *listener) post(what effect, entries ...*entry) {
	for _, e := range entries {
		l.inbox.post(func(n *news) { n.add(e, what) })
	}
}

func (l *listener) onError(err error) {
	l.inbox.post(func(n *news) {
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

func (l *listener) onClosed() {
	l.inbox.post(func(n *news) { n.broken = fmt.Errorf("%w: fsnotify closed a channel", provider.ErrWatchClosed) })
}
