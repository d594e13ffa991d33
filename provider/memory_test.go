package provider_test

import (
	"context"
	"fmt"
	"io/fs"
	"slices"
	"sync"

	"github.com/livecert/livecert/internal/testing/conformance"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
)

// memory is a Source as a user would write one, with faults on demand. As with
// a real source, a change made while nobody watches is not announced.
type memory struct {
	name string
	// afterLoad, if set, runs once a read has taken its content.
	afterLoad func()
	end       chan error

	mu       sync.Mutex
	content  provider.Content
	err      error
	notifier provider.Notifier
	loads    int
}

func newMemory(name string, certs ...*testcerts.Cert) *memory {
	m := &memory{name: name, end: make(chan error)}
	m.set(certs...)
	return m
}

func (m *memory) Load(context.Context) (provider.Content, error) {
	m.mu.Lock()
	content, err := m.content, m.err
	content.Pairs, content.CAs = slices.Clone(content.Pairs), slices.Clone(content.CAs)
	m.loads++
	m.mu.Unlock()
	if m.afterLoad != nil {
		m.afterLoad()
	}
	return content, err
}

func (m *memory) Watch(ctx context.Context, n provider.Notifier) error {
	m.mu.Lock()
	m.notifier = n
	m.mu.Unlock()
	n.Watching()
	select {
	case err := <-m.end:
		return err
	case <-ctx.Done():
		return nil
	}
}

func (m *memory) edit(change func(*provider.Content)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change(&m.content)
	if m.notifier != nil {
		m.notifier.Changed()
	}
}

func (m *memory) pair(slot int, cert, key []byte) provider.Pair {
	name := fmt.Sprintf("%s/%d", m.name, slot)
	return provider.Pair{Cert: provider.Blob{Name: name + ".crt", Data: cert}, Key: provider.Blob{Name: name + ".key", Data: key}}
}

// set replaces all the pairs.
func (m *memory) set(certs ...*testcerts.Cert) {
	m.edit(func(c *provider.Content) {
		c.Pairs = nil
		for slot, cert := range certs {
			c.Pairs = append(c.Pairs, m.pair(slot, cert.CertPEM(), cert.KeyPEM()))
		}
	})
}

func (m *memory) setCAs(cas ...*testcerts.Cert) *memory {
	m.edit(func(c *provider.Content) {
		c.CAs = []provider.Blob{{Name: m.name + "/ca.crt", Data: testcerts.Bundle(cas...)}}
	})
	return m
}

// fail makes every read fail with err, until it is called with nil.
func (m *memory) fail(err error) { m.edit(func(*provider.Content) { m.err = err }) }

func (m *memory) write(slot int, pair conformance.Pair) error {
	m.edit(func(c *provider.Content) {
		if slot == len(c.Pairs) {
			c.Pairs = append(c.Pairs, provider.Pair{})
		}
		c.Pairs[slot] = m.pair(slot, pair.Cert, pair.Key)
	})
	return nil
}

func (m *memory) delete(slot int) error {
	m.edit(func(c *provider.Content) {
		c.Pairs[slot] = m.pair(slot, nil, nil)
		c.Pairs[slot].Cert.Err = fmt.Errorf("%s: %w", c.Pairs[slot].Cert.Name, fs.ErrNotExist)
	})
	return nil
}

// swapNotifier with nil stops the announcements.
func (m *memory) swapNotifier(n provider.Notifier) (old provider.Notifier) {
	m.mu.Lock()
	defer m.mu.Unlock()
	old, m.notifier = m.notifier, n
	return old
}

func (m *memory) overflow(unseen func()) {
	n := m.swapNotifier(nil)
	unseen()
	m.swapNotifier(n)
	n.Failed(fmt.Errorf("%s: %w", m.name, provider.ErrOverflow))
	n.Watching()
}

func (m *memory) closeWatch(unseen func()) {
	m.swapNotifier(nil)
	unseen()
	m.end <- nil
}

func (m *memory) loadCount() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.loads
}
