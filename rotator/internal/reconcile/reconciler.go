// Package reconcile is the rotator's I/O. It follows the Secrets and targets, asks
// package rotation what to do, sends the writes, and tells the provider what to serve.
// It sleeps until something changes or is due.
package reconcile

import (
	"context"
	"slices"
	"time"

	"github.com/livecert/livecert/internal/engine"
	"github.com/livecert/livecert/internal/kube/inject"
	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/rotation"
	"github.com/livecert/livecert/internal/rotation/format"
	"github.com/livecert/livecert/provider"
)

// maxSteps is how many steps of rotations are remembered.
const maxSteps = 16

// A reconciler does one replica's reading, deciding and writing.
type reconciler struct {
	config   *rotation.Config
	observer *observer
	writer   *inject.Writer
	events   *events
	// publish gets what to serve and to report, after every decision.
	publish func(rotation.Served, rotation.Plan)

	memory     rotation.Memory
	started    time.Time
	hasDecided bool
	// steps are the latest that the CAs have taken. To come back to one, as when
	// an old copy of the Secret keeps being applied, is a fight and not progress.
	steps []format.Progress
	// planned is the write to the CA's Secret that waits for its reads, if any.
	planned plannedWrite
}

func newReconciler(config *rotation.Config, api *api, events *events, publish func(rotation.Served, rotation.Plan)) *reconciler {
	writer := inject.NewWriter(api.client.Allows, writePermissions(config))
	return &reconciler{
		config:   config,
		observer: newObserver(config, api, writer.Wake),
		writer:   writer,
		events:   events,
		publish:  publish,
	}
}

func writePermissions(config *rotation.Config) []target.Permission {
	needs := target.SecretNeeds(config.Main.Secret, target.Kept)
	for _, extra := range config.Extras {
		needs = append(needs, target.SecretNeeds(extra.Secret, target.Kept)...)
	}
	for _, spec := range config.Targets {
		needs = append(needs, spec.Needs(target.Injected)...)
	}
	return target.Reviewed(needs)
}

// run reconciles until ctx ends. The caller runs the observer's watches.
func (r *reconciler) run(ctx context.Context) {
	r.started = time.Now()
	r.writer.Run(ctx, r.reconcile)
	r.observer.reading.Wait()
}

// reconcile is one round: read, decide, write.
func (r *reconciler) reconcile(ctx context.Context) (requeueAfter time.Duration) {
	if r.writer.HasBacklog() {
		r.observer.main.reader.request() // Without a live read, the queued writes would be withdrawn.
	}
	seen := r.observer.observe(ctx)
	isComplete := r.observer.awaitFirstAnswers()
	confirmed := r.observer.confirm(ctx, func() {
		if r.hasDecided {
			r.decide(r.view(seen, false))
		}
	})
	if ctx.Err() != nil {
		return 0 // Reads fail when we stop, and that is not to be reported.
	}
	if !isComplete {
		if r.observer.awaitFirstAnswers() {
			return 0
		}
		return r.observer.requeueAfter(time.Minute)
	}

	view := r.view(seen, confirmed)
	plan := r.decide(view)
	r.writer.Sync(ctx, r.writes(view, plan))
	return r.observer.requeueAfter(r.untilNextDecision(view, plan))
}

// decide makes a plan, and publishes what it says to serve and to report.
func (r *reconciler) decide(view *rotation.View) rotation.Plan {
	r.noteProgress(view.Main.Progress())
	now := time.Now()
	plan := rotation.Decide(r.config, view, &r.memory, rotation.Time{Wall: now.Round(0), Mono: now.Sub(r.started)})
	r.hasDecided = true
	plan.Conditions = slices.Concat(plan.Conditions, r.warnings(plan))
	r.publish(r.memory.Served(), plan)
	r.events.recordConditions(view.Main.Object, plan.Conditions)
	return plan
}

// noteProgress tells the writer of each step that is new.
func (r *reconciler) noteProgress(step format.Progress) {
	if step == (format.Progress{}) || slices.Contains(r.steps, step) {
		return
	}
	r.steps = append(r.steps, step)
	if len(r.steps) > maxSteps {
		r.steps = r.steps[1:]
	}
	r.writer.Progress()
}

// view joins seen with the newest version of the CA's Secret, and with how the last
// requests went. confirmed says that the Secret has been read live since seen was taken.
func (r *reconciler) view(seen snapshot, confirmed bool) *rotation.View {
	o := r.observer
	view := &rotation.View{
		Main:            o.main.view(o.main.stored(), r.writer.Err(o.main.String())),
		Unconfirmed:     !confirmed,
		Skew:            o.api.clockSkew(),
		NamespaceLabels: *o.namespaceLabels.Load(),
	}
	for i, extra := range o.extras {
		view.Extras = append(view.Extras, extra.view(seen.extras[i], r.writer.Err(extra.String())))
	}
	for _, object := range seen.targets {
		view.Targets = append(view.Targets, r.targetView(object))
	}
	return view
}

func (r *reconciler) targetView(object *target.Object) rotation.TargetView {
	spec := object.Spec
	// A step of a rotation must not rest on a target that only a watch vouches for.
	if err := r.observer.targetReaders[spec.Target()].err; err != nil {
		object = spec.Unread(err)
	}
	writeErr := r.writer.Err(spec.String())
	if left, ok := r.patienceFor(spec); writeErr == nil && ok && left <= 0 {
		writeErr = errLate
	}
	return rotation.TargetView{Object: object, WriteErr: writeErr}
}

// patienceFor says how much longer the write to an optional object may go unanswered.
// It then counts as failed, so that it holds up no rotation. ok is false for a required
// object, and for one that has no write under way.
func (r *reconciler) patienceFor(spec target.Spec) (left time.Duration, ok bool) {
	if !spec.Optional() {
		return 0, false
	}
	waited, ok := r.writer.Waiting(spec.String())
	return r.observer.lateAfter() - waited, ok
}

// warnings are the conditions that the decision cannot know of.
func (r *reconciler) warnings(plan rotation.Plan) []provider.Condition {
	var conditions []provider.Condition
	for _, denial := range r.writer.Denials() {
		conditions = append(conditions, engine.Warning(provider.ReasonPermissionMissing, denial.Object, denial.Message))
	}
	for _, s := range r.unowned(plan) {
		if err := s.writer.ownerErr(); err != nil {
			message := s.String() + " has no owner reference, because " + err.Error()
			conditions = append(conditions, engine.Warning(provider.ReasonOwnerNotSet, s.String(), message))
		}
	}
	return conditions
}

// unowned returns the managed Secrets that lack the configured owner.
func (r *reconciler) unowned(plan rotation.Plan) []*secret {
	all := append([]*secret{r.observer.main}, r.observer.extras...)
	return slices.DeleteFunc(all, func(s *secret) bool { return !slices.Contains(plan.Unowned, s.name) })
}
