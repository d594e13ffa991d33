package cabundle

import (
	"context"
	"sync"
	"time"

	"k8s.io/client-go/rest"

	"github.com/livecert/livecert/cabundle/internal/choice"
	"github.com/livecert/livecert/internal/backoff"
	"github.com/livecert/livecert/internal/engine"
	"github.com/livecert/livecert/internal/engine/serving"
	"github.com/livecert/livecert/internal/kube/kubeclient"
	"github.com/livecert/livecert/internal/kube/kubewatch"
	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/provider"
)

// maxRest bounds the pause between two steps.
const maxRest = 100 * time.Millisecond

// A guard is the I/O around package choice. It watches the targets, has the
// engine take a step whenever they change, and passes each outcome to the injector.
type guard struct {
	engine *engine.Engine
	choice choice.Guard
	// injector is nil without Inject.
	injector *injector

	group      kubewatch.Group
	targets    *kubeclient.Cache
	disconnect func()
	// changed holds a pending request for a step.
	changed chan struct{}
}

func newGuard(cfg *rest.Config, source provider.CertificateProvider, specs []target.Spec, opts GuardOptions) (*guard, error) {
	client, disconnect, err := kubeclient.Connect(cfg)
	if err != nil {
		return nil, err
	}
	g := &guard{
		choice:     choice.Guard{Settle: opts.Settle, Verifier: &trust.Cache{}},
		disconnect: disconnect,
		changed:    make(chan struct{}, 1),
	}
	g.targets = client.NewCache(&g.group, specs...)
	if opts.Inject {
		g.injector = newInjector(client, g.targets, specs, opts)
	}
	g.engine = engine.New(engine.Config{
		Step:    g.step,
		Run:     g.run,
		Source:  source,
		Logger:  opts.Logger,
		OnError: opts.OnError,
	})
	return g, nil
}

// step is called by the engine when the source changes, when run asks for it, and
// at the time that it last returned.
func (g *guard) step(source *serving.Set, now time.Time) (engine.Result, time.Time) {
	view := choice.View{Source: source, Objects: g.targets.Objects()}
	if g.injector != nil {
		view.Inject = g.injector.status.Load()
	}
	result, outcome, again := g.choice.Step(view, now)
	if g.injector != nil {
		g.injector.offer(outcome)
	}
	return result, again
}

func (g *guard) run(ctx context.Context, running *sync.WaitGroup) {
	if g.injector != nil {
		running.Go(func() { g.injector.run(ctx, g.Changed) })
	}
	running.Go(func() {
		defer g.disconnect()
		g.group.Run(ctx, g)
	})
	for {
		select {
		case <-g.changed:
		case <-ctx.Done():
			return
		}
		began := time.Now()
		g.engine.Refresh()
		// The pause lets a burst of events over many objects share a few steps. With
		// a few objects it is next to nothing, which matters when an injector replaces
		// a CA: calls fail until the next step.
		backoff.Sleep(ctx, min(2*time.Since(began), maxRest))
	}
}

// Changed asks for a step.
func (g *guard) Changed() { serving.Signal(g.changed) }

// Watching is called when all the watches work.
func (g *guard) Watching() { g.engine.Watched(nil) }

// Failed is called when a watch does not work.
func (g *guard) Failed(err error) { g.engine.Watched(err) }
