package kubewatch

import (
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/livecert/livecert/internal/backoff"
	"github.com/livecert/livecert/provider"
)

const (
	// stragglerLimit is how long the first news waits for a watcher that is silent.
	stragglerLimit = 2 * time.Second

	// These keep a group of any size from flooding the API server, or a rate
	// limiter that has other users.
	maxReads        = 32
	probesPerSecond = 1
	probeBurst      = 10
)

// A Group runs several watchers and reports on them as one: Watching when all
// are healthy, Failed for each failure of any. The zero value is an empty group.
type Group struct {
	runs   []func(context.Context)
	reads  chan struct{}
	probes *rate.Limiter

	// mu is held while the notifier is called, so that reports arrive in order.
	mu       sync.Mutex
	notifier provider.Notifier
	health   health
	err      error
	// announced is set once the notifier has heard anything. Changes are held
	// back until then, so that a healthy start has no half-read first load.
	announced bool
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
	if index == 0 {
		g.reads, g.probes = w.reads, rate.NewLimiter(probesPerSecond, probeBurst)
	}
	w.reads, w.probes = g.reads, g.probes
	g.runs = append(g.runs, w.Run)
	return w
}

// Run runs the watchers, and reports to n, until ctx ends.
func (g *Group) Run(ctx context.Context, n provider.Notifier) {
	g.notifier, g.health, g.announced = n, newHealth(len(g.runs)), false
	if len(g.runs) == 0 {
		n.Watching()
	}
	var running sync.WaitGroup
	for _, run := range g.runs {
		running.Go(func() { run(ctx) })
	}
	if backoff.Sleep(ctx, stragglerLimit) {
		g.stopHoldingBack()
	}
	<-ctx.Done()
	running.Wait()
}

// Err returns the failure that the notifier heard last, or nil after a recovery.
func (g *Group) Err() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.err
}

func (g *Group) stopHoldingBack() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.announced && len(g.health.healthy) > 0 {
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
	if err != nil {
		g.announced, g.err = true, g.health.fail(index, err)
		g.notifier.Failed(g.err)
	} else if g.health.recover(index) {
		g.announced, g.err = true, nil
		g.notifier.Watching()
	}
}
