// Package fswatchtest injects faults into the operating system's file watch.
package fswatchtest

import (
	"slices"
	"sync"

	"github.com/fsnotify/fsnotify"

	"github.com/livecert/livecert/provider/internal/fswatch"
)

// A Notifier opens the operating system's watch backend, and makes it fail on
// request. The zero value injects no fault. It is safe for concurrent use.
type Notifier struct {
	// flowing is held for writing while events are held back.
	flowing sync.RWMutex

	mu        sync.Mutex
	latest    *backend
	opens     int
	openErr   error
	beforeAdd func(path string) error
	muted     bool
	marker    string
}

// Open has the signature of [fswatch.OpenFsnotify].
func (n *Notifier) Open() (fswatch.Backend, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.openErr != nil {
		return nil, n.openErr
	}
	inner, err := fswatch.OpenFsnotify()
	if err != nil {
		return nil, err
	}
	n.opens++
	n.latest = &backend{
		Backend: inner, notifier: n,
		events: make(chan fsnotify.Event), errs: make(chan error),
		faults: make(chan func(*outputs)), closed: make(chan struct{}),
	}
	go n.latest.forward()
	return n.latest, nil
}

// Opens counts the backends opened so far.
func (n *Notifier) Opens() int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.opens
}

// FailOpen makes Open return err, until it is called with nil.
func (n *Notifier) FailOpen(err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.openErr = err
}

// BeforeAdd runs hook before each watch is added, which fails if hook does. A
// nil hook removes it.
func (n *Notifier) BeforeAdd(hook func(path string) error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.beforeAdd = hook
}

// Mute loses every event from now on, as a network file system does, until it
// is called with false.
func (n *Notifier) Mute(muted bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.muted = muted
}

// MuteUntil loses every event up to one for the path marker.
func (n *Notifier) MuteUntil(marker string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.muted = true
	n.marker = marker
}

// Muted says whether events are being lost.
func (n *Notifier) Muted() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.muted
}

// Watches says whether the latest backend watches path.
func (n *Notifier) Watches(path string) bool {
	n.mu.Lock()
	b := n.latest
	n.mu.Unlock()
	return slices.Contains(b.WatchList(), path)
}

// Hold stops taking events, so that they pile up in the kernel, until release
// is called.
func (n *Notifier) Hold() (release func()) {
	n.flowing.Lock()
	return sync.OnceFunc(n.flowing.Unlock)
}

// SendError delivers err as the latest backend's. Like the other faults, it
// does nothing if that backend has been closed.
func (n *Notifier) SendError(err error) {
	n.inject(func(out *outputs) { send(out.errs, err, out.closed) })
}

// Overflow reports that events were lost.
func (n *Notifier) Overflow() { n.SendError(fsnotify.ErrEventOverflow) }

// CloseEvents closes the latest backend's event channel.
func (n *Notifier) CloseEvents() { n.inject((*outputs).closeEvents) }

// CloseErrors closes the latest backend's error channel.
func (n *Notifier) CloseErrors() { n.inject((*outputs).closeErrors) }

func (n *Notifier) inject(fault func(*outputs)) {
	n.mu.Lock()
	b := n.latest
	n.mu.Unlock()
	if b != nil {
		send(b.faults, fault, b.closed)
	}
}

// passes waits out a Hold, and says whether an event is to be delivered.
func (n *Notifier) passes(event fsnotify.Event) bool {
	n.flowing.RLock()
	defer n.flowing.RUnlock()
	n.mu.Lock()
	defer n.mu.Unlock()
	n.muted = n.muted && (n.marker == "" || event.Name != n.marker)
	return !n.muted
}

type backend struct {
	fswatch.Backend
	notifier  *Notifier
	events    chan fsnotify.Event
	errs      chan error
	faults    chan func(*outputs)
	closed    chan struct{}
	closeOnce sync.Once
}

func (b *backend) Channels() (<-chan fsnotify.Event, <-chan error) { return b.events, b.errs }

func (b *backend) Add(path string) error {
	b.notifier.mu.Lock()
	hook := b.notifier.beforeAdd
	b.notifier.mu.Unlock()
	if hook != nil {
		if err := hook(path); err != nil {
			return err
		}
	}
	return b.Backend.Add(path)
}

func (b *backend) Close() error {
	defer b.closeOnce.Do(func() { close(b.closed) })
	return b.Backend.Close()
}

// forward is the only sender on the backend's channels, so it may close them.
func (b *backend) forward() {
	out := &outputs{events: b.events, errs: b.errs, closed: b.closed}
	defer out.closeEvents()
	defer out.closeErrors()
	events, errs := b.Backend.Channels()
	for {
		select {
		case event, ok := <-events:
			if !ok {
				return
			}
			if b.notifier.passes(event) {
				send(out.events, event, b.closed)
			}
		case err, ok := <-errs:
			if !ok {
				return
			}
			send(out.errs, err, b.closed)
		case fault := <-b.faults:
			fault(out)
		}
	}
}

// outputs has nil for each channel that has been closed.
type outputs struct {
	events chan fsnotify.Event
	errs   chan error
	closed <-chan struct{}
}

func (o *outputs) closeEvents() {
	if o.events != nil {
		close(o.events)
		o.events = nil
	}
}

func (o *outputs) closeErrors() {
	if o.errs != nil {
		close(o.errs)
		o.errs = nil
	}
}

func send[T any](to chan T, value T, closed <-chan struct{}) {
	if to == nil {
		return
	}
	select {
	case to <- value:
	case <-closed:
	}
}
