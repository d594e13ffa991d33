package provider

import (
	"cmp"
	"context"
	"crypto/x509"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/go-logr/logr"
	"k8s.io/utils/clock"

	"github.com/livecert/livecert/internal/logging"
)

// A composite runs other providers and serves a combination of their
// snapshots. A handshake never calls a child, so a hung one delays nobody.
type composite struct {
	serving
	children []*child
	// combine sets the certificates and CAs of next. Calls do not overlap.
	combine func(next *Snapshot, children []*Snapshot)
	started atomic.Bool

	mu sync.Mutex // guards the children's latest and startErr, and publishing
}

type child struct {
	provider CertificateProvider
	// label introduces the child's errors; it may be empty.
	label    string
	latest   *Snapshot
	startErr error
}

func newComposite(children []*child, combine func(*Snapshot, []*Snapshot)) *composite {
	c := &composite{children: children, combine: combine}
	for _, ch := range children {
		ch.latest = completed(ch.provider.Snapshot())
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
	<-ctx.Done()
	awaitStop(&running)
	return nil
}

func (c *composite) run(ctx context.Context, ch *child) {
	if err := ch.provider.Start(ctx); err != nil && ctx.Err() == nil {
		c.edit(func() { ch.startErr = err })
		logging.Default(logr.FromContextOrDiscard(ctx)).Error(ch.labelled(err), "Could not start a certificate provider")
	}
}

func (c *composite) follow(ctx context.Context, ch *child) {
	for {
		s := completed(ch.provider.Snapshot())
		// Only this goroutine writes latest.
		if s != ch.latest {
			c.edit(func() { ch.latest = s })
		}
		select {
		case <-s.Changed():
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
	c.combine(&next, snapshots)
	if previous := c.Snapshot(); previous != nil && sameContent(previous, &next) {
		next.ChangedAt = previous.ChangedAt
	}
	c.publish(next)
}

func (ch *child) labelled(err error) error {
	if err == nil || ch.label == "" {
		return err
	}
	return fmt.Errorf("%s: %w", ch.label, err)
}

// completed fills in what a snapshot made outside this package lacks.
func completed(s *Snapshot) *Snapshot {
	if s == nil {
		return &Snapshot{}
	}
	if s.index != nil {
		return s
	}
	out := *s
	out.Certificates = nil
	out.caOnly = len(s.Certificates) == 0 && len(s.CAs) > 0
	for _, cert := range s.Certificates {
		if cert.TLS == nil {
			continue
		}
		checked, err := checkedCertificate(*cert.TLS, cert.Source)
		if err != nil {
			out.LoadErr = joinErrors(out.LoadErr, err)
			continue
		}
		out.Certificates = append(out.Certificates, checked)
	}
	return &out
}

// trustedPool returns the CAs as a pool, or the reason why there are none.
func (s *Snapshot) trustedPool() (*x509.CertPool, error) {
	switch {
	case len(s.CAs) == 0:
		return nil, fmt.Errorf("no CA to verify the peer with: %w", s.whyEmpty())
	case s.index == nil:
		return newPool(s.CAs), nil
	default:
		return s.pool, nil
	}
}
