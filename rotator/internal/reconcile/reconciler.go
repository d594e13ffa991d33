// Package reconcile is the rotator's I/O. It reads the Secrets and targets, asks
// package protocol what to do, sends the writes, and tells the provider what to serve.
package reconcile

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/livecert/livecert/internal/engine"
	"github.com/livecert/livecert/internal/kube/inject"
	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/rotation"
	"github.com/livecert/livecert/provider"
)

const (
	// Certificates' dates are compared on a tick, not with a timer set for the
	// day, because timers stop while a machine is suspended.
	slowestTick = time.Second
	fastestTick = 10 * time.Millisecond
	// busyTick applies during a wait that is shorter than a tick, as before a restore.
	busyTick = 50 * time.Millisecond
	maxSteps = 16
)

// A reconciler does one replica's reading, deciding and writing.
type reconciler struct {
	*observer
	writer *inject.Writer
	access *inject.Access
	events *events
	// publish gets what to serve and to report, after every decision.
	publish func(rotation.Served, rotation.Plan)

	memory  rotation.Memory
	started time.Time
	// steps are the latest that the CAs have taken. To come back to one, as when
	// an old copy of the Secret keeps being applied, is a fight and not progress.
	steps []rotation.Progress
	// planned is the write to the CA's Secret that waits for its reads, if any.
	planned plannedWrite
}

func newReconciler(config *rotation.Config, api *api, events *events, publish func(rotation.Served, rotation.Plan)) *reconciler {
	o := newObserver(config, api)
	return &reconciler{
		observer: o, events: events, publish: publish,
		writer: inject.NewWriter(o.wakeUp),
		access: inject.NewAccess(api.targets, o.wakeUp, writePermissions(config)...),
	}
}

func writePermissions(config *rotation.Config) []target.Permission {
	var needs []target.Need
	for _, subject := range slices.Concat([]rotation.Subject{config.Main}, config.Extras) {
		needs = append(needs, target.SecretNeeds(subject.Secret, target.Kept)...)
	}
	for _, spec := range config.Targets {
		needs = append(needs, spec.Needs(target.Injected)...)
	}
	return target.Reviewed(needs)
}

func (r *reconciler) run(ctx context.Context) {
	var reviewing sync.WaitGroup
	reviewing.Go(func() { r.access.Run(ctx) })
	defer reviewing.Wait()
	defer r.writer.Wait()
	defer r.reading.Wait()

	r.started = time.Now()
	tick := min(slowestTick, max(fastestTick, min(r.config.Settle/4, r.config.Overlap/4, r.config.LeafLifetime/20, r.config.CALifetime/50)))
	for ctx.Err() == nil {
		pause := tick
		if busy := r.reconcile(ctx); busy {
			pause = min(tick, busyTick)
		}
		select {
		case <-r.wake:
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
}

// reconcile is one round. It says whether the next should come soon.
func (r *reconciler) reconcile(ctx context.Context) (busy bool) {
	round := time.Now()
	r.refresh(ctx)
	if ctx.Err() != nil || !r.othersReadSince(r.started, false) {
		return true // Reads fail when we stop, and the first ones may be under way.
	}
	r.noteProgress()
	view, now := r.view(), time.Now()
	plan := rotation.Decide(r.config, view, &r.memory, rotation.Time{Wall: now.Round(0), Mono: now.Sub(r.started)})
	plan.Findings = append(plan.Findings, r.warnings()...)
	r.publish(r.memory.Served(), plan)
	r.events.findings(view.Main.Object, plan.Findings)
	r.write(ctx, view, plan, round)
	return plan.Recheck || !view.Main.Recorded && view.Main.Refusal == nil
}

func (r *reconciler) noteProgress() {
	if step := r.main.stored.Progress(); step != (rotation.Progress{}) && !slices.Contains(r.steps, step) {
		r.steps = append(r.steps[max(0, len(r.steps)-maxSteps):], step)
		r.writer.Progress()
	}
}

func (r *reconciler) view() *rotation.View {
	secretView := func(s *secretObject) rotation.SecretView {
		return rotation.SecretView{Stored: s.stored, Access: rotation.Access{ReadErr: s.last.err, WriteErr: r.writer.Err(s.String())}}
	}
	view := &rotation.View{Main: secretView(r.main), Skew: r.skew, NamespaceLabels: r.namespaceLabels}
	for _, extra := range r.extras {
		view.Extras = append(view.Extras, secretView(extra))
	}
	for _, m := range r.members() {
		access := rotation.Access{ReadErr: m.ReadErr, WriteErr: r.writer.Err(m.Spec.String())}
		if access.WriteErr == nil && m.Spec.Optional() && r.writer.Waiting(m.Spec.String()) > r.lateAfter() {
			access.WriteErr = errLate // So that it holds up no rotation.
		}
		view.Targets = append(view.Targets, rotation.TargetView{Object: target.Of(m), WriteErr: access.WriteErr})
	}
	return view
}

func (r *reconciler) warnings() []provider.Condition {
	var findings []provider.Condition
	warn := func(reason provider.Reason, subject, message string) {
		findings = append(findings, engine.Warning(reason, subject, message))
	}
	for _, denial := range r.access.Denials() {
		warn(provider.ReasonPermissionMissing, denial.Object, denial.Message)
	}
	for _, s := range slices.Concat([]*secretObject{r.main}, r.extras) {
		if err := s.writer.ownerErr(); err != nil && r.lacksOwner(s) {
			warn(provider.ReasonOwnerNotSet, s.String(), s.String()+" has no owner reference, because "+err.Error())
		}
	}
	return findings
}
