package reconcile

import (
	"context"
	"time"

	"github.com/livecert/livecert/internal/kube/inject"
	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/rotation"
)

// A plannedWrite says since when a write has been planned on that version.
type plannedWrite struct {
	version string
	since   time.Time
}

// write starts those of a plan's writes that are due. A watch may lag, so none
// goes out on the word of a read from before it was planned. All rest on the
// CA's Secret, and a write to that Secret rests on every other object too.
func (r *reconciler) write(ctx context.Context, view *rotation.View, plan rotation.Plan, round time.Time) {
	if !r.isDue(r.main, plan.Main) {
		r.planned = plannedWrite{}
	} else {
		if r.planned.since.IsZero() || r.planned.version != r.main.last.version {
			r.planned = plannedWrite{version: r.main.last.version, since: round}
		}
		if r.othersReadSince(r.planned.since, restsOnWaits(plan.Main)) && r.readSince(round, r.main.object) {
			r.planned = plannedWrite{}
			r.putSecret(ctx, r.main, plan.Main, !view.Main.Recorded && plan.Main.Reason != rotation.ReasonRestored)
		}
	}
	r.addOwner(ctx, r.main, plan.Main)

	for i, extra := range r.extras {
		if w := plan.Extras[i]; r.isDue(extra, w) && r.readSince(round, r.main.object) {
			r.putSecret(ctx, extra, w, extra.stored.Leaf == nil)
		}
		r.addOwner(ctx, extra, plan.Extras[i])
	}

	for i, t := range view.Targets {
		if w := plan.Bundles[i]; w == nil {
			r.writer.Idle(t.Object.Spec.String())
		} else if r.writer.Due(t.Object.Spec.String(), w.ResourceVersion) && r.readSince(round, r.main.object) {
			r.patchTarget(ctx, target.Member{Spec: t.Object.Spec, Object: t.Object}, w)
		}
	}
	r.writer.Rest(ctx, time.Since(r.refreshed))
}

// restsOnWaits is true of the writes that a failed read would set back.
func restsOnWaits(w *rotation.SecretWrite) bool {
	return w.Reason == rotation.ReasonPromoted || w.Reason == rotation.ReasonPruned || w.Reason == rotation.ReasonCheckpoint
}

func (r *reconciler) isDue(s *secretObject, w *rotation.SecretWrite) bool {
	if w == nil {
		r.writer.Idle(s.String())
		return false
	}
	return r.writer.Due(s.String(), s.last.version)
}

func (r *reconciler) putSecret(ctx context.Context, s *secretObject, w *rotation.SecretWrite, isFirstFill bool) {
	secret, err := w.Build()
	isCheckpoint := w.Reason == rotation.ReasonCheckpoint
	r.start(ctx, s.object, inject.Write{
		Object: s.String(), Version: s.last.version,
		Routine: isCheckpoint || w.Reason == rotation.ReasonIssued, BestEffort: isCheckpoint,
		Rivals: target.SecretRivals(s.stored.Object, secret),
		Send: func(ctx context.Context) error {
			if err != nil {
				return err
			}
			stored, err := s.writer.put(ctx, secret, isFirstFill)
			if err == nil && !isCheckpoint {
				r.events.wrote(stored, w.Notice)
			}
			return err
		},
	})
}

// addOwner gives the owner reference a write of its own, if none is planned.
func (r *reconciler) addOwner(ctx context.Context, s *secretObject, planned *rotation.SecretWrite) {
	if planned != nil || !r.lacksOwner(s) || !s.writer.mayTryOwner() || !r.writer.Due(s.String(), s.last.version) {
		return
	}
	secret := s.stored.Object
	r.start(ctx, s.object, inject.Write{
		Object: s.String(), Version: s.last.version, Routine: true, BestEffort: true,
		Send: func(ctx context.Context) error {
			stored, err := s.writer.updateWithOwner(ctx, secret, false)
			if err == nil {
				r.events.wrote(stored, rotation.Notice{Reason: rotation.ReasonSecretUpdated, Message: "Added the owner of " + s.String()})
			}
			return err
		},
	})
}

func (r *reconciler) lacksOwner(s *secretObject) bool {
	isManaged := func(s *secretObject) bool {
		return s.last.err == nil && s.stored.Object != nil && s.stored.Refusal == nil
	}
	return isManaged(r.main) && r.main.stored.Recorded && isManaged(s) && r.config.LacksOwner(s.stored.Object)
}

func (r *reconciler) patchTarget(ctx context.Context, m target.Member, w *rotation.BundleWrite) {
	secret, t := r.main.stored.Object, r.targetNamed[m.Spec.Target()]
	write := inject.PatchWrite(r.api.targets, m, target.Patch{Changes: w.Changes}, func() { r.events.wrote(secret, w.Notice) })
	if !t.spec.HasSelector() {
		r.start(ctx, t.object, write)
	} else if t.pending == nil {
		r.writer.Start(ctx, write) // Its watch will show the result.
	}
}

// start sends w, and has obj read again afterwards. While a read of obj is under
// way it does nothing, since that read may show w to be needless.
func (r *reconciler) start(ctx context.Context, obj *object, w inject.Write) {
	if obj.pending != nil {
		return
	}
	send := w.Send
	w.Send = func(ctx context.Context) error {
		defer obj.disturbed.Store(true)
		return send(ctx)
	}
	r.writer.Start(ctx, w)
}
