package cabundle

import (
	"cmp"
	"context"
	"crypto/x509"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"

	"github.com/livecert/livecert/cabundle/internal/choice"
	"github.com/livecert/livecert/cabundle/internal/record"
	"github.com/livecert/livecert/cabundle/internal/retention"
	"github.com/livecert/livecert/internal/engine/logging"
	"github.com/livecert/livecert/internal/engine/serving"
	"github.com/livecert/livecert/internal/kube/inject"
	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/pki/trust"
)

// failureRecheck is how often failed writes are looked at. The report of a fight
// ends with no event.
const failureRecheck = time.Second

// An injector keeps the source's CAs in a Guard's targets. It is the I/O around
// package retention, which decides.
type injector struct {
	client  *target.Client
	targets *target.Set
	writer  *inject.Writer
	access  *inject.Access
	log     logr.Logger
	woken   chan struct{}

	// outcome comes from Guard's latest step, and status goes to its next.
	outcome atomic.Pointer[choice.Outcome]
	status  atomic.Pointer[choice.InjectStatus]

	// Only run uses the rest.
	replica *retention.Replica
	// plans is keyed by the object's name.
	plans map[string]*objectPlan
}

// An objectPlan is the latest plan for one object.
type objectPlan struct {
	retention.Plan
	// object is the version that the plan was made for.
	object *target.Object
	memory retention.Memory
	// write is nil if the object is as planned.
	write *inject.Write
}

func newInjector(client *target.Client, targets *target.Set, specs []target.Spec, opts GuardOptions) *injector {
	in := &injector{
		client:  client,
		targets: targets,
		log:     opts.Logger,
		woken:   make(chan struct{}, 1),
		replica: retention.NewReplica(opts.Overlap),
	}
	in.status.Store(&choice.InjectStatus{})
	var needs []target.Permission
	for _, spec := range specs {
		needs = append(needs, target.Reviewed(spec.Needs(target.Injected))...)
	}
	in.writer = inject.NewWriter(in.wake)
	in.access = inject.NewAccess(client, in.wake, needs...)
	return in
}

func (in *injector) wake() { serving.Signal(in.woken) }

// offer takes the outcome of each of Guard's steps, which has the targets as they are now.
func (in *injector) offer(outcome choice.Outcome) {
	in.outcome.Store(&outcome)
	in.wake()
}

// run injects until ctx ends. It calls statusChanged whenever the status has changed.
func (in *injector) run(ctx context.Context, statusChanged func()) {
	in.log = logging.Default(cmp.Or(in.log, logr.FromContextOrDiscard(ctx)))
	var reviewing sync.WaitGroup
	reviewing.Go(func() { in.access.Run(ctx) })
	defer reviewing.Wait()
	defer in.writer.Wait()

	started := time.Now()
	for ctx.Err() == nil {
		now := time.Now()
		status, again := in.pass(ctx, retention.Clock{Uptime: now.Sub(started), Wall: now.UTC()})
		if !sameStatus(status, in.status.Load()) {
			in.status.Store(status)
			statusChanged()
		}
		in.writer.Rest(ctx, time.Since(now))
		select {
		case <-time.After(again - time.Since(started)):
		case <-in.woken:
		case <-ctx.Done():
		}
	}
}

// pass starts the writes that are needed, and returns the Uptime at which more may be.
func (in *injector) pass(ctx context.Context, now retention.Clock) (_ *choice.InjectStatus, again time.Duration) {
	outcome := in.outcome.Load()
	if newCAs := in.replica.Observe(*outcome, !in.targets.Failing(), now); newCAs {
		in.writer.Progress()
	}
	hasCertificate := len(outcome.Chains) > 0
	report := report{denials: in.access.Denials(), lacksCA: hasCertificate && !in.replica.HasCA(), overdue: in.replica.Overdue()}
	again = now.Uptime + in.replica.Tick()

	plans := make(map[string]*objectPlan, len(in.plans))
	for i := range outcome.Targets {
		object := &outcome.Targets[i]
		if !object.Exists || !hasCertificate {
			continue
		}
		name := object.Spec.String()
		plan := in.planFor(object, in.plans[name])
		plans[name] = plan
		if plan.write == nil {
			in.writer.Idle(name)
		} else {
			in.writer.Offer(ctx, *plan.write)
		}
		report.add(object, &plan.Plan, in.writer.Err(name))
		again = min(again, plan.Again)
	}
	for name := range in.plans {
		if plans[name] == nil {
			in.writer.Idle(name)
		}
	}
	in.plans = plans

	if len(report.writeErrs) > 0 {
		again = min(again, now.Uptime+failureRecheck)
	}
	// A later object can show that a CA is needed, which outdates the plans before it.
	for _, plan := range plans {
		if in.replica.IsDue(&plan.memory) {
			again = now.Uptime
		}
	}
	return report.status(), again
}

// planFor plans anew only if the object has changed or fallen due, so that one
// change among a thousand objects costs one plan. last is nil for a new object.
func (in *injector) planFor(object *target.Assessment, last *objectPlan) *objectPlan {
	if last != nil && last.object == object.Object && !in.replica.IsDue(&last.memory) {
		return last
	}
	plan := &objectPlan{object: object.Object}
	if last != nil {
		plan.memory = last.memory
	}
	plan.Plan = in.replica.Decide(object, &plan.memory)

	patch := target.Patch{
		Changes: target.Merge(object.Ours, plan.Keep, func(ca *x509.Certificate) bool { return trust.Contains(plan.Remove, ca) }),
		// Even if it is unchanged, the record is a condition of the write.
		Annotations: map[string]string{record.Annotation: plan.Annotation},
	}
	if !patch.Alters(object.Object) {
		return plan
	}
	name := object.Spec.String()
	write := inject.PatchWrite(in.client, target.Member{Spec: object.Spec, Object: object.Object}, patch, func() {
		if len(patch.Changes) > 0 {
			in.log.Info("Updated the injected CAs", "target", name, "bundlesChanged", len(patch.Changes))
		}
	})
	write.Routine = !plan.Adds // Proposals, vetoes and removals are no sign of a fight.
	plan.write = &write
	return plan
}
