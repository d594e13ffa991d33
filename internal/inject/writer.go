package inject

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/livecert/livecert/internal/target"
)

const (
	// writeTimeout outlasts the 34 seconds that the API server gives admission,
	// so that someone else's slow webhook delays a write but does not fail it.
	writeTimeout = 40 * time.Second
	// recheckInterval is how soon a write that was held back is offered again.
	recheckInterval = 50 * time.Millisecond
)

// A Writer sends writes in the background, one at a time for each object. A
// write can hang for as long as an admission webhook does, and the repair of
// that webhook must not wait for it.
//
// It keeps no queue. Its caller decides afresh whenever it is woken, and tells
// it of every object: the write that it needs, or that it needs none.
type Writer struct {
	wake    func()
	sending sync.WaitGroup

	mu       sync.Mutex
	limiters map[string]*limiter
	recheck  *time.Timer
}

// A Write is one conditional request.
type Write struct {
	// Object names what is written, and Version is the condition.
	Object, Version string
	// Routine is set for a write that recurs with no rival, such as a renewal.
	Routine bool
	// BestEffort is set for one that nothing depends on. Err does not tell of its failure.
	BestEffort bool
	Send       func(context.Context) error
}

// NewWriter returns a writer that calls wake, which must not block, when a
// write has ended or one that was held back may be due.
func NewWriter(wake func()) *Writer {
	return &Writer{wake: wake, limiters: map[string]*limiter{}}
}

// Inject sends patch to m if that would change it, and if a write is due. It
// calls accepted, unless nil, on another goroutine if the write succeeds.
func (w *Writer) Inject(ctx context.Context, client *target.Client, m target.Member, patch target.Patch, accepted func()) {
	switch object := m.Spec.String(); {
	case m.Object == nil || !patch.Alters(m.Object):
		w.Idle(object)
	case w.Due(object, m.Object.ResourceVersion):
		w.Start(ctx, Write{Object: object, Version: m.Object.ResourceVersion, Send: func(ctx context.Context) error {
			err := client.Patch(ctx, m, patch)
			if err == nil && accepted != nil {
				accepted()
			}
			return err
		}})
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
	switch l := w.limiters[object]; {
	case l == nil:
		return true
	case l.writing:
		return false
	case l.allows(version, time.Now()):
		return true
	}
	if w.recheck == nil {
		w.recheck = time.AfterFunc(recheckInterval, w.wake)
	} else {
		w.recheck.Reset(recheckInterval)
	}
	return false
}

// Start sends a write that is due.
func (w *Writer) Start(ctx context.Context, write Write) {
	w.mu.Lock()
	defer w.mu.Unlock()
	l := w.limiters[write.Object]
	if l == nil {
		// The objects of a selector come and go.
		maps.DeleteFunc(w.limiters, func(_ string, l *limiter) bool { return time.Since(l.began) > slowFightWindow })
		l = newLimiter()
		w.limiters[write.Object] = l
	}
	l.begin(write.Version, time.Now())
	w.sending.Go(func() {
		defer w.wake()
		bounded, cancel := context.WithTimeout(ctx, writeTimeout)
		defer cancel()
		err := Reportable(write.Send(bounded))
		if ctx.Err() == nil { // An orderly stop is no failure.
			w.mu.Lock()
			defer w.mu.Unlock()
			l.end(write, err, time.Now())
		}
	})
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

// Waiting says for how long a write to object has had no answer, or zero.
func (w *Writer) Waiting(object string) time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	if l := w.limiters[object]; l != nil && l.writing {
		return time.Since(l.began)
	}
	return 0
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
