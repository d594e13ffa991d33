package fswatch

import "sync"

// A batch is everything that has happened since Run last looked.
type batch struct {
	// events has the combined effect of the events for each entry.
	events map[*entry]effect
	// resolveParts are parts whose paths may lead elsewhere, although no event says so.
	resolveParts []int
	// resolveAll says the same of every part.
	resolveAll bool
	// overflow is set if the kernel has dropped events, and broken if the backend
	// has failed. Either calls for a new backend.
	overflow, broken error
}

func (b *batch) addEvent(e *entry, what effect) {
	if b.events == nil {
		b.events = map[*entry]effect{}
	}
	b.events[e] |= what
}

// A queue merges all that it is given into one batch. Adding therefore never
// waits, and a burst of events takes no more memory than one.
type queue struct {
	mu      sync.Mutex
	pending batch
	// ready is signalled after each addition.
	ready chan struct{}
}

func newQueue() *queue { return &queue{ready: make(chan struct{}, 1)} }

// add lets edit change the pending batch, and wakes Run.
func (q *queue) add(edit func(*batch)) {
	q.mu.Lock()
	edit(&q.pending)
	q.mu.Unlock()
	select {
	case q.ready <- struct{}{}:
	default:
	}
}

// take returns the pending batch, and begins a new one.
func (q *queue) take() batch {
	q.mu.Lock()
	defer q.mu.Unlock()
	taken := q.pending
	q.pending = batch{}
	return taken
}
