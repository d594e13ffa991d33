package reconcile

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/livecert/livecert/internal/kube/inject"
	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/rotation"
	"github.com/livecert/livecert/internal/rotation/format"
)

// A plannedWrite says since when a write has been due on one version of the CA's Secret.
type plannedWrite struct {
	version string
	since   time.Time
}

// writes turns a plan into requests. A watch may lag, so none of them goes out on its
// word alone. Every write rests on a live read of the CA's Secret in this round, and a
// step in that Secret also on live reads of all other objects before that.
func (r *reconciler) writes(view *rotation.View, plan rotation.Plan) []inject.Write {
	isConfirmed := func() bool { return r.awaitConfirmation(view) }
	var writes []inject.Write
	addSecret := func(s *secret, stored *format.Secret, planned *rotation.SecretWrite, isReady func() bool) {
		if planned != nil {
			writes = append(writes, r.secretWrite(s, stored, planned, isReady))
		} else if slices.Contains(plan.Unowned, s.name) && s.writer.untilOwnerRetry() <= 0 {
			writes = append(writes, r.ownerWrite(s, stored.Object, isConfirmed))
		}
	}

	main := r.observer.main
	if plan.Main == nil || main.reader.err != nil || r.planned.version != versionOf(view.Main.Secret) {
		r.planned = plannedWrite{}
	}
	addSecret(main, view.Main.Secret, plan.Main, func() bool { return r.awaitAllReads(view, plan.Main) })
	for i, extra := range r.observer.extras {
		addSecret(extra, view.Extras[i].Secret, plan.Extras[i], isConfirmed)
	}
	for i, planned := range plan.Bundles {
		if planned != nil {
			writes = append(writes, r.bundleWrite(view.Targets[i].Object, planned, view.Main.Object, isConfirmed))
		}
	}
	return writes
}

// awaitConfirmation says whether view has the CA's Secret from a live read. If not, it
// requests one for the next round.
func (r *reconciler) awaitConfirmation(view *rotation.View) bool {
	if view.Unconfirmed {
		r.observer.main.reader.request()
	}
	return !view.Unconfirmed
}

// awaitAllReads says whether everything in view has been read live since write became
// due, the CA's Secret last. If not, it requests the next of those reads.
func (r *reconciler) awaitAllReads(view *rotation.View, write *rotation.SecretWrite) bool {
	if r.observer.main.reader.err != nil {
		return false // The other reads would be old by the time that this one works.
	}
	if r.planned.since.IsZero() {
		r.planned = plannedWrite{version: versionOf(view.Main.Secret), since: time.Now()}
	}
	// To give up on a required object would restart a wait, or spoil an orderly start.
	awaitRequired := write.EndsWait || write.FirstFill
	if !r.observer.awaitReadsSince(r.planned.since, awaitRequired) || !r.awaitConfirmation(view) {
		return false
	}
	r.planned = plannedWrite{}
	return true
}

// secretWrite carries out planned. It makes the Secret only once the write is due and
// isReady, because that may generate keys.
func (r *reconciler) secretWrite(s *secret, stored *format.Secret, planned *rotation.SecretWrite, isReady func() bool) inject.Write {
	prepare := func(write *inject.Write) bool {
		if !isReady() {
			return false
		}
		next, buildErr := planned.Build()
		write.Rivals = target.SecretRivals(stored.Object, next)
		write.Send = thenRead(s.reader, func(ctx context.Context) error {
			if buildErr != nil {
				return buildErr
			}
			written, err := s.writer.put(ctx, next, planned.FirstFill)
			if err == nil && !planned.Bookkeeping {
				r.events.recordWrite(written, planned.Notice)
			}
			return err
		})
		return true
	}
	return inject.Write{
		Object:     s.String(),
		Version:    versionOf(stored),
		Routine:    planned.Bookkeeping || planned.Reason == rotation.ReasonIssued,
		BestEffort: planned.Bookkeeping,
		Prepare:    prepare,
	}
}

// ownerWrite adds the owner reference to a Secret that needs no other write.
func (r *reconciler) ownerWrite(s *secret, object *corev1.Secret, isReady func() bool) inject.Write {
	send := func(ctx context.Context) error {
		written, err := s.writer.updateWithOwner(ctx, object, false)
		if err == nil {
			r.events.recordWrite(written, rotation.Notice{Reason: rotation.ReasonSecretUpdated, Message: "Added the owner of " + s.String()})
		}
		return err
	}
	return inject.Write{
		Object:     s.String(),
		Version:    object.ResourceVersion,
		Routine:    true,
		BestEffort: true,
		Prepare:    func(*inject.Write) bool { return isReady() },
		Send:       thenRead(s.reader, send),
	}
}

// bundleWrite patches object. Its Event goes on main, the CA's Secret.
func (r *reconciler) bundleWrite(object *target.Object, planned *rotation.BundleWrite, main *corev1.Secret, isReady func() bool) inject.Write {
	onAccepted := func() { r.events.recordWrite(main, planned.Notice) }
	write := inject.PatchWrite(r.observer.targets, object, target.Patch{Changes: planned.Changes}, onAccepted)
	write.Prepare = func(*inject.Write) bool { return isReady() }
	// A selector's objects are too many to list after each write. Their watch will show it.
	if !object.Spec.IsSelected() {
		write.Send = thenRead(r.observer.targetReaders[object.Spec.Target()], write.Send)
	}
	return write
}

// thenRead has the object read again after send, since the watch may be slow to show
// its result. A refusal has changed nothing, so it needs no read.
func thenRead(object *reader, send func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		err := send(ctx)
		if !apierrors.IsForbidden(err) {
			object.request()
		}
		return err
	}
}

// untilNextDecision is plan.RequeueAfter, or less if before then an owner is to be tried
// again, or the write to an optional object will be late. No event marks either.
func (r *reconciler) untilNextDecision(view *rotation.View, plan rotation.Plan) time.Duration {
	soonest := plan.RequeueAfter
	for _, s := range r.unowned(plan) {
		if left := s.writer.untilOwnerRetry(); left > 0 {
			soonest = min(soonest, left)
		}
	}
	for _, t := range view.Targets {
		if left, ok := r.patienceFor(t.Object.Spec); ok && t.WriteErr == nil {
			soonest = min(soonest, left)
		}
	}
	return soonest
}
