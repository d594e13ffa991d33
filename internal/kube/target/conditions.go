package target

import (
	"errors"
	"fmt"
	"slices"

	"github.com/livecert/livecert/internal/engine"
	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/provider"
)

// ErrFight is wrapped by the [Assessment.WriteErr] of an object whose writes do not last.
var ErrFight = errors.New("another writer keeps undoing our writes")

// A Reporter is a provider that reports on targets. The two differ in a few
// subjects and cures, on which users' alerts may depend.
type Reporter int

// The reporters.
const (
	Guard Reporter = iota
	Rotator
)

// Conditions returns what is wrong with the objects, whatever is being served.
// [Assessments.Verdicts] has the rest.
func (all Assessments) Conditions(reporter Reporter) []provider.Condition {
	var conditions []provider.Condition
	for i := range all {
		a := &all[i]
		conditions = append(conditions, a.accessConditions(reporter)...)
		conditions = append(conditions, a.contentConditions(reporter)...)
		conditions = append(conditions, a.hostConditions(reporter)...)
	}
	return conditions
}

// accessConditions reports a request that failed.
func (a *Assessment) accessConditions(reporter Reporter) []provider.Condition {
	name := a.Spec.String()
	switch {
	case !a.IsStuck() || errors.Is(a.ReadErr, ErrUnread):
		return nil
	case a.ReadErr != nil && reporter == Guard:
		// Guard only watches, so the failure is in its WatchErr already.
		return warning(provider.ReasonTargetFailed, name, "%s: %v", name, a.ReadErr)
	case a.ReadErr != nil:
		return []provider.Condition{engine.Failure(provider.ReasonTargetFailed, name, fmt.Errorf("get %s: %w", name, a.ReadErr))}
	}
	reason := provider.ReasonTargetFailed
	if errors.Is(a.WriteErr, ErrFight) {
		reason = provider.ReasonWriteFight
	}
	verb := "patch"
	if reporter == Guard {
		verb = "inject into"
	}
	return []provider.Condition{engine.Failure(reason, name, fmt.Errorf("%s %s: %w", verb, name, a.WriteErr))}
}

// contentConditions warns of an object that is missing, unusable or never called.
func (a *Assessment) contentConditions(reporter Reporter) []provider.Condition {
	name := a.Spec.String()
	var conditions []provider.Condition
	switch {
	case a.ReadErr != nil:
	case !a.Exists:
		if !a.Spec.Optional() {
			conditions = warning(provider.ReasonTargetMissing, name, "%v", a.Spec.Missing())
		}
	case a.foreign && reporter == Guard:
		conditions = warning(provider.ReasonHostNotCovered, name,
			"%s is left to another server, since the certificate does not cover its host %s: add that name, or narrow the selector",
			name, trust.Quote(a.Others[0].Host))
	case a.Problem != nil:
		conditions = warning(provider.ReasonTargetUnusable, name, "%s: %v", name, a.Problem)
	case len(a.Ours) > 0 && !slices.ContainsFunc(a.Ours, Bundle.IsCalled):
		conditions = warning(provider.ReasonTargetUnusable, name,
			"%s is never called, since %s, so nothing waits for it: if that is for good, leave it out of the targets",
			a.Describe(a.Ours[0].Name), a.Ours[0].NeverCalled)
	}
	if a.TakenList != "" {
		conditions = append(conditions, warning(provider.ReasonListTakenOver, name, "%s: %s", name, a.TakenList)...)
	}
	return conditions
}

// hostConditions warns of each entry that no certificate is for, because a name
// that the user forgot looks just like another server's.
func (a *Assessment) hostConditions(reporter Reporter) []provider.Condition {
	if len(a.Ours) == 0 {
		return nil // The whole object has been reported.
	}
	var conditions []provider.Condition
	warn := func(bundles []Bundle, format string) {
		for i := range bundles {
			entry := a.EntryName(&bundles[i])
			conditions = append(conditions, warning(provider.ReasonHostNotCovered, entry, format, entry, trust.Quote(bundles[i].Host))...)
		}
	}
	if reporter == Guard {
		// An entry that the user named shows as TargetRefuses.
		warn(a.Others, "%s is left to another server, since the certificate does not cover its host %s: add that name, or choose entries with Target.Entries")
		return conditions
	}
	const notCovered = "%s calls %s, which none of the certificates covers: add that name to Services or DNSNames"
	warn(a.uncovered, notCovered)
	warn(a.Others, notCovered+", or, if it is another server's, list this server's entries with Target.Entries")
	return conditions
}

func warning(reason provider.Reason, subject, format string, args ...any) []provider.Condition {
	return []provider.Condition{engine.Warning(reason, subject, fmt.Sprintf(format, args...))}
}
