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
	newest   *tls.Certificate
	queue    serial.Queue
	replaced atomic.Bool
}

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
	// Reading under the lock means that any later certificate is offered to r.
	first := current()
	r := &registration{callback: callback, newest: first}
	r.queue.Pause()
	defer r.queue.Resume()
	c.active = r
	c.mu.Unlock()

	callback(*first)
}

// offer queues the current certificate, unless the callback got that one last.
func (c *callbacks) offer(current func() *tls.Certificate) {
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
