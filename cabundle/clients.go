package cabundle

import (
	"context"
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/rest"

	"github.com/livecert/livecert/cabundle/internal/choice"
	"github.com/livecert/livecert/internal/backoff"
	"github.com/livecert/livecert/internal/engine"
	"github.com/livecert/livecert/internal/kube/kubewatch"
	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/provider"
)

// clients is the I/O around Guard's choice: it watches the targets, gives the
// engine a step that looks at them, and passes each outcome to the injector.
type clients struct {
	engine *engine.Engine
	choice choice.Guard
	hosts  hosts

	group      kubewatch.Group
	set        *target.Set
	disconnect func()
	// changed holds a pending request for a step.
	changed chan struct{}
	// injector is nil without Inject.
	injector *injector
}

func newClients(cfg *rest.Config, p provider.CertificateProvider, specs []target.Spec, opts GuardOptions) (*clients, error) {
	client, disconnect, err := target.Connect(cfg)
	if err != nil {
		return nil, err
	}
	c := &clients{
		choice: choice.Guard{Settle: opts.Settle, Verifier: &trust.Cache{}},
		hosts:  hosts{covered: map[string]bool{}}, disconnect: disconnect, changed: make(chan struct{}, 1),
	}
	c.set = client.Watch(&c.group, specs...)
	if opts.Inject {
		c.injector = newInjector(client, specs, c, opts)
	}
	c.engine = engine.New(engine.Config{Step: c.step, Children: []engine.Child{{Provider: p}}, Run: c.run, Logger: opts.Logger, OnError: opts.OnError})
	return c, nil
}

func (c *clients) step(children []*engine.Result, now time.Time) (engine.Result, time.Time) {
	view := choice.View{Source: children[0]}
	c.hosts.learn(c.choice.Known(view.Source))
	var conditions []provider.Condition
	if c.injector != nil {
		conditions = slices.Clone(c.injector.conditions())
		view.Problem, view.Dropped = engine.LoadErr(conditions), c.injector.dropped()
	}
	objects := c.set.Members()
	own := target.OwnWebhooks(objects, c.hosts.covers)
	for _, m := range c.members(objects) {
		t := m.target()
		t.Injected, t.Deferred = c.injector != nil && view.Problem == nil, own.WhyDeferred(m.Member, c.intercepting(own, m))
		view.Targets, conditions = append(view.Targets, t), append(conditions, m.conditions()...)
	}
	next, outcome, again := c.choice.Step(view, now)
	if c.injector != nil {
		c.injector.offer(outcome)
	}
	next.Conditions = append(next.Conditions, conditions...)
	return next, again
}

func (c *clients) run(ctx context.Context, running *sync.WaitGroup) {
	if c.injector != nil {
		running.Go(func() { c.injector.run(ctx, c.Changed) })
	}
	running.Go(func() {
		defer c.disconnect()
		c.group.Run(ctx, c)
	})
	for {
		select {
		case <-c.changed:
		case <-ctx.Done():
			return
		}
		began := time.Now()
		c.engine.Refresh()
		// A burst of events over many objects shares a few steps. With a few objects
		// this is no delay, which matters behind an injector that replaces CAs.
		backoff.Sleep(ctx, min(2*time.Since(began), maxRest))
	}
}

const maxRest = 100 * time.Millisecond

// Changed, Watching and Failed hear from the watches.
func (c *clients) Changed()         { engine.Signal(c.changed) }
func (c *clients) Watching()        { c.engine.Watched(nil) }
func (c *clients) Failed(err error) { c.engine.Watched(err) }

// intercepting names the webhook of ours that stands in the way of a write to m.
// Inject finds that out by writing. Of another's write, only the rules can tell.
func (c *clients) intercepting(own target.Own, m member) string {
	if c.injector != nil {
		return c.injector.blockedBy(m.Spec.String())
	}
	return own.Intercepting(m.Member)
}

func (c *clients) members(objects []target.Member) []member {
	members := make([]member, len(objects))
	for i, object := range target.ExcuseForeign(objects, c.hosts.covers) {
		members[i] = newMember(object, c.hosts.covers)
		members[i].excused = object.Spec.Optional() && !objects[i].Spec.Optional()
	}
	return members
}
