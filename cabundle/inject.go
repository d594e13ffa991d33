package cabundle

import (
	"cmp"
	"context"
	"crypto/x509"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"

	"github.com/livecert/livecert/cabundle/internal/choice"
	"github.com/livecert/livecert/cabundle/internal/record"
	"github.com/livecert/livecert/cabundle/internal/retention"
	"github.com/livecert/livecert/internal/engine/logging"
	"github.com/livecert/livecert/internal/kube/inject"
	"github.com/livecert/livecert/internal/kube/kubeclient"
	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/pki/trust"
)

// An injector keeps the source's CAs in a Guard's targets. It is the I/O around
// package retention, which decides.
type injector struct {
	targets *kubeclient.Cache
	writer  *inject.Writer
	log     logr.Logger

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

func newInjector(client *kubeclient.Client, targets *kubeclient.Cache, specs []target.Spec, opts GuardOptions) *injector {
	var needs []target.Permission
	for _, spec := range specs {
		needs = append(needs, target.Reviewed(spec.Needs(target.Injected))...)
	}
	in := &injector{
		targets: targets,
		writer:  inject.NewWriter(client.Allows, needs),
		log:     opts.Logger,
		replica: retention.NewReplica(opts.Overlap),
	}
	in.status.Store(&choice.InjectStatus{})
	return in
}

// offer takes the outcome of each of Guard's steps, which has the targets as they are now.
func (in *injector) offer(outcome choice.Outcome) {
	in.outcome.Store(&outcome)
	in.writer.Wake()
}

// run injects until ctx ends. It calls statusChanged whenever the status has changed.
func (in *injector) run(ctx context.Context, statusChanged func()) {
	in.log = logging.Default(cmp.Or(in.log, logr.FromContextOrDiscard(ctx)))
	started := time.Now()
	in.writer.Run(ctx, func(ctx context.Context) (requeueAfter time.Duration) {
		now := time.Now()
		status, again := in.reconcile(ctx, retention.Clock{Uptime: now.Sub(started), Wall: now.UTC()})
		if !sameStatus(status, in.status.Load()) {
			in.status.Store(status)
			statusChanged()
		}
		return again - time.Since(started)
	})
}

// reconcile starts the writes that are needed, and returns the Uptime at which more may be.
func (in *injector) reconcile(ctx context.Context, now retention.Clock) (_ *choice.InjectStatus, again time.Duration) {
	outcome := in.outcome.Load()
	hasNewCAs := in.replica.Observe(*outcome, !in.targets.Failing(), now)
	if hasNewCAs {
		in.writer.Progress()
	}
	hasCertificate := len(outcome.Chains) > 0
	report := report{denials: in.writer.Denials(), lacksCA: hasCertificate && !in.replica.HasCA(), overdue: in.replica.Overdue()}

	plans := make(map[string]*objectPlan, len(in.plans))
	var writes []inject.Write
	for i := range outcome.Targets {
		object := &outcome.Targets[i]
		if !object.Exists || !hasCertificate {
			continue
		}
		name := object.Spec.String()
		plan := in.planFor(object, in.plans[name])
		plans[name] = plan
		if plan.write != nil {
			writes = append(writes, *plan.write)
		}
		report.add(object, &plan.Plan, in.writer.Err(name))
	}
	in.plans = plans
	in.writer.Sync(ctx, writes)

	again = now.Uptime + in.replica.Tick()
	for _, plan := range plans {
		again = min(again, plan.Again)
		// A later object can show that a CA is needed, which outdates the plans before it.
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
	write := inject.PatchWrite(in.targets, object.Object, patch, func() {
		if len(patch.Changes) > 0 {
			in.log.Info("Updated the injected CAs", "target", name, "bundlesChanged", len(patch.Changes))
		}
	})
	write.Routine = !plan.Adds // Proposals, vetoes and removals are no sign of a fight.
	plan.write = &write
	return plan
}
