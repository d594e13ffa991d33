package engine

import (
	"cmp"
	"context"
	"fmt"
	"slices"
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
	// The engine's lock is needed to write these.
	latest   *state
	startErr error
}

func newChild(c Child) *child {
	ch := &child{Child: c}
	ch.latest, _ = ch.look()
	return ch
}

// look returns the child's state, and the snapshot that it is from.
func (ch *child) look() (*state, *Snapshot) {
	raw := ch.Provider.Snapshot()
	if raw.published() {
		return raw.state, raw
	}
	return adopt(raw, ch.latest), raw
}

func (e *Engine) startChild(ctx context.Context, ch *child) {
	if err := ch.Provider.Start(ctx); err != nil && ctx.Err() == nil {
		e.update(func() { ch.startErr = err }, false)
	}
}

func (e *Engine) follow(ctx context.Context, ch *child) {
	for {
		s, raw := ch.look()
		if s != ch.latest {
			e.update(func() { ch.latest = s }, false)
		}
		var poll <-chan time.Time
		if !raw.published() {
			poll = time.After(ForeignInterval)
		}
		select {
		case <-raw.Changed():
		case <-poll:
		case <-ctx.Done():
			return
		}
	}
}

// gather begins the next state with the sum of the children's reports.
func (e *Engine) gather() *state {
	next := &state{clock: e.config.Clock, reviewed: true, needsStart: e.config.Run != nil}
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
		next.needsStart = next.needsStart || s.needsStart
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

// Signal leaves a request in a channel with room for one, so that bursts coalesce.
func Signal(requests chan<- struct{}) {
	select {
	case requests <- struct{}{}:
	default:
	}
}
