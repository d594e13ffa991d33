package certwatcher

import (
	"crypto/tls"
	"sync"
	"sync/atomic"

	"github.com/livecert/livecert/internal/engine/serial"
)

// callbacks delivers new certificates to the one registered callback.
type callbacks struct {
	mu     sync.Mutex
	active *registration
}

type registration struct {
	callback func(tls.Certificate)
	// newest is the last certificate delivered or queued.
	newest *tls.Certificate
	queue  serial.Queue
	// replaced is set once another callback is registered, so that queued calls are dropped.
	replaced atomic.Bool
}

// register replaces the callback, and calls it with the current certificate. It
// holds no lock during that call, so the callback may use the watcher.
func (c *callbacks) register(callback func(tls.Certificate), current func() *tls.Certificate) {
	c.mu.Lock()
	if c.active != nil {
		c.active.replaced.Store(true)
		c.active = nil
	}
	if callback == nil {
		c.mu.Unlock()
		return
	}
	// Reading under the lock means that notify finds r for any later certificate.
	first := current()
	r := &registration{callback: callback, newest: first}
	// Later certificates wait until the first call has returned.
	r.queue.Pause()
	defer r.queue.Resume()
	c.active = r
	c.mu.Unlock()

	callback(*first)
}

// notify queues the current certificate, unless the callback got that one last.
func (c *callbacks) notify(current func() *tls.Certificate) {
	c.mu.Lock()
	defer c.mu.Unlock()
	r := c.active
	if r == nil {
		return
	}
	cert := current()
	if r.newest == cert {
		return
	}
	r.newest = cert
	r.queue.Add(func() {
		if !r.replaced.Load() {
			r.callback(*cert)
		}
	})
}
