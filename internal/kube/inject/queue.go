package inject

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/livecert/livecert/internal/backoff"
	"github.com/livecert/livecert/internal/kube/kubeclient"
)

const (
	// writeTimeout outlasts the 34 seconds that the API server gives admission,
	// so that someone else's slow webhook delays a write but does not fail it.
	writeTimeout = 40 * time.Second
	// maxSenders is how many writes of one queue may be in flight.
	maxSenders = 4
	// stagger is how much later than the last each further sender starts. By then
	// the caller has queued the rest, and the sender has a choice.
	stagger = 20 * time.Millisecond
	// While writes are queued, a plan, and a write that has lost a race, are followed
	// by a rest of restFactor times as long as they took.
	restFactor = 4
	maxRest    = time.Second
)

// A queue has the writes to one resource that are due. They leave it in random order,
// so replicas spread out over the objects, and each drops what the others have done.
type queue struct {
	name string
	// waiting may have objects whose write has been withdrawn.
	waiting []*object
	senders int
	// movedAt is when a write last began.
	movedAt time.Time
}

// pop removes an object at random.
func (q *queue) pop() *object {
	i := rand.IntN(len(q.waiting))
	last := len(q.waiting) - 1
	o := q.waiting[i]
	q.waiting[i] = q.waiting[last]
	q.waiting = q.waiting[:last]
	return o
}

// enqueue is called with w.mu held.
func (w *Writer) enqueue(ctx context.Context, o *object, write Write) {
	q := w.queues[write.Queue]
	if q == nil {
		q = &queue{name: write.Queue, movedAt: time.Now()}
		w.queues[q.name] = q
	}
	o.queued = write
	if o.queue == q {
		return
	}
	o.queue = q
	q.waiting = append(q.waiting, o)
	if q.senders < maxSenders {
		delay := time.Duration(q.senders) * stagger
		q.senders++
		w.sending.Go(func() {
			backoff.Sleep(ctx, delay)
			w.drain(ctx, q)
		})
	}
}

// drain is one sender. It returns when q is empty.
func (w *Writer) drain(ctx context.Context, q *queue) {
	for {
		o, write := w.takeNext(ctx, q)
		if o == nil {
			return
		}
		w.send(ctx, o, write)
	}
}

// takeNext begins the next write of q that is still worth sending. If there is none
// it returns nil, and counts the sender as gone.
func (w *Writer) takeNext(ctx context.Context, q *queue) (*object, Write) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for len(q.waiting) > 0 {
		o := q.pop()
		if o.queue != q {
			continue
		}
		write := o.queued
		o.dequeue()
		isOutdated := write.Outdated != nil && write.Outdated()
		if isOutdated || ctx.Err() != nil {
			continue
		}
		if w.presumeDenied(o, write) {
			w.Wake()
			continue
		}
		q.movedAt = time.Now()
		o.begin(write, q.movedAt)
		return o, write
	}
	q.senders--
	if q.senders == 0 {
		delete(w.queues, q.name)
	}
	return nil, Write{}
}

// send makes the request of a write that has begun, and wakes the caller.
func (w *Writer) send(ctx context.Context, o *object, write Write) {
	began := time.Now()
	bounded, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	err := Reportable(write.Send(bounded))
	if ctx.Err() != nil {
		return // An orderly stop is no failure.
	}
	w.recordAnswer(o, write, err)
	w.Wake()
	if errors.Is(err, kubeclient.ErrChanged) {
		// The replicas are in each other's way, or the watch is behind.
		w.restWhileQueued(ctx, time.Since(began))
	}
}

func (w *Writer) recordAnswer(o *object, write Write, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := time.Now()
	switch o.end(write, err, now) {
	case accepted:
		w.recordSuccess(o, write)
	case failed:
		w.recordFailure(o, write, err, now)
	case raced:
		// The object keeps any turn that it has, and tries again on the newer version.
	}
}
