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
	// stragglerLimit is how long the first notification waits for a silent watcher.
	stragglerLimit = 2 * time.Second

	// These keep a group of any size from flooding the API server, or a rate
	// limiter that has other users.
	maxLists        = 32
	probesPerSecond = 1
	probeBurst      = 10
)

// A Group runs several watchers and reports on them as one: Watching when all
// are healthy, Failed for each failure of any. The zero value is an empty group.
type Group struct {
	runs      []func(context.Context)
	listSlots chan struct{}
	probes    *rate.Limiter

	// mu is held while the notifier is called, so that reports arrive in order.
	mu       sync.Mutex
	notifier provider.Notifier
	health   groupHealth
	err      error
	// announced is set once the notifier has heard anything. Changes are held
	// back until then, so that a healthy start has no half-read first load.
	announced bool
}

// Add returns a new watcher that g will run. The callbacks of cfg still run,
// before the notifier hears. Add must not be called while g runs.
func Add[T Object](g *Group, cfg Config[T]) *Watcher[T] {
	index := len(g.runs)
	if index == 0 {
		g.listSlots = make(chan struct{}, maxLists)
		g.probes = rate.NewLimiter(probesPerSecond, probeBurst)
	}
	w := New(cfg)
	w.listSlots = g.listSlots
	w.probes = g.probes
	w.cfg.OnChange = func() {
		if cfg.OnChange != nil {
			cfg.OnChange()
		}
		g.reportChange()
	}
	w.cfg.OnHealth = func(err error) {
		if cfg.OnHealth != nil {
			cfg.OnHealth(err)
		}
		g.reportHealth(index, err)
	}
	g.runs = append(g.runs, w.Run)
	return w
}

// Run runs the watchers, and reports to n, until ctx ends.
func (g *Group) Run(ctx context.Context, n provider.Notifier) {
	g.begin(n)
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

func (g *Group) begin(n provider.Notifier) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.notifier = n
	g.health = newGroupHealth(len(g.runs))
	g.announced = false
	if len(g.runs) == 0 {
		n.Watching()
	}
}

func (g *Group) stopHoldingBack() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.announced && len(g.health.healthy) > 0 {
		g.notifier.Changed()
	}
	g.announced = true
}

func (g *Group) reportChange() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.announced {
		g.notifier.Changed()
	}
}

// reportHealth tells the notifier nothing when one watcher recovers while another
// still fails. That would count the other's error twice, and the other reports again
// within seconds.
func (g *Group) reportHealth(watcher int, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if err != nil {
		g.announced = true
		g.err = g.health.recordFailure(watcher, err)
		g.notifier.Failed(g.err)
		return
	}
	g.health.recordRecovery(watcher)
	if g.health.allHealthy() {
		g.announced = true
		g.err = nil
		g.notifier.Watching()
	}
}
