package kubewatch

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/livecert/livecert/provider"
)

// stragglerLimit is how long the first news waits for a watcher that is silent.
const stragglerLimit = 2 * time.Second

// A Group runs several watchers and reports on them as one: Watching when all
// are healthy, Failed for each failure of any. The zero value is an empty group.
type Group struct {
	runs []func(context.Context)

	// mu is held while the notifier is called, so that reports arrive in order.
	mu       sync.Mutex
	notifier provider.Notifier
	members  []member
	// announced is set once the notifier has heard anything. Changes are held
	// back until then, so that a healthy start has no half-read first load.
	announced bool
}

type member struct {
	healthy bool
	err     error
}

// Add returns a new watcher that g will run. The callbacks of cfg still run,
// before the notifier hears. Add must not be called while g runs.
func Add[T Object](g *Group, cfg Config[T]) *Watcher[T] {
	index := len(g.runs)
	onChange, onHealth := cfg.OnChange, cfg.OnHealth
	cfg.OnChange = func() {
		if onChange != nil {
			onChange()
		}
		g.changed()
	}
	cfg.OnHealth = func(err error) {
		if onHealth != nil {
			onHealth(err)
		}
		g.setHealth(index, err)
	}
	w := New(cfg)
	g.runs = append(g.runs, w.Run)
	return w
}

// Run runs the watchers, and reports to n, until ctx ends.
func (g *Group) Run(ctx context.Context, n provider.Notifier) {
	g.notifier, g.members, g.announced = n, make([]member, len(g.runs)), false
	if len(g.runs) == 0 {
		n.Watching()
	}
	var running sync.WaitGroup
	for _, run := range g.runs {
		running.Go(func() { run(ctx) })
	}
	if sleep(ctx, stragglerLimit) {
		g.stopHoldingBack()
	}
	<-ctx.Done()
	running.Wait()
}

func (g *Group) stopHoldingBack() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.announced && slices.ContainsFunc(g.members, func(m member) bool { return m.healthy }) {
		g.notifier.Changed()
	}
	g.announced = true
}

func (g *Group) changed() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.announced {
		g.notifier.Changed()
	}
}

// setHealth says nothing when one watcher recovers while another still fails:
// that would count the other's error twice, and it reports again in seconds.
func (g *Group) setHealth(index int, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.members[index] = member{healthy: err == nil, err: err}
	switch {
	case err != nil:
		g.announced = true
		g.notifier.Failed(g.failure(err))
	case !slices.ContainsFunc(g.members, func(m member) bool { return !m.healthy }):
		g.announced = true
		g.notifier.Watching()
	}
}

func (g *Group) failure(newest error) error {
	errs := make([]error, len(g.members))
	for i, m := range g.members {
		errs[i] = m.err
	}
	return groupError{text: errors.Join(errs...).Error(), newest: newest}
}

// groupError reads as every current failure, but wraps only the newest, so
// that each is counted once and under its own reason.
type groupError struct {
	text   string
	newest error
}

func (e groupError) Error() string { return e.text }

func (e groupError) Unwrap() error { return e.newest }
