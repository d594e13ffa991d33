package cabundle

import (
	"cmp"
	"context"
	"crypto/x509"
	"maps"
	"sync"
	"time"

	"github.com/go-logr/logr"

	"github.com/livecert/livecert/cabundle/internal/choice"
	"github.com/livecert/livecert/cabundle/internal/retention"
	"github.com/livecert/livecert/internal/engine"
	"github.com/livecert/livecert/internal/engine/logging"
	"github.com/livecert/livecert/internal/kube/inject"
	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/provider"
)

// problemRecheck is for problems that end with no event, as a fight does.
const problemRecheck = time.Second

// An injector keeps the source's CAs in a Guard's targets. It is the I/O around
// package retention, which decides.
type injector struct {
	client  *target.Client
	clients *clients
	writer  *inject.Writer
	access  *inject.Access
	log     logr.Logger
	woken   chan struct{}

	mu      sync.Mutex
	outcome choice.Outcome
	status  status

	// Only run uses the rest.
	replica *retention.Replica
	objects map[string]*object
	passes  int
}

func newInjector(client *target.Client, specs []target.Spec, clients *clients, opts GuardOptions) *injector {
	in := &injector{
		client: client, clients: clients, log: opts.Logger, woken: make(chan struct{}, 1),
		replica: retention.NewReplica(opts.Settle, opts.Overlap), objects: map[string]*object{},
	}
	var needs []target.Permission
	for _, spec := range specs {
		needs = append(needs, target.Reviewed(spec.Needs(target.Injected))...)
	}
	in.writer, in.access = inject.NewWriter(in.wake), inject.NewAccess(client, in.wake, needs...)
	return in
}

func (in *injector) wake() { engine.Signal(in.woken) }

// offer takes the outcome of each of Guard's steps, so also news of each change of a target.
func (in *injector) offer(outcome choice.Outcome) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.outcome = outcome
	in.wake()
}

func (in *injector) latest() (choice.Outcome, status) {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.outcome, in.status
}

func (in *injector) conditions() []provider.Condition {
	_, s := in.latest()
	return s.conditions
}

// dropped returns the CAs under which nothing new should be served yet.
func (in *injector) dropped() []*x509.Certificate {
	_, s := in.latest()
	return s.dropped
}

// blockedBy names the webhook of ours for want of which a write to the object failed.
func (in *injector) blockedBy(name string) string {
	_, s := in.latest()
	return s.blocked[name]
}

// run calls report whenever the status has changed.
func (in *injector) run(ctx context.Context, report func()) {
	in.log = logging.Default(cmp.Or(in.log, logr.FromContextOrDiscard(ctx)))
	var reviewing sync.WaitGroup
	reviewing.Go(func() { in.access.Run(ctx) })
	defer reviewing.Wait()
	defer in.writer.Wait()

	for started := time.Now(); ctx.Err() == nil; {
		outcome, before := in.latest()
		now := time.Now()
		clock := retention.Clock{Uptime: now.Sub(started), Wall: now.UTC()}
		after, again := in.pass(ctx, outcome, clock)
		if !after.equal(before) {
			in.mu.Lock()
			in.status = after
			in.mu.Unlock()
			report()
		}
		in.writer.Rest(ctx, time.Since(now))
		select {
		case <-time.After(again - time.Since(started)):
		case <-in.woken:
		case <-ctx.Done():
		}
	}
}

// pass starts the writes that are needed, and returns the Uptime at which more
// may be. It plans only for the objects that have changed or fallen due.
func (in *injector) pass(ctx context.Context, outcome choice.Outcome, now retention.Clock) (_ status, again time.Duration) {
	source := retention.Source{
		CAs: outcome.CAs, Chains: outcome.Chains, Served: outcome.Served, ServedCAs: outcome.ServedCAs, Accepted: outcome.ServedAccepted,
	}
	if newCAs := in.replica.Observe(source, !in.clients.set.Failing(), now); newCAs {
		in.writer.Progress()
	}
	found := findings{denials: in.access.Denials(), lacksCA: len(source.Chains) > 0 && !in.replica.HasCA(), overdue: in.replica.Overdue()}
	again = now.Uptime + in.replica.Tick()

	in.passes++
	members := in.clients.set.Members()
	for i := 0; i < len(members) && len(source.Chains) > 0; i++ {
		if members[i].Object == nil {
			continue
		}
		o := in.update(members[i])
		if o.write == nil {
			in.writer.Idle(o.name)
		} else {
			in.writer.Offer(ctx, *o.write)
		}
		found.add(o, in.writer.Err(o.name))
		again = min(again, o.plan.Again)
	}
	maps.DeleteFunc(in.objects, func(name string, o *object) bool {
		if o.pass != in.passes {
			in.writer.Idle(name)
		}
		return o.pass != in.passes
	})

	if len(found.failed) > 0 {
		again = min(again, now.Uptime+problemRecheck)
	}
	// One object can show that a CA is needed in those before it.
	if len(found.objects) > 0 && in.replica.IsDue(&found.objects[0].memory) {
		again = now.Uptime
	}
	return found.status(), again
}
