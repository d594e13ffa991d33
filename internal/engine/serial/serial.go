// Package serial runs a user's callbacks in order without making the caller wait.
package serial

import "sync"

// maxPending bounds the memory that a stuck callback can pin.
const maxPending = 1024

// A Queue runs functions one at a time, in order. It has a goroutine only
// while there is work. The zero value is ready to use.
type Queue struct {
	mu      sync.Mutex
	pending []func()
	running bool
}

// Add queues f. If too many are waiting, the oldest is dropped, so the newest
// always runs.
func (q *Queue) Add(f func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.pending) == maxPending {
		q.pop()
	}
	q.pending = append(q.pending, f)
	if !q.running {
		q.running = true
		go q.drain()
	}
}

// Pause makes functions wait until Resume. The queue must be idle.
func (q *Queue) Pause() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.running = true
}

// Resume ends a Pause.
func (q *Queue) Resume() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.running = len(q.pending) > 0
	if q.running {
		go q.drain()
	}
}

func (q *Queue) drain() {
	for f := q.next(); f != nil; f = q.next() {
		f()
	}
}

func (q *Queue) next() func() {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.pending) == 0 {
		q.running = false
		return nil
	}
	return q.pop()
}

func (q *Queue) pop() func() {
	f := q.pending[0]
	q.pending[0] = nil
	q.pending = q.pending[1:]
	return f
}
