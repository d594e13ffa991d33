package rotation

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/internal/rotation/format"
	"github.com/livecert/livecert/provider"
)

// requestLimit is how long a request that could start may wait before it is overdue.
const requestLimit = time.Minute

// An action is what a step does.
type action string

const (
	stage   action = "stage"
	promote action = "promote"
	prune   action = "prune"
	renew   action = "renew"
)

var actionDescriptions = map[action]string{
	stage:   "stage a new CA",
	promote: "promote the new CA",
	prune:   "prune the old CA",
	renew:   "renew the certificate",
}

// A step is something that the rotator is to do next.
type step struct {
	Step action `json:"step"`
	// At is the earliest time for the step, at which it comes if nothing holds it up.
	At       time.Time `json:"at"`
	Overdue  bool      `json:"overdue"`
	WaitsFor []string  `json:"waitsFor,omitempty"`
}

func (s step) describeDelay() string {
	return fmt.Sprintf("the rotator was to %s at %s. See that a replica stays running, and what it logs", actionDescriptions[s.Step], trust.Date(s.At))
}

// A request is an annotation that asks for a rotation, and that no replica has taken up.
type request struct {
	Annotation string    `json:"annotation"`
	Value      string    `json:"value"`
	Since      time.Time `json:"since,omitzero"`
	// Queued is set while the rotation in progress has to end first.
	Queued bool `json:"queued"`
}

func (r *report) addRequests() {
	for _, annotation := range r.seen.state.Pending {
		r.Requests = append(r.Requests, request{
			Annotation: annotation,
			Value:      r.seen.secret.Annotations[annotation],
			Since:      annotatedAt(r.seen.secret, annotation),
			Queued:     annotation == format.RotateAnnotation && r.Phase != provider.PhaseSteady,
		})
	}
}

// request returns the request that an annotation makes, or nil if it makes none.
func (r *report) request(annotation string) *request {
	i := slices.IndexFunc(r.Requests, func(q request) bool { return q.Annotation == annotation })
	if i < 0 {
		return nil
	}
	return &r.Requests[i]
}

// annotatedAt returns the time of the last write by whoever set the annotation,
// or zero if the managed fields do not tell.
func annotatedAt(secret *corev1.Secret, annotation string) time.Time {
	field := fmt.Appendf(nil, `"f:%s"`, annotation)
	for _, write := range secret.ManagedFields {
		if write.Time != nil && write.FieldsV1 != nil && bytes.Contains(write.FieldsV1.Raw, field) {
			return write.Time.UTC()
		}
	}
	return time.Time{}
}

func (r *report) addSteps() {
	state := r.seen.state
	wait := state.Rotation.At.Sub(state.Since)
	startable := slices.IndexFunc(r.Requests, func(q request) bool { return !q.Queued })
	switch {
	case startable >= 0:
		// A request that can start comes before whatever was due.
		r.addStep(stage, r.dueOf(r.Requests[startable]), []string{"a replica to take up the request"})
	case r.Phase == provider.PhaseStaged:
		timed := fmt.Sprintf("the new CA to have been published for %s, so that every client has it", wait)
		r.addStep(promote, state.Rotation, append([]string{timed}, r.obstacles()...))
	case r.Phase == provider.PhasePromoted:
		timed := fmt.Sprintf("the old CA to have been unused for %s, so that every replica has switched", wait)
		r.addStep(prune, state.Rotation, append([]string{timed}, r.obstacles()...))
	default:
		r.addStep(stage, state.Rotation, nil)
	}
	if !state.Renewal.At.IsZero() {
		r.addStep(renew, state.Renewal, nil)
	}
	slices.SortStableFunc(r.Next, func(a, b step) int { return a.At.Compare(b.At) })
}

func (r *report) addStep(what action, due format.Due, waitsFor []string) {
	s := step{Step: what, At: due.At.UTC(), Overdue: r.seen.at.After(due.Overdue), WaitsFor: waitsFor}
	if s.Overdue {
		r.Problems = append(r.Problems, "overdue: "+s.describeDelay())
	}
	r.Next = append(r.Next, s)
}

// rotationStep returns the CA's next step, which the report on a sound Secret always has.
func (r *report) rotationStep() step {
	return r.Next[slices.IndexFunc(r.Next, func(s step) bool { return s.Step != renew })]
}

// dueOf says since when a replica could have taken q up.
func (r *report) dueOf(q request) format.Due {
	at := q.Since
	if at.IsZero() {
		at = r.seen.at
	}
	// An ordinary request was queued until the last rotation ended.
	if q.Annotation == format.RotateAnnotation && r.Since.After(at) {
		at = r.Since
	}
	return format.Due{At: at, Overdue: at.Add(requestLimit)}
}

// obstacles lists what the next step of a rotation waits for, besides the time.
func (r *report) obstacles() []string {
	var obstacles []string
	for _, object := range r.behind() {
		obstacles = append(obstacles, object+" to be brought up to date")
	}
	if !r.seen.at.After(r.seen.state.Rotation.At) {
		return obstacles
	}
	// Only a replica knows of a Field target, or of an extra Secret.
	for _, e := range r.seen.events {
		if e.Reason == string(provider.ReasonRotationWaiting) && !e.Time.Before(r.Since) {
			obstacles = append(obstacles, fmt.Sprintf("what a replica reported at %s: %s", trust.Date(e.Time), e.Message))
		}
	}
	return obstacles
}
