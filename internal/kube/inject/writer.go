// Package inject sends the writes of the rotator and of cabundle.Guard. Its callers
// decide what to write, and a [Writer] decides when. None of it needs a leader,
// because every write is conditional.
package inject

import (
	"context"
	"sync"
	"time"

	"github.com/livecert/livecert/internal/backoff"
	"github.com/livecert/livecert/internal/engine/serving"
	"github.com/livecert/livecert/internal/kube/target"
)

// A Writer sends writes in the background: one at a time for each object, and a
// few at a time for each resource. A write can hang for as long as an admission
// webhook does, and the repair of that webhook must not wait for it.
//
// A Writer never repeats a write by itself, since the write may no longer be right.
// When a retry is due it has its caller plan again: see [Writer.Run].
type Writer struct {
	access  *access
	woken   chan struct{}
	sending sync.WaitGroup

	mu      sync.Mutex
	objects map[string]*object
	queues  map[string]*queue
	retries map[retryKey]*sharedRetry
	// syncs counts the calls of Sync.
	syncs int
	// nextDue is when the last Sync needs another, or zero if it needs none.
	nextDue time.Time
}

// NewWriter returns a writer that will ask review whether it has the permissions in
// needs. It does nothing until Run.
func NewWriter(review Reviewer, needs []target.Permission) *Writer {
	w := &Writer{
		woken:   make(chan struct{}, 1),
		objects: map[string]*object{},
		queues:  map[string]*queue{},
		retries: map[retryKey]*sharedRetry{},
	}
	w.access = newAccess(review, needs, w.Wake)
	return w
}

// Run calls plan until ctx ends, and then waits for the writes under way. plan works
// out what must be written, and gives that to [Writer.Sync]. It is called again after
// the time that it returns, after [Writer.Wake], when a write has ended, and when one
// that was held back is due. In between, nothing runs.
func (w *Writer) Run(ctx context.Context, plan func(context.Context) (requeueAfter time.Duration)) {
	var reviewing sync.WaitGroup
	reviewing.Go(func() { w.access.run(ctx) })
	defer reviewing.Wait()
	defer w.sending.Wait()

	for ctx.Err() == nil {
		began := time.Now()
		requeueAfter := plan(ctx)
		wakeAt := earliest(time.Now().Add(requeueAfter), w.takeNextDue())
		w.restWhileQueued(ctx, time.Since(began))
		w.sleepUntil(ctx, wakeAt)
	}
}

// Wake has Run call plan again. It does not block.
func (w *Writer) Wake() { serving.Signal(w.woken) }

func (w *Writer) sleepUntil(ctx context.Context, wakeAt time.Time) {
	// Timers that are due at once crash the race detector in a synctest bubble.
	if wait := time.Until(wakeAt); wait > 0 {
		select {
		case <-time.After(wait):
		case <-w.woken:
		case <-ctx.Done():
		}
	}
}

func (w *Writer) takeNextDue() time.Time {
	w.mu.Lock()
	defer w.mu.Unlock()
	due := w.nextDue
	w.nextDue = time.Time{}
	return due
}

// earliest takes the zero time for "never".
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || (!b.IsZero() && b.Before(a)) {
		return b
	}
	return a
}

// restWhileQueued pauses after work that took that long, unless the queues are empty.
// Queued writes go out without us, so the time is better left to them, and the next
// plan then takes many events together.
func (w *Writer) restWhileQueued(ctx context.Context, took time.Duration) {
	if w.HasBacklog() {
		backoff.Sleep(ctx, min(restFactor*took, maxRest))
	}
}

// HasBacklog says whether any queue has more writes than senders.
func (w *Writer) HasBacklog() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, q := range w.queues {
		if len(q.waiting) > q.senders {
			return true
		}
	}
	return false
}

// Sync takes all the writes that are needed now, at most one for each object, and
// starts those that are due. A write replaces any that is still queued for its object.
// An object with no write needs none, which ends the report of its last failure.
func (w *Writer) Sync(ctx context.Context, writes []Write) {
	for _, write := range w.update(writes) {
		isPrepared := write.Prepare == nil || write.Prepare(&write)
		if isPrepared {
			w.start(ctx, write)
		} else {
			w.withdraw(write.Object)
		}
	}
}

// update records which objects need a write, and returns the writes that are due.
func (w *Writer) update(writes []Write) (due []Write) {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := time.Now()
	w.syncs++
	for _, write := range writes {
		if w.objects[write.Object] == nil {
			w.objects[write.Object] = newObject()
		}
		w.objects[write.Object].neededIn = w.syncs
	}
	for name, o := range w.objects {
		if o.neededIn != w.syncs && !o.writing {
			w.markIdle(name, o, now)
		}
	}
	for _, retry := range w.retries {
		w.syncAgainAt(retry.chooseTrial(now))
	}

	for _, write := range writes {
		o := w.objects[write.Object]
		if o.writing || o.awaitsSharedRetry() {
			continue
		}
		if o.fight.isThrottled(now) {
			w.reportFight(o, now)
		}
		if wait := o.wait(write.Version, now); wait > 0 {
			w.syncAgainAt(now.Add(wait))
		} else {
			due = append(due, write)
		}
	}
	for _, o := range w.objects {
		if o.fight.reportUntil.After(now) {
			w.syncAgainAt(o.fight.reportUntil) // No event marks the end of a fight.
		}
	}
	return due
}

func (w *Writer) syncAgainAt(at time.Time) { w.nextDue = earliest(w.nextDue, at) }

// markIdle notes that o needs no write, whatever became of the last one.
func (w *Writer) markIdle(name string, o *object, now time.Time) {
	if o.hasFailed() {
		w.Wake() // The caller has reported the failure, and must now withdraw that.
	}
	w.leaveSharedRetry(o)
	o.reset()
	if now.Sub(o.began) > slowFightWindow {
		delete(w.objects, name) // The objects of a selector come and go.
	}
}

func (w *Writer) reportFight(o *object, now time.Time) {
	if !o.fight.reportUntil.After(now) {
		w.Wake()
	}
	o.fight.extendReport(now.Add(minFightReport))
}

// start sends or queues a write that is due.
func (w *Writer) start(ctx context.Context, write Write) {
	w.mu.Lock()
	defer w.mu.Unlock()
	o := w.objects[write.Object]
	// Since update, a sender may have taken the write that this one would replace.
	if o.writing || o.awaitsSharedRetry() || o.wait(write.Version, time.Now()) > 0 {
		return
	}
	if write.Queue != "" {
		w.enqueue(ctx, o, write)
		return
	}
	o.begin(write, time.Now())
	w.sending.Go(func() { w.send(ctx, o, write) })
}

func (w *Writer) withdraw(object string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.objects[object].dequeue()
}

// Err says why the writes to object fail, or do not last.
func (w *Writer) Err(object string) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if o := w.objects[object]; o != nil {
		return o.err(time.Now())
	}
	return nil
}

// Waiting says for how long a write to object has had no answer, or its queue has
// stood still. ok is false if no write is under way or queued.
func (w *Writer) Waiting(object string) (_ time.Duration, ok bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	o := w.objects[object]
	switch {
	case o != nil && o.writing:
		return time.Since(o.began), true
	case o != nil && o.queue != nil:
		return time.Since(o.queue.movedAt), true
	default:
		return 0, false
	}
}

// Progress notes a step of a rotation, whose writes are no sign of a fight.
func (w *Writer) Progress() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, o := range w.objects {
		o.fight = newFight()
	}
}

// Denials returns the permissions that are known to be missing.
func (w *Writer) Denials() []Denial { return w.access.denials() }
