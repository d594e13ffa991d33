package provider

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/livecert/livecert/provider/internal/selector"
)

// stopLimit is how long Start waits for code that ignores its context.
const stopLimit = 2 * time.Second

// A publisher is the half that all providers share. It asks the other half, a
// Reloader or a composite, for a snapshot after every change and whenever time
// may have changed one, and answers handshakes from the latest (serving.go).
type publisher struct {
	current atomic.Pointer[Snapshot]
	wiring
	owner   owner
	started atomic.Bool
	retime  chan struct{}

	// mu makes each snapshot build on the one before, and be logged in the same
	// order. It also guards what the owner builds from.
	mu       sync.Mutex
	reviewAt time.Time
	report   reporter
}

// An owner is the other half of a provider.
type owner interface {
	// build returns the snapshot for now, and what in it nobody else logs. It
	// begins r. Calls do not overlap.
	build(r *review) (next Snapshot, own news)
	// neverStarted is called if handshakes have been served for a while without Start.
	neverStarted()
}

func (p *publisher) init(o owner) {
	p.owner, p.retime, p.uncovered.latest = o, make(chan struct{}, 1), make(chan string, 1)
	p.update(func() {})
}

// update runs edit under the lock, and publishes the result if it is news.
func (p *publisher) update(edit func()) *Snapshot {
	p.mu.Lock()
	defer p.mu.Unlock()
	edit()
	var r review
	next, own := p.owner.build(&r)
	if warning := p.uncovered.review(&next, &r); warning != "" {
		next.Warnings, own.warnings = append(next.Warnings, warning), append(slices.Clip(own.warnings), warning)
	}
	if !r.next.Equal(p.reviewAt) {
		p.reviewAt = r.next
		signal(p.retime)
	}
	previous := p.current.Load()
	if change := changeBetween(previous, &next); change > unchanged {
		p.publish(previous, &next, change)
	}
	p.report.tell(p.current.Load(), own, !p.nested.Load())
	return p.current.Load()
}

// publish completes next and puts it in service.
func (p *publisher) publish(previous, next *Snapshot, change change) {
	if change >= changedRanking {
		next.buildIndex()
	} else {
		next.index, next.sole, next.soleNames = previous.index, previous.sole, previous.soleNames
	}
	if previous != nil && slices.Equal(previous.CAs, next.CAs) {
		next.pool = previous.pool
	} else {
		next.pool = newCAPool(next.CAs)
	}
	next.CANotAfter = next.caExpiry()
	next.changed, next.self, next.publisher = make(chan struct{}), next, p
	p.current.Store(next)
	if previous != nil {
		close(previous.changed)
	}
}

func (s *Snapshot) buildIndex() {
	candidates := make([]selector.Candidate, len(s.Certificates))
	for i := range s.Certificates {
		c := &s.Certificates[i]
		candidates[i] = selector.Candidate{TLS: c.TLS, Chain: c.chain, Validity: c.validity(), Standing: c.standing}
	}
	s.index = selector.New(candidates, s.clock)
	// Comparing a few names is quicker than the index.
	if s.sole = s.index.Sole(); s.sole != nil && len(s.sole.Leaf.DNSNames) <= maxNames {
		s.soleNames = append(slices.Clone(s.sole.Leaf.DNSNames), "")
	}
}

func (s *Snapshot) caExpiry() (earliest time.Time) {
	for i := range s.Certificates {
		if ca := s.Certificates[i].ca(); ca != nil && (earliest.IsZero() || ca.NotAfter.Before(earliest)) {
			earliest = ca.NotAfter
		}
	}
	if earliest.IsZero() && len(s.CAs) > 0 {
		return longestLived(s.CAs, s.clock.Now()).NotAfter
	}
	return earliest
}

// run is the body of Start. It returns once ctx has ended.
func (p *publisher) run(ctx context.Context, work func(running *sync.WaitGroup)) error {
	if !p.started.CompareAndSwap(false, true) {
		return errStartedTwice
	}
	p.update(func() { p.report.start(ctx) })
	var running sync.WaitGroup
	running.Go(func() { p.countUncovered(ctx) })
	running.Go(func() { p.expectUse(ctx) })
	running.Go(func() {
		for ctx.Err() == nil {
			p.awaitReview(ctx)
		}
	})
	work(&running)
	<-ctx.Done()
	awaitStop(&running)
	return nil
}

// awaitReview builds the snapshot again if its review comes before another change.
func (p *publisher) awaitReview(ctx context.Context) {
	p.mu.Lock()
	clock, reviewAt := p.Snapshot().clock, p.reviewAt
	p.mu.Unlock()

	var due <-chan time.Time
	if !reviewAt.IsZero() {
		// Timers stop while a machine is suspended, and certificates age on.
		timer := clock.NewTimer(min(reviewAt.Sub(clock.Now()), time.Minute))
		defer timer.Stop()
		if due = timer.C(); !clock.Now().Before(reviewAt) {
			p.update(func() {})
			return
		}
	}
	select {
	case <-due:
	case <-p.retime:
	case <-ctx.Done():
	}
}

// awaitStop waits in real time, because nobody steps a fake clock at shutdown.
func awaitStop(running *sync.WaitGroup) {
	stopped := make(chan struct{})
	go func() {
		running.Wait()
		close(stopped)
	}()
	select {
	case <-stopped:
	case <-time.After(stopLimit):
	}
}

// signal leaves a request in a channel with room for one, so that bursts coalesce.
func signal(requests chan<- struct{}) {
	select {
	case requests <- struct{}{}:
	default:
	}
}
