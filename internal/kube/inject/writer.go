package inject

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/livecert/livecert/internal/kube/target"
)

const (
	// writeTimeout outlasts the 34 seconds that the API server gives admission,
	// so that someone else's slow webhook delays a write but does not fail it.
	writeTimeout = 40 * time.Second
	// recheckInterval is the soonest that a write that was held back is offered again.
	recheckInterval = 50 * time.Millisecond
)

// A Writer sends writes in the background: one at a time for each object, and a
// few at a time for each resource. A write can hang for as long as an admission
// webhook does, and the repair of that webhook must not wait for it.
//
// Its caller decides afresh whenever it is woken, and tells it of every object:
// the write that it needs, or that it needs none. Either replaces a write that is
// still queued.
type Writer struct {
	wake    func()
	sending sync.WaitGroup

	mu       sync.Mutex
	limiters map[string]*limiter
	queues   map[queueKey]*queue
	// recheck wakes the caller at recheckAt.
	recheck   *time.Timer
	recheckAt time.Time
	sweptAt   time.Time
}

// A Write is one conditional request.
type Write struct {
	// Object names what is written, and Version is the condition.
	Object, Version string
	// Queue names the writes that it takes turns with. Empty means that it goes at once.
	Queue string
	// Routine is set for a write that recurs with no rival, such as a renewal.
	Routine bool
	// BestEffort is set for one that nothing depends on. Err does not tell of its failure.
	BestEffort bool
	// Rivals are the field managers whose fields it overwrites, and LastWriter
	// is the one that made Version. They are for the report of a fight.
	Rivals     []string
	LastWriter string
	// Outdated, if set, says that Version is known to be gone. The caller must be
	// woken by that news.
	Outdated func() bool
	Send     func(context.Context) error
}

// PatchWrite returns the write that sends patch to m, which has an Object. It
// calls accepted, unless nil, on another goroutine if the write succeeds.
func PatchWrite(client *target.Client, m target.Member, patch target.Patch, accepted func()) Write {
	queue := m.Spec.Resource().GroupResource().String()
	if m.Spec.Optional() {
		queue += " (optional)" // They must hold nothing up.
	}
	return Write{
		Object: m.Spec.String(), Version: m.Object.ResourceVersion, Queue: queue,
		Rivals: patch.Rivals(), LastWriter: m.Object.LastWriter, Outdated: m.Object.Outdated,
		Send: func(ctx context.Context) error {
			err := client.Patch(ctx, m, patch)
			if err == nil && accepted != nil {
				accepted()
			}
			return err
		},
	}
}

// NewWriter returns a writer that calls wake, which must not block, when a
// write has ended or one that was held back may be due.
func NewWriter(wake func()) *Writer {
	return &Writer{wake: wake, limiters: map[string]*limiter{}, queues: map[queueKey]*queue{}}
}

// Inject offers the [PatchWrite] if it would change m.
func (w *Writer) Inject(ctx context.Context, client *target.Client, m target.Member, patch target.Patch, accepted func()) {
	if m.Object == nil || !patch.Alters(m.Object) {
		w.Idle(m.Spec.String())
	} else {
		w.Offer(ctx, PatchWrite(client, m, patch, accepted))
	}
}

// Offer starts write if it is due.
func (w *Writer) Offer(ctx context.Context, write Write) {
	if w.Due(write.Object, write.Version) {
		w.Start(ctx, write)
	}
}

// Idle notes that object needs no write, which ends the report of a failed one.
func (w *Writer) Idle(object string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if l := w.limiters[object]; l != nil && !l.writing {
		l.idle()
	}
}

// Due says whether a write that object needs may start now.
func (w *Writer) Due(object, version string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	l := w.limiters[object]
	if l == nil || l.writing {
		return l == nil
	}
	now := time.Now()
	wait := l.wait(version, now)
	if at := now.Add(wait); wait > 0 && (at.Before(w.recheckAt) || !w.recheckAt.After(now)) {
		if w.recheck != nil {
			w.recheck.Stop()
		}
		w.recheck, w.recheckAt = time.AfterFunc(wait, w.wake), at
	}
	return wait == 0
}

// Start sends or queues a write that is due.
func (w *Writer) Start(ctx context.Context, write Write) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if time.Since(w.sweptAt) > time.Minute {
		// The objects of a selector come and go.
		maps.DeleteFunc(w.limiters, func(_ string, l *limiter) bool { return l.queue == nil && time.Since(l.began) > slowFightWindow })
		w.sweptAt = time.Now()
	}
	l := w.limiters[write.Object]
	if l == nil {
		l = newLimiter()
		w.limiters[write.Object] = l
	}
	// Since Due, a sender may have taken the write that this one would replace.
	if l.writing || l.wait(write.Version, time.Now()) > 0 {
		return
	}
	if write.Queue == "" {
		l.begin(write, time.Now())
		w.sending.Go(func() { w.send(ctx, l, write) })
		return
	}
	l.next = write
	w.enqueue(ctx, queueKey{write.Queue, l.failure != nil}, l)
}

// Err says why the writes to object fail, or do not last.
func (w *Writer) Err(object string) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if l := w.limiters[object]; l != nil {
		return l.err(time.Now())
	}
	return nil
}

// Waiting says for how long a write to object has had no answer, or its queue
// has stood still. It is zero if there is no such write.
func (w *Writer) Waiting(object string) time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch l := w.limiters[object]; {
	case l != nil && l.writing:
		return time.Since(l.began)
	case l != nil && l.queue != nil:
		return time.Since(l.queue.movedAt)
	default:
		return 0
	}
}

// Progress notes a step of a rotation, whose writes are no sign of a fight.
func (w *Writer) Progress() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, l := range w.limiters {
		l.forgetFight()
	}
}

// Wait returns once the writes under way have ended. Cancel their context first.
func (w *Writer) Wait() {
	w.sending.Wait()
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.recheck != nil {
		w.recheck.Stop()
	}
}
