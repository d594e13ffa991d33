package engine

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/utils/clock"
)

// A Child is a provider that another is built on. Its parent starts it, and sees
// only its snapshots, so a handshake never runs its code.
type Child struct {
	Provider interface {
		Snapshot() *Snapshot
		Start(context.Context) error
	}
	// Label introduces the child's errors. It may be empty.
	Label string
}

type child struct {
	Child
	woken chan struct{}
	// The engine's lock is needed to write these.
	latest   *state
	startErr error
}

func newChild(c Child) *child {
	ch := &child{Child: c, woken: make(chan struct{}, 1)}
	ch.latest, _ = ch.look()
	return ch
}

// look returns the child's state, and whether its next one will wake us.
func (ch *child) look() (s *state, announced bool) {
	raw := ch.Provider.Snapshot()
	if raw != nil && raw.state != nil && raw.state.feeds[0].follow(ch.woken) {
		raw = ch.Provider.Snapshot() // It may have changed before we followed.
	}
	if raw.published() {
		return raw.state, true
	}
	return adopt(raw, ch.latest), false
}

func (e *Engine) startChild(ctx context.Context, ch *child) {
	if err := ch.Provider.Start(ctx); err != nil && ctx.Err() == nil {
		e.update(func() { ch.startErr = err }, false)
	}
}

func (e *Engine) follow(ctx context.Context, ch *child) {
	for {
		s, announced := ch.look()
		if s != ch.latest {
			e.update(func() { ch.latest = s }, false)
		}
		var poll <-chan time.Time
		if !announced {
			poll = time.After(ForeignInterval)
		}
		select {
		case <-ch.woken:
		case <-poll:
		case <-ctx.Done():
			return
		}
	}
}

// gather begins the next state with the sum of the children's reports.
func (e *Engine) gather() *state {
	next := &state{clock: e.config.Clock, feeds: []*Feed{e.feed}, needsStart: e.config.Run != nil}
	sum := &next.snapshot
	for _, ch := range e.children {
		s := ch.latest
		next.Conditions = append(next.Conditions, ch.labelAll(s.Conditions)...)
		next.unreported = append(next.unreported, ch.labelAll(s.unreported)...)
		if ch.startErr != nil {
			next.unreported = append(next.unreported, ch.labelAll([]Condition{watchFailure(ch.startErr)})...)
			sum.Counts.addWatchError(ch.startErr)
		}
		next.Rotations, next.Verdicts = append(next.Rotations, s.Rotations...), append(next.Verdicts, s.Verdicts...)
		next.feeds, next.needsStart = append(next.feeds, s.feeds...), next.needsStart || s.needsStart
		sum.Counts.add(s.snapshot.Counts)
		sum.LastWatchErr = Join(sum.LastWatchErr, ch.label(cmp.Or(s.snapshot.LastWatchErr, ch.startErr)))
		if s.snapshot.ChangedAt.After(sum.ChangedAt) {
			sum.ChangedAt = s.snapshot.ChangedAt
		}
		// A clock that someone chose wins over the default.
		if next.clock == nil && s.clock != (clock.RealClock{}) {
			next.clock = s.clock
		}
	}
	if next.clock == nil {
		next.clock = clock.RealClock{}
	}
	return next
}

func (ch *child) label(err error) error {
	if err == nil || ch.Label == "" {
		return err
	}
	return fmt.Errorf("%s: %w", ch.Label, err)
}

func (ch *child) labelAll(conditions []Condition) []Condition {
	if ch.Label == "" {
		return conditions
	}
	conditions = slices.Clone(conditions)
	for i := range conditions {
		c := &conditions[i]
		if c.Subject == WholeSource {
			c.Subject = ch.Label
		}
		if c.err != nil {
			c.err = ch.label(c.err)
			c.Message = c.err.Error()
		}
	}
	return conditions
}

// A Feed is the series of one provider's snapshots. Each carries it, so that a
// parent can follow a child through any wrapper.
type Feed struct {
	mu        sync.Mutex
	followers []chan<- struct{}
}

// Feeds returns the feed of s, and then those of the providers behind it. It is
// empty for a snapshot that no engine made.
func Feeds(s *Snapshot) []*Feed {
	if s == nil || s.state == nil {
		return nil
	}
	return s.state.feeds
}

func (f *Feed) follow(woken chan<- struct{}) (isNew bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if isNew = !slices.Contains(f.followers, woken); isNew {
		f.followers = append(f.followers, woken)
	}
	return isNew
}

func (f *Feed) followed() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.followers) > 0
}

func (f *Feed) notify() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, woken := range f.followers {
		Signal(woken)
	}
}

// Signal leaves a request in a channel with room for one, so that bursts coalesce.
func Signal(requests chan<- struct{}) {
	select {
	case requests <- struct{}{}:
	default:
	}
}
