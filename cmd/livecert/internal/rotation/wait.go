package rotation

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/livecert/livecert/cmd/livecert/internal/command"
	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/provider"
)

// maxSearchInterval spares the API server during a long stall, since a search lists every CRD.
const maxSearchInterval = 15 * time.Second

var (
	errWithdrawn = errors.New("the request was withdrawn")
	errStuck     = errors.New("the rotation is stuck")
)

// intervals set the pace of a wait.
type intervals struct {
	// poll is the time between two reads of the Secret.
	poll time.Duration
	// explain is how long a step may take before the wait looks for what holds it up.
	explain time.Duration
	// giveUp is how long a phase must have lasted before a wait with no timeout can end.
	giveUp time.Duration
}

// A waiter follows one request, by polling the report that status prints.
type waiter struct {
	cluster    *cluster
	intervals  intervals
	out        *progress
	annotation string
	// requested is the report from the moment of the request.
	requested *report

	// latest is the last report on a sound Secret, and phaseSeenAt is when its phase first showed.
	latest      *report
	phaseSeenAt time.Time
	searchedAt  time.Time
	// pollErr is why the last poll gave no report, or nil.
	pollErr error
}

func newWaiter(c *cluster, annotation string, requested *report, intervals intervals, out *progress) *waiter {
	return &waiter{
		cluster:     c,
		intervals:   intervals,
		out:         out,
		annotation:  annotation,
		requested:   requested,
		latest:      requested,
		phaseSeenAt: c.now(),
	}
}

// wait returns nil once the old CAs are gone. A timeout of zero means none.
func (w *waiter) wait(interruptible context.Context, timeout time.Duration) error {
	ctx := interruptible
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	err := wait.PollUntilContextCancel(ctx, w.intervals.poll, true, func(ctx context.Context) (bool, error) {
		done, err := w.poll(ctx)
		if !done && err == nil && timeout == 0 && w.isStuck() {
			return false, errStuck
		}
		return done, err
	})

	exitCode := command.ExitProblem
	switch {
	case err == nil:
		w.sayDone()
		return nil
	case interruptible.Err() != nil:
		w.out.say("stopped", "interrupted; the request stands, and the rotation goes on")
		exitCode = exitInterrupted
	case errors.Is(err, errWithdrawn):
		w.out.say("failed", "the annotation "+w.annotation+" was removed before a replica took it up")
	case errors.Is(err, errStuck), ctx.Err() != nil:
		w.out.say("failed", "gave up waiting, though the request stands: "+w.obstacle())
	default:
		return err
	}
	w.out.sayHowToFollow()
	return command.ExitStatus(exitCode)
}

// poll makes one report, and prints what is new in it. A failed read does not
// end the wait, because even a denial can come from an API server that restarts.
func (w *waiter) poll(ctx context.Context) (done bool, err error) {
	err = w.refresh(ctx)
	if ctx.Err() != nil {
		return false, ctx.Err()
	}
	w.pollErr = err
	switch {
	case err != nil:
		w.out.warn(err)
		return false, nil
	case w.isWithdrawn():
		return false, errWithdrawn
	case !w.needsSearch():
		return false, nil
	}
	return w.search(ctx)
}

// refresh reads the Secret. If that fails or shows no change, the last report is
// only brought forward to the present, so that its step can still become overdue.
func (w *waiter) refresh(ctx context.Context) error {
	seen, err := w.cluster.readSecret(ctx)
	if err == nil {
		err = seen.damage
	}
	if err != nil || seen.secret.ResourceVersion == w.latest.seen.secret.ResourceVersion {
		seen = w.latest.seen
		seen.at = w.cluster.now()
	}
	w.update(newReport(seen))
	return err
}

// update makes r the latest report, and prints its phase if that is new.
func (w *waiter) update(r *report) {
	previous := w.latest
	w.latest = r
	if r.Generation == previous.Generation && r.Phase == previous.Phase {
		return
	}
	w.phaseSeenAt = w.cluster.now()
	w.searchedAt = time.Time{}

	state := r.seen.state
	switch r.Phase {
	case provider.PhaseStaged:
		w.out.say(string(r.Phase), shortName(state.Next.Cert())+" is published"+w.countdown())
	case provider.PhasePromoted:
		w.out.say(string(r.Phase), shortName(state.Signer.Cert())+" signs"+w.countdown())
	default:
		w.out.say(string(r.Phase), shortName(state.Signer.Cert())+" is the only CA in the Secret")
	}
}

// countdown is empty once the wait before the next step has passed.
func (w *waiter) countdown() string {
	left := w.latest.rotationStep().At.Sub(w.cluster.now()).Round(time.Second)
	if left <= 0 {
		return ""
	}
	return fmt.Sprintf("; the next step is due in %s", left)
}

// needsSearch says whether the bundles and the Events matter now. They do at the
// end, and while a step is slow. Searches grow rarer the longer a phase lasts.
func (w *waiter) needsSearch() bool {
	if !w.isPruned() && !w.isSlow() {
		return false
	}
	return w.since(w.searchedAt) >= min(w.since(w.phaseSeenAt)/4, maxSearchInterval)
}

func (w *waiter) search(ctx context.Context) (done bool, err error) {
	r, err := w.cluster.search(ctx, w.latest.seen)
	if ctx.Err() != nil {
		return false, ctx.Err()
	}
	if err == nil {
		err = r.seen.damage
	}
	if err != nil {
		w.out.warn(err)
		return false, nil
	}
	w.update(r)
	w.searchedAt = w.cluster.now()

	listErrs := r.seen.listErrs
	if w.isPruned() && len(w.keepers()) == 0 {
		if len(listErrs) == 0 {
			return true, nil
		}
		if allForbidden(listErrs) {
			w.out.warnOfOtherTrust(r)
			return false, fmt.Errorf("the old CA is gone from the Secret, but not every bundle can be read: %w", errors.Join(listErrs...))
		}
	}
	w.out.warn(listErrs...)
	if w.isSlow() {
		w.explain()
	}
	return false, nil
}

