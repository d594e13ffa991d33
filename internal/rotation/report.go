package rotation

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/livecert/livecert/internal/engine"
	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/internal/rotation/adopt"
	"github.com/livecert/livecert/internal/rotation/format"
	"github.com/livecert/livecert/internal/rotation/stopwatch"
	"github.com/livecert/livecert/provider"
)

// A report is what a decision tells people, through the provider's snapshot.
type report struct {
	conditions []provider.Condition
	status     provider.Rotation
	verdicts   []provider.Verdict
	// requeueAfter is how soon time alone could change the report, or zero.
	requeueAfter time.Duration

	added map[conditionID]bool
}

type conditionID struct {
	reason  provider.Reason
	subject string
}

// newReport describes in, given the writes of plan. waiting are the conditions of the CA's own decision.
func newReport(in *input, plan Plan, b *backup, sv *server, waiting []provider.Condition) *report {
	r := &report{added: map[conditionID]bool{}}
	r.status.Secret = in.config.Main.Secret.String()
	r.addAccess(in.main)
	r.add(waiting...)
	if in.state != nil {
		for _, extra := range in.extras {
			r.addAccess(extra)
		}
	}
	if in.clockIsWrong {
		err := fmt.Errorf("this replica's clock is more than %s from the API server's, so it issues no certificates", format.Backdate)
		r.add(engine.Failure(provider.ReasonClockSkew, in.main.name(), err))
	}
	r.addTargets(in, plan)
	r.addVerdicts(in, plan, sv)
	if s := b.latestState(in); s != nil {
		r.addPhase(in, s)
	}
	r.addAnnotations(in)
	return r
}

// add drops a repeat, as when a promotion and a prune wait for the same target.
func (r *report) add(conditions ...provider.Condition) {
	for _, c := range conditions {
		id := conditionID{c.Reason, c.Subject}
		if !r.added[id] {
			r.added[id] = true
			r.conditions = append(r.conditions, c)
		}
	}
}

func (r *report) warn(reason provider.Reason, subject, message string) {
	r.add(engine.Warning(reason, subject, message))
}

func (r *report) addAccess(s secret) {
	name := s.name()
	switch {
	case s.ReadErr != nil:
		r.add(engine.Failure(provider.ReasonSecretFailed, name, fmt.Errorf("get %s: %w", name, s.ReadErr)))
	case s.Refusal != nil:
		r.add(engine.Failure(provider.ReasonSecretRefused, name, fmt.Errorf("refusing to manage %s: %w", name, s.Refusal)))
	case errors.Is(s.WriteErr, target.ErrFight):
		r.add(engine.Failure(provider.ReasonWriteFight, name, fmt.Errorf("write %s: %w", name, s.WriteErr)))
	case s.WriteErr != nil:
		r.add(engine.Failure(provider.ReasonSecretFailed, name, fmt.Errorf("write %s: %w", name, s.WriteErr)))
	}
}

func (r *report) addTargets(in *input, plan Plan) {
	name := in.main.name()
	if len(in.targets.all) == 0 {
		r.warn(provider.ReasonNoTargets, name, fmt.Sprintf(
			"there are no targets, so only clients that read ca.crt of %s trust the CA: list the webhook configurations in Options.Targets", name))
	}
	r.add(in.targets.all.Conditions(target.Rotator)...)
	for i := range in.targets.all {
		t := &in.targets.all[i]
		isPending := plan.Bundles[i] != nil || in.state == nil
		r.status.Targets = append(r.status.Targets, provider.TargetStatus{Name: t.Spec.String(), Optional: t.Spec.Optional(), State: targetState(t, isPending)})
	}

	// A webhook that must admit writes to its own Secret cannot serve before those succeed.
	if in.main.Status == adopt.Unreadable {
		return
	}
	for t, bundle := range in.targets.ourBundles() {
		if !bundle.GuardsSecrets() {
			continue
		}
		if bundle.MayIntercept(in.config.secretWith(in.config.Main.Secret, in.base, nil), in.namespaceLabels) {
			r.warn(provider.ReasonWebhookInterceptsSecret, t.EntryName(&bundle), fmt.Sprintf(
				"webhook %s of %s may intercept writes to %s, which blocks the install, and every repair once the webhook is down: exclude it with namespaceSelector or objectSelector",
				bundle.Name, t.Spec, name))
		}
	}
}

