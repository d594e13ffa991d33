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

// A directory is busy once it has had busyEvents for other files within busyWindow.
const (
	busyEvents = 200
	busyWindow = time.Second
)

// A listener is the goroutine that drains a backend. It shares only the index
// and the queue with the rest of the package.
type listener struct {
	index *index
	queue *queue
	// quit tells the goroutine to end, and it closes done when it has.
	quit, done chan struct{}

	// noise counts each directory's events for other files, since noiseSince.
	noise      map[string]int
	noiseSince time.Time
}

func listen(backend Backend, index *index, queue *queue) *listener {
	l := &listener{
		index: index,
		queue: queue,
		quit:  make(chan struct{}),
		done:  make(chan struct{}),
		noise: map[string]int{},
	}
	go l.drain(backend.Channels())
	return l
}

func (l *listener) stop() {
	close(l.quit)
	<-l.done
}

// drain reads both channels until the listener is stopped. It must never call the
// backend, or wait for something that does: fsnotify can send an error while it
// holds the lock that Add, Remove and Close need.
func (l *listener) drain(events <-chan fsnotify.Event, errs <-chan error) {
	defer close(l.done)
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
	if len(entries) == 0 {
		l.onOtherEvent(name, event.Op)
		return
	}
	keepsName := event.Op&^(fsnotify.Write|fsnotify.Chmod) == 0
	for _, e := range entries {
		switch {
		case keepsName && e.mode.IsDir():
			// Work on any file in a directory can set the directory's times. Only a
			// new mode or owner matters, and resolving the path will show that.
			if event.Has(fsnotify.Chmod) {
				l.enqueue(resolve, e)
			}
		case event.Op == fsnotify.Write:
			l.enqueue(reread, e)
		default:
			l.enqueue(replaced, e)
		}
	}
}

// onOtherEvent takes an event for a name that no path leads through.
func (l *listener) onOtherEvent(name string, op fsnotify.Op) {
	// The name may be that of a new file in a directory of CAs. The tree has the
	// listing of such a directory as an entry, whose path ends in a separator.
	if op != fsnotify.Write {
		listing, _ := filepath.Split(name)
		l.enqueue(resolve, l.index.named(listing)...)
	}

	if time.Since(l.noiseSince) > busyWindow {
		l.noiseSince = time.Now()
		clear(l.noise)
	}
	dir := filepath.Dir(name)
	l.noise[dir]++
	if l.noise[dir] == busyEvents {
		l.enqueue(busy, l.index.named(dir)...)
	}
}

func (l *listener) enqueue(what effect, entries ...*entry) {
	for _, e := range entries {
		l.queue.add(func(b *batch) { b.addEvent(e, what) })
	}
}

func (l *listener) onError(err error) {
	l.queue.add(func(b *batch) {
		switch {
		case errors.Is(err, fsnotify.ErrEventOverflow):
			b.overflow = fmt.Errorf("%w: %w", provider.ErrOverflow, err)
		case errors.Is(err, syscall.EINVAL):
			// fsnotify has tried to remove the watch of a directory that was renamed
			// and then deleted. The backend still works.
			b.resolveAll = true
		default:
			b.broken = fmt.Errorf("file watch: %w", err)
		}
	})
}

func (l *listener) onClosed() {
	l.queue.add(func(b *batch) {
		b.broken = fmt.Errorf("%w: fsnotify closed a channel", provider.ErrWatchClosed)
	})
}
