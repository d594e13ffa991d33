package inject

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/livecert/livecert/internal/backoff"
	"github.com/livecert/livecert/internal/kube/target"
)

const (
	// maxSenders is how many writes of one queue may be in flight.
	maxSenders = 4
	// stagger is how much later than the last each further sender starts. By then
	// the caller has queued the rest, and there is a choice.
	stagger = 20 * time.Millisecond
	// A sender that has lost a race, and a caller that has made a pass while writes
	// are queued, rest for restFactor times as long as that took.
	restFactor = 4
	maxRest    = time.Second
)

// A queue has writes that are due. They leave it in random order, so replicas
// spread out over the objects, and each drops what the others have done.
type queue struct {
	// waiting may have limiters whose write has been withdrawn.
	waiting []*limiter
	senders int
	// movedAt is when a write last began.
	movedAt time.Time
}

// A queueKey keeps writes that fail, and may hang, from holding up the others.
type queueKey struct {
	name    string
	failing bool
}

// enqueue is called with w.mu held.
func (w *Writer) enqueue(ctx context.Context, key queueKey, l *limiter) {
	q := w.queues[key]
	if q == nil {
		q = &queue{movedAt: time.Now()}
		w.queues[key] = q
	}
	if l.queue == q {
		return
	}
	l.queue, q.waiting = q, append(q.waiting, l)
	if q.senders < maxSenders {
		delay := time.Duration(q.senders) * stagger
		q.senders++
		w.sending.Go(func() {
			backoff.Sleep(ctx, delay)
			for {
				l, write := w.take(ctx, key)
				if l == nil {
					return
				}
				w.send(ctx, l, write)
			}
		})
	}
}

// take returns the next write to send, or nil once the sender is done.
func (w *Writer) take(ctx context.Context, key queueKey) (*limiter, Write) {
	w.mu.Lock()
	defer w.mu.Unlock()
	q := w.queues[key]
	for len(q.waiting) > 0 {
		i, last := rand.IntN(len(q.waiting)), len(q.waiting)-1
		l := q.waiting[i]
		q.waiting[i], q.waiting = q.waiting[last], q.waiting[:last]
		if l.queue != q {
			continue
		}
		write := l.next
		l.withdraw()
		if ctx.Err() == nil && (write.Outdated == nil || !write.Outdated()) {
			q.movedAt = time.Now()
			l.begin(write, q.movedAt)
			return l, write
		}
	}
	if q.senders--; q.senders == 0 {
		delete(w.queues, key)
	}
	return nil, Write{}
}

func (w *Writer) send(ctx context.Context, l *limiter, write Write) {
	began := time.Now()
	bounded, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	err := Reportable(write.Send(bounded))
	if ctx.Err() != nil {
		return // An orderly stop is no failure.
	}
	w.mu.Lock()
	l.end(write, err, time.Now())
	w.mu.Unlock()
	w.wake()
	if errors.Is(err, target.ErrChanged) {
		// The replicas are in each other's way, or the watch is behind.
		w.Rest(ctx, time.Since(began))
	}
}

// Rest returns at once unless writes are queued. They go out without the caller,
// so one whose pass took that long can leave the time to them, and have the next
// pass take many events together.
func (w *Writer) Rest(ctx context.Context, took time.Duration) {
	w.mu.Lock()
	var queued int
	for _, q := range w.queues {
		queued += max(0, len(q.waiting)-q.senders)
	}
	w.mu.Unlock()
	if queued > 0 {
		backoff.Sleep(ctx, min(restFactor*took, maxRest))
	}
}
