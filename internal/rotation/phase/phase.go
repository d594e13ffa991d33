// Package phase takes a CA through a rotation. [Decide] chooses the next step, and
// [Staged], [Promoted] and [Pruned] make the state that follows from it.
//
//	              stage                   promote                     prune
//	                │◄──── Settle ───────►│◄──────── Overlap ────────►│
//	phase   steady  │       staged        │         promoted          │  steady
//	bundles  old    │      old, new       │         old, new          │   new
//	served   old    │        old          │ new, cross-signed by old  │   new
//
// In each phase, whatever a replica may be serving verifies against every bundle, so
// the replicas need not switch together.
package phase

import (
	"fmt"
	"slices"
	"time"

	"github.com/livecert/livecert/internal/engine"
	"github.com/livecert/livecert/internal/rotation/format"
	"github.com/livecert/livecert/internal/rotation/issue"
	"github.com/livecert/livecert/internal/rotation/stopwatch"
	"github.com/livecert/livecert/provider"
)

// Input is everything that the next step depends on.
type Input struct {
	State    *format.State
	Schedule format.Schedule
	Now      time.Time
	// Subject is that of the main certificate.
	Subject issue.Subject
	// Annotations are those of the CA's Secret, which may ask for a rotation.
	Annotations map[string]string
	// MayIssue is false while this replica's clock is too wrong to date a certificate.
	MayIssue bool

	// Next and Signer say how far those CAs have spread.
	Next, Signer Spread
	// PreviousUnused runs while no stored certificate needs a previous CA.
	PreviousUnused stopwatch.Stopwatch
	// StuckExtras name the Secrets that need a previous CA, and cannot be written.
	StuckExtras []string

	// RefusedBySome is set if the certificate cannot be reissued, and a caller refuses
	// it or is about to. RefusedByAll is set if no caller accepts it.
	RefusedBySome, RefusedByAll bool
}

// A Decision is the next step, or else what that waits for.
type Decision struct {
	// Step is [None] if there is none to take now.
	Step Step
	// Message says why the step is taken.
	Message string
	// Conditions say what holds the rotation up.
	Conditions []provider.Condition
	// RequeueAfter is how soon time alone could change the decision, or zero for never.
	RequeueAfter time.Duration
}

// Decide returns the first step that is due. Ending a rotation comes before beginning
// one, but an emergency comes before everything.
func Decide(in Input) Decision {
	var waiting Decision
	for _, decide := range []func(Input) Decision{decideEmergency, decideRestaging, decidePromotion, decidePrune, decideStaging} {
		d := decide(in)
		d.Conditions = append(waiting.Conditions, d.Conditions...)
		d.RequeueAfter = stopwatch.Soonest(waiting.RequeueAfter, d.RequeueAfter)
		if d.Step != None {
			return d
		}
		waiting = d
	}
	return waiting
}

func decideEmergency(in Input) Decision {
	if in.MayIssue && in.State.IsPending(in.Annotations, format.RotateEmergencyAnnotation) {
		return Decision{Step: StageForEmergency, Message: "Staged a new CA for an emergency rotation"}
	}
	return Decision{}
}

// decideStaging begins a rotation when one is asked for, or the signer is due.
func decideStaging(in Input) Decision {
	s := in.State
	if !in.MayIssue {
		return Decision{}
	}
	isRequested := s.Deleted || s.IsPending(in.Annotations, format.RotateAnnotation)
	if isRequested && s.Phase() == provider.PhaseSteady {
		return Decision{Step: StageOnRequest, Message: "Staged a new CA on request"}
	}

	var d Decision
	if s.Next == nil {
		if !s.CanIssue() {
			return Decision{Step: Stage, Message: fmt.Sprintf("Staged a new CA, because the adopted one cannot issue what is needed: %v", s.SignerErr)}
		}
		d.RequeueAfter = in.Schedule.StagingTime(s).Sub(in.Now)
		if d.RequeueAfter <= 0 || format.IsOutOfDate(s.Signer.Cert(), in.Now) {
			return Decision{Step: Stage, Message: "Staged a new CA, because the old one is past two thirds of its life"}
		}
	}
	if isRequested {
		// Requests take turns, or a stream of them would grow the bundles without bound.
		d.Conditions = append(d.Conditions, engine.Warning(provider.ReasonRotationWaiting, in.Subject.SecretName(),
			"a requested rotation starts when the one in progress has pruned its old CA"))
	}
	return d
}

// decideRestaging replaces a staged CA that has been held up for most of its own life.
func decideRestaging(in Input) Decision {
	if !in.MayIssue || in.State.Next == nil {
		return Decision{}
	}
	next := in.State.Next.Cert()
	dueIn := in.Schedule.CARenewalTime(next).Sub(in.Now)
	if dueIn <= 0 || format.IsOutOfDate(next, in.Now) {
		return Decision{Step: Restage, Message: "Replaced the staged CA, which grew old while it waited"}
	}
	return Decision{RequeueAfter: dueIn}
}

