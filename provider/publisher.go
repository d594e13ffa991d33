package provider

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"k8s.io/utils/clock"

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

	// mu makes each snapshot build on the one before, and be logged in the same
	// order. It also guards what the owner builds from.
	mu sync.Mutex
	// reviewTimer runs with or without Start, until that has returned.
	reviewTimer clock.Timer
	stopped     bool
	report      reporter
}

// An owner is the other half of a provider.
type owner interface {
	// build returns the snapshot for now, and what in it nobody else logs. It
	// begins r. Calls do not overlap.
	build(r *review) (next Snapshot, own news)
	// checkStarted is called once handshakes have been served for a while. It
	// says whether something keeps the provider current, and reports it if not.
	checkStarted() (current bool)
}

func (p *publisher) init(o owner) {
	p.owner, p.uncovered.latest = o, make(chan string, 1)
	p.refresh()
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
	previous := p.current.Load()
	if change := changeBetween(previous, &next); change > unchanged {
		p.publish(previous, &next, change)
	}
	p.report.tell(p.current.Load(), own, !p.nested.Load())
	p.scheduleReview(r.next)
	return p.current.Load()
}

func (p *publisher) scheduleReview(at time.Time) {
	if p.reviewTimer != nil {
		p.reviewTimer.Stop()
	}
	if at.IsZero() || p.stopped {
		return
	}
	clk := p.Snapshot().clock
	// Timers stop while a machine is suspended, and certificates age on.
	p.reviewTimer = p.after(min(at.Sub(clk.Now()), time.Minute), (*publisher).refresh)
	if !clk.Now().Before(at) {
		go p.refresh() // A fake clock fires only on its next step.
	}
}

func (p *publisher) refresh() { p.update(func() {}) }

// after calls f unless the program has dropped the provider by then.
func (p *publisher) after(d time.Duration, f func(*publisher)) clock.Timer {
	clk, ok := p.Snapshot().clock.(clock.WithDelayedExecution)
	if !ok {
		clk = clock.RealClock{}
	}
	ref := weak.Make(p)
	return clk.AfterFunc(d, func() {
		if p := ref.Value(); p != nil {
			go f(p) // A fake clock holds its lock here.
		}
	})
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
		candidates[i] = selector.Candidate{TLS: c.TLS, Chain: c.chain, Validity: c.path.Validity(), Standing: c.standing}
	}
	s.index = selector.New(candidates, s.clock)
	if s.sole = s.index.Sole(); s.sole == nil {
		return
	}
	s.soleNames = []string{""}
	for _, name := range s.sole.Leaf.DNSNames {
		s.soleNames = append(s.soleNames, make([]string, max(0, len(name)+1-len(s.soleNames)))...)
		s.soleNames[len(name)] = name
	}
}

func (s *Snapshot) caExpiry() (earliest time.Time) {
	for i := range s.Certificates {
		if ca := s.Certificates[i].path.CA; ca != nil && (earliest.IsZero() || ca.NotAfter.Before(earliest)) {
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
	work(&running)
	<-ctx.Done()
	awaitStop(&running)
	p.update(func() { p.stopped = true })
	return nil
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
