package provider

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/utils/clock"

	"github.com/livecert/livecert/internal/logging"
)

// A composite runs other providers and serves a combination of their
// snapshots. A handshake never calls a child, so a hung one delays nobody.
type composite struct {
	serving
	children []*child
	combine  combineFunc
	started  atomic.Bool

	// mu guards publishing, reviewAt, and the children's latest and startErr.
	mu       sync.Mutex
	reviewAt time.Time
}

// A combineFunc sets the certificates and CAs of next, and returns when it must
// run again though no child has changed, or zero. Calls do not overlap.
type combineFunc func(next *Snapshot, children []*Snapshot) (reviewAt time.Time)

type child struct {
	provider CertificateProvider
	// label introduces the child's errors; it may be empty.
	label    string
	latest   *Snapshot
	startErr error
}

func newComposite(children []*child, combine combineFunc) *composite {
	c := &composite{children: children, combine: combine}
	for _, ch := range children {
		ch.latest = adopt(ch.provider.Snapshot(), nil)
	}
	c.rebuild()
	return c
}

// Start runs the children until ctx ends.
func (c *composite) Start(ctx context.Context) error {
	if !c.started.CompareAndSwap(false, true) {
		return errStartedTwice
	}
	var running sync.WaitGroup
	for _, ch := range c.children {
		running.Go(func() { c.run(ctx, ch) })
		running.Go(func() { c.follow(ctx, ch) })
	}
	for ctx.Err() == nil {
		c.awaitReview(ctx)
	}
	awaitStop(&running)
	return nil
}

// awaitReview rebuilds the snapshot if it is still current when its review is due.
func (c *composite) awaitReview(ctx context.Context) {
	c.mu.Lock()
	s, reviewAt := c.Snapshot(), c.reviewAt
	c.mu.Unlock()

	var due <-chan time.Time
	if !reviewAt.IsZero() {
		wait := reviewAt.Sub(s.clock.Now())
		if wait <= 0 {
			c.edit(func() {})
			return
		}
		// Timers stop while a machine is suspended, and certificates age on.
		timer := s.clock.NewTimer(min(wait, time.Minute))
		defer timer.Stop()
		due = timer.C()
	}
	select {
	case <-due:
	case <-s.Changed():
	case <-ctx.Done():
	}
}

func (c *composite) run(ctx context.Context, ch *child) {
	if err := ch.provider.Start(ctx); err != nil && ctx.Err() == nil {
		c.edit(func() { ch.startErr = err })
		logging.Default(logr.FromContextOrDiscard(ctx)).Error(ch.labelled(err), "Could not start a certificate provider")
	}
}

func (c *composite) follow(ctx context.Context, ch *child) {
	for {
		// Only this goroutine writes latest.
		raw := ch.provider.Snapshot()
		if s := adopt(raw, ch.latest); s != ch.latest {
			c.edit(func() { ch.latest = s })
		}
		var changed <-chan struct{}
		var poll <-chan time.Time
		if raw.published() {
			changed = raw.Changed()
		} else {
			poll = time.After(foreignInterval)
		}
		select {
		case <-changed:
		case <-poll:
		case <-ctx.Done():
			return
		}
	}
}

func (c *composite) edit(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	c.rebuild()
}

func (c *composite) rebuild() {
	var next Snapshot
	var loadErrs, watchErrs, lastWatchErrs []error
	snapshots := make([]*Snapshot, len(c.children))
	for i, ch := range c.children {
		s := ch.latest
		snapshots[i] = s
		loadErrs = append(loadErrs, ch.labelled(s.LoadErr))
		watchErrs = append(watchErrs, ch.labelled(s.WatchErr), ch.labelled(ch.startErr))
		lastWatchErrs = append(lastWatchErrs, ch.labelled(cmp.Or(s.LastWatchErr, ch.startErr)))
		next.Counts.add(s.Counts)
		if ch.startErr != nil {
			next.Counts.addWatchError(ch.startErr)
		}
		next.Warnings = append(next.Warnings, s.Warnings...)
		next.Rotations = append(next.Rotations, s.Rotations...)
		next.Verdicts = append(next.Verdicts, s.Verdicts...)
		if s.ChangedAt.After(next.ChangedAt) {
			next.ChangedAt = s.ChangedAt
		}
		// A clock that someone chose wins over the default.
		if next.clock == nil && s.clock != (clock.RealClock{}) {
			next.clock = s.clock
		}
	}
	if next.clock == nil {
		next.clock = clock.RealClock{}
	}
	next.LoadErr, next.WatchErr, next.LastWatchErr = joinErrors(loadErrs...), joinErrors(watchErrs...), joinErrors(lastWatchErrs...)
	c.reviewAt = c.combine(&next, snapshots)
	switch previous := c.Snapshot(); {
	case previous == nil:
	case sameContent(previous, &next):
		next.ChangedAt = previous.ChangedAt
	default:
		next.ChangedAt = next.clock.Now()
	}
	c.publish(next)
}

func (ch *child) labelled(err error) error {
	if err == nil || ch.label == "" {
		return err
	}
	return fmt.Errorf("%s: %w", ch.label, err)
}
