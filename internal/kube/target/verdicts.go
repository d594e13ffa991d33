package target

import (
	"errors"
	"fmt"
	"slices"

	"github.com/livecert/livecert/internal/engine"
	"github.com/livecert/livecert/internal/engine/serving"
	"github.com/livecert/livecert/provider"
)

var errNoEntry = errors.New("no required target has an entry for this server")

// A RefusalFunc says why the callers of a bundle would refuse the certificate
// that they are served, or returns nil if they would accept it.
type RefusalFunc func(*Assessment, *Bundle) error

// Verdicts says of each object whether it accepts what is served, and warns of
// those that do not. There is no warning for a bundle of which isTemporary is
// true, so that an orderly start or change of CA is silent.
func (all Assessments) Verdicts(reporter Reporter, refusal RefusalFunc, isTemporary func(*Assessment, *Bundle) bool) ([]provider.Verdict, []provider.Condition) {
	verdicts := make([]provider.Verdict, 0, len(all))
	var conditions []provider.Condition
	for i := range all {
		a := &all[i]
		name := a.Spec.String()
		refusals := a.refusals(a.judged(), refusal)
		accepts := len(a.Ours) > 0 && a.Problem == nil && len(refusals) == 0

		// The rotator's reads fail in every outage, which says nothing about a bundle.
		if a.ReadErr == nil || reporter == Guard {
			verdicts = append(verdicts, provider.Verdict{Target: name, Optional: a.Spec.Optional() || a.foreign, Accepts: accepts})
		}
		for _, r := range refusals {
			conditions = append(conditions, r.conditions(a, reporter, isTemporary)...)
		}
		if a.Deferred != "" && (a.IsStuck() || len(refusals) > 0) {
			conditions = append(conditions, engine.Warning(provider.ReasonWebhookInterceptsTarget, name, a.Deferred))
		}
	}
	return verdicts, conditions
}

// judged returns the bundles by which an object's verdict goes. Those that are
// never called count only if it has no others.
func (a *Assessment) judged() []Bundle {
	if called, _ := partition(a.Ours, Bundle.IsCalled); len(called) > 0 {
		return called
	}
	return a.Ours
}

// NotReady returns what stands in the way of a pod's first readiness, or nil.
func (all Assessments) NotReady(refusal RefusalFunc) error {
	var obstacles []error
	for i := range all {
		a := &all[i]
		if !a.HasSay() || a.Deferred != "" {
			continue
		}
		if a.ReadErr != nil {
			obstacles = append(obstacles, fmt.Errorf("%s: %w", a.Spec, a.ReadErr))
		}
		for _, r := range a.refusals(a.Callers, refusal) {
			obstacles = append(obstacles, r.describe(a))
		}
	}
	if len(obstacles) > 0 {
		return serving.Join(obstacles...)
	}
	return all.checkForTypos()
}

// checkForTypos fails if there are required targets, and none has an entry for
// this server. With a misspelt name or host nothing would have a say, and the pod
// would be ready although nobody trusts it.
func (all Assessments) checkForTypos() error {
	var causes []error
	for i := range all {
		a := &all[i]
		switch {
		case a.Spec.Optional():
		case len(a.Ours) > 0, a.ReadErr != nil && a.Deferred != "":
			return nil
		case !a.Exists:
			causes = append(causes, a.Spec.Missing())
		default:
			causes = append(causes, fmt.Errorf("%s: %w", a.Spec, a.Problem))
		}
	}
	if len(causes) == 0 {
		return nil
	}
	return fmt.Errorf("%w: %w", errNoEntry, serving.Join(causes...))
}

// A sharedRefusal is one cause, with the bundles of an object that refuse for it.
// A configuration with twenty entries then takes one line in the log.
type sharedRefusal struct {
	cause   error
	bundles []*Bundle
}

func (a *Assessment) refusals(bundles []Bundle, refusal RefusalFunc) []sharedRefusal {
	var refusals []sharedRefusal
	for i := range bundles {
		b := &bundles[i]
		cause := refusal(a, b)
		if cause == nil {
			continue
		}
		same := slices.IndexFunc(refusals, func(r sharedRefusal) bool { return r.cause.Error() == cause.Error() })
		if same < 0 {
			refusals = append(refusals, sharedRefusal{cause, []*Bundle{b}})
		} else {
			refusals[same].bundles = append(refusals[same].bundles, b)
		}
	}
	return refusals
}

func (r sharedRefusal) describe(a *Assessment) error {
	names := make([]string, len(r.bundles))
	for i, b := range r.bundles {
		names[i] = b.Name
	}
	return fmt.Errorf("%s would refuse what is being served: %w", a.Describe(names...), r.cause)
}

// conditions has the object as its subject under Guard, and each entry under the rotator.
func (r sharedRefusal) conditions(a *Assessment, reporter Reporter, isTemporary func(*Assessment, *Bundle) bool) []provider.Condition {
	var conditions []provider.Condition
	for _, b := range r.bundles {
		if !b.IsCalled() || isTemporary(a, b) {
			continue
		}
		if reporter == Guard {
			return warning(provider.ReasonTargetRefuses, a.Spec.String(), "%v", r.describe(a))
		}
		entry := a.EntryName(b)
		conditions = append(conditions, warning(provider.ReasonTargetRefuses, entry, "%s would refuse what is served: %v", entry, r.cause)...)
	}
	return conditions
}
