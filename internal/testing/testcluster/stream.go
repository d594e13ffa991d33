package testcluster

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// maxQueued is how many events a stream reads ahead of a lagging client.
const maxQueued = 1024

// Lag delivers each watch event d after the server sent it. Reads stay live.
func (p *Proxy) Lag(d time.Duration) { p.LagOnly("", d) }

// LagOnly is Lag for the watches of one resource.
func (p *Proxy) LagOnly(resource string, d time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lag = d
	p.lagging = resource
}

// HoldEvents keeps all watch events back until ReleaseEvents.
func (p *Proxy) HoldEvents() {
	p.mu.Lock()
	defer p.mu.Unlock()
	select {
	case <-p.released:
		p.released = make(chan struct{})
	default:
	}
}

// ReleaseEvents delivers the events that were held, in order.
func (p *Proxy) ReleaseEvents() {
	p.mu.Lock()
	defer p.mu.Unlock()
	select {
	case <-p.released:
	default:
		close(p.released)
	}
}

// Watches counts the watches that are open.
func (p *Proxy) Watches() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.streams)
}

// EndWatches ends the open watches in order, as the server does when their time
// is up. Events that were lagging or held are lost.
func (p *Proxy) EndWatches() { p.endWatches(nil) }

// FailWatches ends the open watches with an error event, which is how the
// server reports an expired resource version.
func (p *Proxy) FailWatches(status metav1.Status) error {
	event, err := json.Marshal(struct {
		Type   watch.EventType `json:"type"`
		Object metav1.Status   `json:"object"`
	}{watch.Error, withKind(status)})
	if err == nil {
		p.endWatches(append(event, '\n'))
	}
	return err
}

func (p *Proxy) endWatches(finalEvent []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for s := range p.streams {
		s.finalEvent = finalEvent
		close(s.ended)
		delete(p.streams, s)
	}
}

// A stream is the body of a watch, passed on one event at a time.
type stream struct {
	proxy    *Proxy
	resource string
	upstream io.Closer
	gone     <-chan struct{}
	events   chan event
	// unread is the rest of the event being delivered, and err what follows it.
	unread []byte
	err    error
	// finalEvent is set before ended is closed.
	ended      chan struct{}
	finalEvent []byte
}

type event struct {
	line    []byte
	err     error
	arrived time.Time
}

func (p *Proxy) newStream(ctx context.Context, resource string, upstream io.ReadCloser) *stream {
	s := &stream{proxy: p, resource: resource, upstream: upstream, gone: ctx.Done(), events: make(chan event, maxQueued), ended: make(chan struct{})}
	go func() {
		for lines := bufio.NewReader(upstream); ; {
			line, err := lines.ReadBytes('\n')
			select {
			case s.events <- event{line, err, time.Now()}:
			case <-s.gone:
				return
			}
			if err != nil {
				return
			}
		}
	}()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.streams[s] = struct{}{}
	return s
}

func (s *stream) Read(p []byte) (int, error) {
	if len(s.unread) == 0 && s.err == nil {
		s.unread, s.err = s.next()
	}
	if len(s.unread) == 0 {
		return 0, s.err
	}
	n := copy(p, s.unread)
	s.unread = s.unread[n:]
	return n, nil
}

// next returns the next event once it is due and not held, or how the stream has ended.
func (s *stream) next() ([]byte, error) {
	e, ok := receive(s, s.events)
	if ok && s.awaitDelivery(e) {
		return e.line, e.err
	}
	select {
	case <-s.ended:
		return s.finalEvent, io.EOF
	default:
		return nil, context.Canceled
	}
}

// awaitDelivery returns false if the stream is over before e may be delivered.
func (s *stream) awaitDelivery(e event) bool {
	s.proxy.mu.Lock()
	released := s.proxy.released
	due := e.arrived
	if s.proxy.lagging == "" || s.proxy.lagging == s.resource {
		due = due.Add(s.proxy.lag)
	}
	s.proxy.mu.Unlock()
	if _, ok := receive(s, time.After(time.Until(due))); !ok {
		return false
	}
	_, ok := receive(s, released)
	return ok
}

// receive returns false if the stream is over first.
func receive[T any](s *stream, from <-chan T) (value T, ok bool) {
	select {
	case value = <-from:
		select {
		case <-s.ended:
		default:
			return value, true
		}
	case <-s.ended:
	case <-s.gone:
	}
	return value, false
}

func (s *stream) Close() error {
	s.proxy.mu.Lock()
	delete(s.proxy.streams, s)
	s.proxy.mu.Unlock()
	return s.upstream.Close()
}