func allForbidden(errs []error) bool {
	return !slices.ContainsFunc(errs, func(err error) bool { return !apierrors.IsForbidden(err) })
}

// explain prints what is known to hold the rotation up. A step that is merely
// past its earliest time gets no line: each replica times a wait from its own
// view of the bundles, so a healthy step often comes some seconds after that.
func (w *waiter) explain() {
	step := w.latest.rotationStep()
	switch {
	case w.isUnclaimed(), w.isPruned():
		w.out.say("waiting", w.obstacle())
	case step.Overdue:
		w.out.say("overdue", step.describeDelay())
	}
	if !w.isPruned() {
		for _, object := range w.latest.behind() {
			w.out.say("warning", object+" has not followed the Secret")
		}
	}
	for _, e := range w.latest.seen.events {
		if w.isRelevant(e) {
			w.out.say("warning", e.Reason+": "+e.Message)
		}
	}
}

// isRelevant says whether an Event is a warning about this rotation, or about
// the one that the request is queued behind.
func (w *waiter) isRelevant(e event) bool {
	if e.Type != corev1.EventTypeWarning {
		return false
	}
	// What held an earlier phase up has given way.
	if e.Reason == string(provider.ReasonRotationWaiting) && e.Time.Before(w.latest.Since) {
		return false
	}
	request := w.requested.request(w.annotation)
	if request == nil || request.Queued {
		return !e.Time.Before(w.requested.Since)
	}
	return !e.Time.Before(request.Since)
}

// obstacle says why the wait is not over.
func (w *waiter) obstacle() string {
	step := w.latest.rotationStep()
	switch {
	case w.pollErr != nil:
		return w.pollErr.Error()
	case w.isUnclaimed():
		return "no replica has taken the request up; see that one is running, and what it logs"
	case w.isPruned() && len(w.keepers()) > 0:
		return "the old CA is still in " + strings.Join(w.keepers(), ", ")
	case w.isPruned():
		return "the bundles have not been read"
	case step.Overdue:
		return step.describeDelay()
	default:
		return fmt.Sprintf("the rotation is still %s%s", w.latest.Phase, w.countdown())
	}
}

func (w *waiter) since(t time.Time) time.Duration {
	return w.cluster.now().Sub(t)
}

// isWithdrawn says whether someone removed the request before it took effect.
func (w *waiter) isWithdrawn() bool {
	// A Secret that was made anew has no annotation either, and may have the same generation.
	if w.isPruned() {
		return false
	}
	return w.latest.seen.secret.Annotations[w.annotation] == "" && w.latest.Generation == w.requested.Generation
}

// isUnclaimed says whether a replica could take the request up, and none has.
func (w *waiter) isUnclaimed() bool {
	request := w.latest.request(w.annotation)
	return request != nil && !request.Queued
}

// oldCAs are those that the Secret had at the request. The rotation replaces them all.
func (w *waiter) oldCAs() []*x509.Certificate {
	return w.requested.seen.state.Published()
}

func (w *waiter) isOld(ca *x509.Certificate) bool {
	return trust.Contains(w.oldCAs(), ca)
}

// isPruned says whether the Secret is rid of the old CAs.
func (w *waiter) isPruned() bool {
	return !slices.ContainsFunc(w.latest.seen.state.Published(), w.isOld)
}

// isTimed says whether the next step comes by the clock. Every other step should come at once.
func (w *waiter) isTimed() bool {
	return w.latest.Phase != provider.PhaseSteady && !w.isUnclaimed() && !w.isPruned()
}

// isSlow says whether the next step could have come a while ago.
func (w *waiter) isSlow() bool {
	if w.isTimed() && w.since(w.latest.rotationStep().At) <= w.intervals.explain {
		return false
	}
	return w.since(w.phaseSeenAt) > w.intervals.explain
}

// isStuck says whether a wait with no timeout should end.
func (w *waiter) isStuck() bool {
	if w.isTimed() && !w.latest.rotationStep().Overdue {
		return false
	}
	return w.since(w.phaseSeenAt) > w.intervals.giveUp
}

// keepers names the objects from which an old CA has yet to be removed.
func (w *waiter) keepers() []string {
	var objects []string
	for _, h := range w.latest.seen.holders {
		if slices.ContainsFunc(h.retiredCAs(w.latest.seen.state), w.isOld) {
			objects = append(objects, h.spec.String())
		}
	}
	return objects
}

// sayDone also says where an old key may still count, since that is what the
// user needs to know after a leak.
func (w *waiter) sayDone() {
	var leftovers []string
	for _, ca := range w.oldCAs() {
		if objects := objectsWith(w.latest.seen.holders, ca); len(objects) > 0 {
			leftovers = append(leftovers, fmt.Sprintf("the old CA %s is still in %s, which the rotation does not wait for: remove it there once nobody needs it",
				shortName(ca), strings.Join(objects, ", ")))
		}
	}
	done := "the old CA is gone from the bundles"
	if len(leftovers) > 0 {
		done += " that the rotation waits for"
	}
	w.out.say("done", fmt.Sprintf("%s (objects found: %d)", done, len(w.latest.Targets)))
	for _, leftover := range leftovers {
		w.out.say("warning", leftover)
	}
	w.out.warnOfOtherTrust(w.latest)
	if w.cluster.allNamespaces {
		w.out.say("note", "Field targets were not searched")
	} else {
		w.out.say("note", "Field targets were not searched, nor ConfigMaps in other namespaces, which -A includes")
	}
}
