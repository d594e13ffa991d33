package provider

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/utils/clock"

	"github.com/livecert/livecert/internal/engine/serving"
)

// A childConfig names a provider that another is built on.
type childConfig struct {
	provider CertificateProvider
	// label introduces the child's errors. It may be empty.
	label string
}

// A child is a provider that its parent starts and follows. The parent sees only
// its snapshots, so a handshake never runs a child's code.
type child struct {
	childConfig
	// Writing latest and startErr needs the engine's lock.
	latest   *state
	startErr error
}

func newChildren(configs []childConfig) []*child {
	children := make([]*child, len(configs))
	for i, config := range configs {
		children[i] = &child{childConfig: config, latest: stateOf(config.provider.Snapshot(), nil)}
	}
	return children
}

func (e *engine) startChildren(ctx context.Context, running *sync.WaitGroup) {
	for _, child := range e.children {
		running.Go(func() {
			err := child.provider.Start(ctx)
			if err != nil && ctx.Err() == nil {
				e.update(func() { child.startErr = err })
			}
		})
		running.Go(func() { e.followChild(ctx, child) })
	}
}

// followChild updates the engine after each new snapshot of child, until ctx ends.
func (e *engine) followChild(ctx context.Context, child *child) {
	var follower serving.Follower
	for ctx.Err() == nil {
		snapshot := child.provider.Snapshot()
		if latest := stateOf(snapshot, child.latest); latest != child.latest {
			e.update(func() { child.latest = latest })
		}
		var limit time.Duration
		if !snapshot.isPublished() {
			limit = serving.PollInterval
		}
		follower.Wait(ctx, snapshot.Changed(), limit)
	}
}

func (e *engine) childResults() []*result {
	results := make([]*result, len(e.children))
	for i, child := range e.children {
		results[i] = &child.latest.result
	}
	return results
}

// sumOfChildren begins the next state with all that the children report.
func (e *engine) sumOfChildren() *state {
	sum := &state{clock: e.config.clock, datesReported: true, needsStart: e.config.run != nil}
	for _, child := range e.children {
		child.addTo(sum)
	}
	if sum.clock == nil {
		sum.clock = clock.RealClock{}
	}
	return sum
}

func (c *child) addTo(sum *state) {
	s := c.latest
	sum.conditions = append(sum.conditions, c.labelConditions(s.conditions...)...)
	sum.unreported = append(sum.unreported, c.labelConditions(s.unreported...)...)
	sum.rotations = append(sum.rotations, s.rotations...)
	sum.verdicts = append(sum.verdicts, s.verdicts...)
	sum.needsStart = sum.needsStart || s.needsStart
	sum.snapshot.Counts.add(s.snapshot.Counts)
	if c.startErr != nil {
		sum.unreported = append(sum.unreported, c.labelConditions(watchError(c.startErr))...)
		sum.snapshot.Counts.addWatchError(c.startErr)
	}
	lastWatchErr := c.labelError(cmp.Or(s.snapshot.LastWatchErr, c.startErr))
	sum.snapshot.LastWatchErr = serving.Join(sum.snapshot.LastWatchErr, lastWatchErr)
	if s.snapshot.ChangedAt.After(sum.snapshot.ChangedAt) {
		sum.snapshot.ChangedAt = s.snapshot.ChangedAt
	}
	// A parent has no Clock option, so it takes the first that a child was given.
	if sum.clock == nil && s.clock != (clock.RealClock{}) {
		sum.clock = s.clock
	}
}

func (c *child) labelError(err error) error {
	if err == nil || c.label == "" {
		return err
	}
	return fmt.Errorf("%s: %w", c.label, err)
}

// labelConditions says in each error, and in each subject that names no part, which child it is from.
func (c *child) labelConditions(conditions ...Condition) []Condition {
	if c.label == "" {
		return conditions
	}
	labelled := slices.Clone(conditions)
	for i := range labelled {
		condition := &labelled[i]
		if condition.Subject == serving.WholeSource {
			condition.Subject = c.label
		}
		if condition.Err != nil {
			condition.Err = c.labelError(condition.Err)
			condition.Message = condition.Err.Error()
		}
	}
	return labelled
}