// decidePromotion lets the staged CA sign once every caller has had time to get it.
// It stops waiting when to keep the old certificate would fail more calls.
func decidePromotion(in Input) Decision {
	s := in.State
	if !in.MayIssue || s.Next == nil {
		return Decision{}
	}

	// From its last chance on, a rotation no longer waits for a target that cannot be
	// written. Halfway from there to the old CA's end, it waits for nothing.
	old := s.Expiring()
	remaining := old.NotAfter.Sub(in.Now)
	lastChance := max(time.Second, min(in.Schedule.Settle+in.Schedule.Overlap, format.Lifetime(old)/10))
	isLastChance := remaining <= lastChance
	isTooLate := remaining <= lastChance/2 || format.IsOutOfDate(old, in.Now)

	wait := in.Schedule.PromotionWait(s, in.Now)
	if isLastChance || in.RefusedBySome {
		wait = in.Schedule.Settle
	}
	next := in.Next.check(wait, in.Schedule.Settle)
	switch {
	case next.isSettled && len(next.stuck) == 0:
		return Decision{Step: Promote, Message: "Promoted the new CA"}
	case isTooLate, next.isSettled && isLastChance:
		return Decision{Step: Promote, Message: "Promoted the new CA without waiting for every target, because the old one is expiring"}
	case in.RefusedByAll:
		return Decision{Step: Promote, Message: "Promoted the new CA at once, because no caller accepts the adopted certificate"}
	}

	overdue := wait + format.OverdueAfter
	d := Decision{RequeueAfter: stopwatch.Soonest(next.requeueAfter, in.Next.Published.Until(overdue), remaining-lastChance, remaining-lastChance/2)}
	for _, name := range next.stuck {
		d.waitFor(name, fmt.Errorf("the rotation waits until %s can be given the new CA; the old one expires at %s", name, old.NotAfter.Format(time.RFC3339)))
	}
	if in.Next.Published.Reached(overdue) {
		d.waitForPending(next.pending, wait)
	}
	if !s.CanIssue() && !in.Subject.IsSatisfiedBy(s.Leaf.Cert()) {
		d.Conditions = append(d.Conditions, engine.Warning(provider.ReasonHostNotCovered, in.Subject.SecretName(),
			"the adopted certificate lacks a configured name, which it gets when the new CA is promoted"))
	}
	return d
}

// decidePrune drops the previous CAs once every replica and mount has had time to
// switch. Every target must hold the signer too, since one that does not depends on
// the cross-certificate, which goes with them.
func decidePrune(in Input) Decision {
	s := in.State
	if s.Signer == nil || len(s.Previous) == 0 {
		return Decision{}
	}
	if s.Emergency && s.Next != nil {
		return Decision{} // The emergency's promotion drops them.
	}

	wait := in.Schedule.PruneWait(s)
	signer := in.Signer.check(in.Schedule.Settle, in.Schedule.Settle)
	stuck := slices.Concat(signer.stuck, in.StuckExtras)
	if in.PreviousUnused.Reached(wait) && signer.isSettled && len(stuck) == 0 {
		return Decision{Step: Prune, Message: "Pruned the old CA"}
	}

	overdue := wait + format.OverdueAfter
	d := Decision{RequeueAfter: stopwatch.Soonest(signer.requeueAfter, in.PreviousUnused.Until(wait), in.PreviousUnused.Until(overdue))}
	for _, name := range stuck {
		d.waitFor(name, fmt.Errorf("the old CA is kept until %s can be brought up to date", name))
	}
	if in.PreviousUnused.Reached(overdue) {
		d.waitForPending(signer.pending, in.Schedule.Settle)
	}
	return d
}

func (d *Decision) waitFor(name string, why error) {
	d.Conditions = append(d.Conditions, engine.Failure(provider.ReasonRotationWaiting, name, why))
}

// waitForPending explains an overdue step whose wait keeps starting again, as when
// another writer keeps wiping a bundle.
func (d *Decision) waitForPending(names []string, wait time.Duration) {
	for _, name := range names {
		d.waitFor(name, fmt.Errorf("the rotation waits until the new CA has stayed in %s for %s without a break", name, wait))
	}
}

// A Spread says for how long a CA has been in each place where it is needed.
type Spread struct {
	// Published runs while the CA's Secret has it.
	Published stopwatch.Stopwatch
	Copies    []Copy
}

// A Copy is a target that has a say, or an extra Secret.
type Copy struct {
	Name string
	// Held runs while the object has the CA.
	Held stopwatch.Stopwatch
	// MayBeMounted is false if only API servers read the object, which need just Settle.
	MayBeMounted bool
	// IsStuck is set if the object cannot be read or written.
	IsStuck bool
}

// settling is how a Spread measures up to a wait.
type settling struct {
	// isSettled is set if the CA has been, for long enough, everywhere that it can be put.
	isSettled bool
	// pending and stuck name the objects that have not held it for long enough, by
	// whether they can be written.
	pending, stuck []string
	requeueAfter   time.Duration
}

// check requires wait of the Secret and of whatever may be mounted. An object that only
// API servers read needs just settle.
func (s Spread) check(wait, settle time.Duration) settling {
	result := settling{requeueAfter: s.Published.Until(wait)}
	for _, c := range s.Copies {
		needed := wait
		if !c.MayBeMounted {
			needed = min(wait, settle)
		}
		result.requeueAfter = stopwatch.Soonest(result.requeueAfter, c.Held.Until(needed))
		switch {
		case c.Held.Reached(needed):
		case c.IsStuck:
			result.stuck = append(result.stuck, c.Name)
		default:
			result.pending = append(result.pending, c.Name)
		}
	}
	result.isSettled = s.Published.Reached(wait) && len(result.pending) == 0
	return result
}