func targetState(t *target.Assessment, isPending bool) provider.TargetState {
	switch {
	case errors.Is(t.ReadErr, target.ErrUnread):
		return provider.TargetPending
	case t.IsStuck():
		return provider.TargetFailed
	case !t.Exists:
		return provider.TargetMissing
	case t.Problem != nil:
		return provider.TargetUnusable
	case isPending:
		return provider.TargetPending
	default:
		return provider.TargetInjected
	}
}

// addVerdicts says of each target whether it accepts what is served. An orderly start gives no warning.
func (r *report) addVerdicts(in *input, plan Plan, sv *server) {
	isIssuing := plan.Main != nil && !in.main.isStuck()
	for i, extra := range in.extras {
		if plan.Extras[i] != nil && !extra.isStuck() {
			isIssuing = true
		}
	}
	isInjecting := map[*target.Object]bool{}
	for i := range in.targets.all {
		if t := &in.targets.all[i]; plan.Bundles[i] != nil && !t.IsStuck() {
			isInjecting[t.Object] = true
		}
	}

	refusal := func(_ *target.Assessment, bundle *target.Bundle) error { return sv.refusal(in, bundle) }
	needsNoWarning := func(t *target.Assessment, bundle *target.Bundle) bool {
		if bundle.Host != "" && !in.targets.covers(bundle.Host) {
			return true // It is reported as HostNotCovered.
		}
		isBeingCured := isIssuing || isInjecting[t.Object]
		return sv.served.Leaf == nil || (sv.served.NotReady != nil && isBeingCured)
	}
	verdicts, conditions := in.targets.all.Verdicts(target.Rotator, refusal, needsNoWarning)
	r.verdicts = verdicts
	r.add(conditions...)
	r.requeueAfter = stopwatch.Soonest(r.requeueAfter, until(sv.verdicts.Again(), in.now))
}

func (r *report) addPhase(in *input, s *format.State) {
	r.status.Phase = s.Phase()
	r.status.CANotAfter = s.Expiring().NotAfter
	if s.Phase() == provider.PhaseSteady || in.clockIsWrong {
		return
	}
	schedule := in.config.schedule()
	if due := schedule.OverdueTime(s, in.now); !in.now.After(due) {
		r.requeueAfter = stopwatch.Soonest(r.requeueAfter, due.Sub(in.now)+time.Nanosecond)
		return
	}
	r.status.Overdue = true
	r.warn(provider.ReasonRotationOverdue, in.main.name(), fmt.Sprintf(
		"the rotation that began at %s is still %s, so the old CA is still trusted: see what it waits for, and that some pod stays up for %s",
		trust.Date(s.Began()), s.Phase(), schedule.Wait(s, in.now)))
}

// addAnnotations keeps a request that will never be met from passing in silence.
func (r *report) addAnnotations(in *input) {
	nameOf := func(key string, s secret) string {
		return fmt.Sprintf("annotation %s of %s", trust.Quote(key), s.name())
	}
	if in.main.Object != nil {
		for _, key := range format.UnknownAnnotations(in.main.Object.Annotations) {
			name := nameOf(key, in.main)
			r.warn(provider.ReasonUnknownAnnotation, name, fmt.Sprintf("%s is unknown, and has no effect: remove it; a rotation is asked for with %s",
				name, strings.Join(format.RequestAnnotations(), " or ")))
		}
	}
	for _, extra := range in.extras {
		if extra.Object == nil || extra.Refusal != nil {
			continue
		}
		for _, key := range format.RequestAnnotations() {
			// Options.Annotations go on every Secret, and so are in the right place too.
			if extra.Object.Annotations[key] != "" && in.config.Annotations[key] == "" {
				name := nameOf(key, extra)
				r.warn(provider.ReasonUnknownAnnotation, name, fmt.Sprintf("%s has no effect there: move it to %s, which holds the CA", name, in.main.name()))
			}
		}
	}
}
