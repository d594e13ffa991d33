package provider

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/utils/clock"
)

// A composite runs other providers and serves a combination of their
// snapshots. A handshake never calls a child, so a hung one delays nobody.
type composite struct {
	publisher
	children []*child
	combine  combineFunc
}

// A combineFunc sets the certificates and CAs of next, and returns when it must
// run again though no child has changed, or zero. Calls do not overlap.
type combineFunc func(next *Snapshot, children []*Snapshot) (reviewAt time.Time)

type child struct {
	provider CertificateProvider
	// label introduces the child's errors; it may be empty.
	label string
	// following keeps the child's snapshots in order.
	following sync.Mutex
	// The publisher's lock guards the rest.
	latest   *Snapshot
	startErr error
}

func newComposite(children []*child, combine combineFunc) *composite {
	c := &composite{children: children, combine: combine}
	for _, ch := range children {
		ch.latest = adopt(ch.provider.Snapshot(), nil)
		if inner := ch.latest.publisher; inner != nil {
			inner.nested.Store(true)
		}
	}
	c.report.muted = true
	c.init(c)
	return c
}

// Start runs the children until ctx ends.
func (c *composite) Start(ctx context.Context) error {
	return c.run(ctx, func(running *sync.WaitGroup) {
		for _, ch := range c.children {
			c.update(func() { ch.startErr = nil })
			running.Go(func() {
				if err := ch.provider.Start(ctx); err != nil && ctx.Err() == nil {
					c.update(func() { ch.startErr = err })
				}
			})
			running.Go(func() { c.follow(ctx, ch) })
		}
	})
}

func (c *composite) follow(ctx context.Context, ch *child) {
	for {
		raw := c.catchUp(ch)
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

// catchUp takes the child's snapshot, and returns it as the child gave it.
func (c *composite) catchUp(ch *child) *Snapshot {
	ch.following.Lock()
	defer ch.following.Unlock()
	raw := ch.provider.Snapshot()
	if s := adopt(raw, ch.latest); s != ch.latest {
		c.update(func() { ch.latest = s })
	}
	return raw
}

func (c *composite) checkStarted() bool {
	if c.started.Load() {
		return true
	}
	for _, ch := range c.children {
		if s := ch.provider.Snapshot(); s != nil && s.publisher != nil && s.publisher.owner.checkStarted() {
			c.update(func() { ch.startErr = errOnlyChildStarted })
		} else {
			c.catchUp(ch) // The child has reported it.
		}
	}
	c.update(func() { c.report.muted = false })
	return false
}

func (c *composite) build(r *review) (Snapshot, news) {
	next, own := c.gather()
	r.now = next.clock.Now()
	snapshots := make([]*Snapshot, len(c.children))
	var logged []string
	reviewed := map[*tls.Certificate]bool{}
	for i, ch := range c.children {
		if snapshots[i] = ch.latest; ch.latest.publisher != nil {
			logged = append(logged, ch.latest.Warnings...)
			for _, cert := range ch.latest.Certificates {
				reviewed[cert.TLS] = true
			}
		}
	}
	if reviewAt := c.combine(&next, snapshots); !reviewAt.IsZero() {
		r.next = reviewAt
	}
	// Nobody else minds the dates of a static, foreign or replaced certificate.
	for i := range next.Certificates {
		if cert := &next.Certificates[i]; !reviewed[cert.TLS] {
			r.certificate(cert, false)
		}
	}
	for _, warning := range r.list() {
		if !slices.Contains(next.Warnings, warning) {
			next.Warnings = append(next.Warnings, warning)
		}
	}
	own.warnings = slices.DeleteFunc(slices.Clone(next.Warnings), func(warning string) bool { return slices.Contains(logged, warning) })
	if len(next.Certificates) > 0 {
		c.report.inherited = next.Certificates[0].log
	}
	if previous := c.Snapshot(); previous != nil {
		if next.ChangedAt = previous.ChangedAt; changeBetween(previous, &next) == changedContent {
			next.ChangedAt = r.now
		}
	}
	return next, own
}

// gather adds up the children's reports. own has the errors that they do not log.
func (c *composite) gather() (next Snapshot, own news) {
	var loadErrs, watchErrs, lastWatchErrs []error
	for _, ch := range c.children {
		s := ch.latest
		loadErrs = append(loadErrs, ch.labelled(s.LoadErr))
		watchErrs = append(watchErrs, ch.labelled(s.WatchErr), ch.labelled(ch.startErr))
		lastWatchErrs = append(lastWatchErrs, ch.labelled(cmp.Or(s.LastWatchErr, ch.startErr)))
		next.Counts.add(s.Counts)
		if ch.startErr != nil {
			next.Counts.addWatchError(ch.startErr)
			own.watchErr = joinErrors(own.watchErr, ch.labelled(ch.startErr))
		}
		if s.publisher == nil {
			own.loadErr, own.watchErr = joinErrors(own.loadErr, ch.labelled(s.LoadErr)), joinErrors(own.watchErr, ch.labelled(s.WatchErr))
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
	return next, own
}

func (ch *child) labelled(err error) error {
	if err == nil || ch.label == "" {
		return err
	}
	return fmt.Errorf("%s: %w", ch.label, err)
}
