package rotation

import (
	"bytes"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/livecert/livecert/cmd/livecert/internal/command"
	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/internal/rotation"
	"github.com/livecert/livecert/provider"
)

const (
	recentEvents = 10
	// requestLimit is how long a request that could start may lie before it is overdue.
	requestLimit = time.Minute
)

// A report is the output of status, and as JSON part of its interface. Nothing
// in it is taken from a key.
type report struct {
	// Status is ok, unchecked or problem, as for check.
	Status     string         `json:"status"`
	Secret     string         `json:"secret"`
	Phase      provider.Phase `json:"phase,omitempty"`
	Since      time.Time      `json:"since,omitzero"`
	Generation int            `json:"generation"`
	Emergency  bool           `json:"emergency"`
	Settle     string         `json:"settle,omitempty"`
	Overlap    string         `json:"overlap,omitempty"`
	// Assumed is set if the Secret does not record the waits, and these are the defaults.
	Assumed bool `json:"assumed,omitempty"`

	Certificates []certificate `json:"certificates,omitempty"`
	Next         []step        `json:"next,omitempty"`
	Requests     []request     `json:"requests,omitempty"`
	Targets      []targetState `json:"targets,omitempty"`
	Events       []event       `json:"events,omitempty"`

	UnknownAnnotations []string `json:"unknownAnnotations,omitempty"`
	Problems           []string `json:"problems,omitempty"`
	Unchecked          []string `json:"unchecked,omitempty"`

	now time.Time
}

type certificate struct {
	// Role is signer, previous, next, unrelated, cross or leaf.
	Role      string    `json:"role"`
	SHA256    string    `json:"sha256"`
	Subject   string    `json:"subject"`
	Issuer    string    `json:"issuer"`
	Names     []string  `json:"names,omitempty"`
	NotBefore time.Time `json:"notBefore"`
	NotAfter  time.Time `json:"notAfter"`

	shortName string
}

// An action is what a step does.
type action string

const (
	stage   action = "stage"
	promote action = "promote"
	prune   action = "prune"
	renew   action = "renew"
)

func (a action) describe() string {
	return map[action]string{stage: "stage a new CA", promote: "promote the new CA", prune: "prune the old CA", renew: "renew the certificate"}[a]
}

// after returns the action that ends a phase.
func after(phase provider.Phase) action {
	return map[provider.Phase]action{provider.PhaseSteady: stage, provider.PhaseStaged: promote, provider.PhasePromoted: prune}[phase]
}

type step struct {
	Step     action    `json:"step"`
	At       time.Time `json:"at"`
	Overdue  bool      `json:"overdue"`
	WaitsFor []string  `json:"waitsFor,omitempty"`
}

type request struct {
	Annotation string    `json:"annotation"`
	Value      string    `json:"value"`
	Since      time.Time `json:"since,omitzero"`
	// Queued is set while the rotation in progress has to end first.
	Queued bool `json:"queued"`
}

type targetState struct {
	Object string `json:"object"`
	Behind bool   `json:"behind"`
	// Lacks are CAs that it should hold, and Keeps those that it should not.
	Lacks []string `json:"lacks,omitempty"`
	Keeps []string `json:"keeps,omitempty"`
}

func newReport(secret *corev1.Secret, in *rotation.Inspection, holders []holder, events []event, now time.Time) *report {
	r := &report{
		Secret: secret.Namespace + "/" + secret.Name, Phase: in.Phase(), Since: in.Since, Generation: in.Generation, Emergency: in.Emergency,
		Settle: in.Settle.String(), Overlap: in.Overlap.String(), Assumed: in.Assumed, now: now,
	}
	r.addCertificates(in)
	for _, h := range holders {
		r.addTarget(in, h)
	}
	for _, key := range in.Pending {
		r.Requests = append(r.Requests, request{key, secret.Annotations[key], annotatedAt(secret, key), isQueued(in, key)})
	}
	r.addSteps(in, events)
	return r
}

func isQueued(in *rotation.Inspection, key string) bool {
	return key == rotation.RotateAnnotation && in.Phase() != provider.PhaseSteady
}

// annotatedAt returns the last write of whoever set the annotation, or zero.
func annotatedAt(secret *corev1.Secret, key string) time.Time {
	for _, write := range secret.ManagedFields {
		fields, _ := json.Marshal(write.FieldsV1) // It is JSON already.
		if write.Time != nil && bytes.Contains(fields, fmt.Appendf(nil, `"f:%s"`, key)) {
			return write.Time.UTC()
		}
	}
	return time.Time{}
}

func (r *report) addCertificates(in *rotation.Inspection) {
	add := func(role string, certs ...*x509.Certificate) {
		for _, cert := range certs {
			r.Certificates = append(r.Certificates, certificate{
				Role: role, SHA256: rotation.Fingerprint(cert), Subject: cert.Subject.String(), Issuer: cert.Issuer.String(),
				Names: trust.AltNames(cert), NotBefore: cert.NotBefore, NotAfter: cert.NotAfter, shortName: shortName(cert),
			})
		}
	}
	if in.Signer != nil {
		add("signer", in.Signer.Cert())
	}
	if in.Next != nil {
		add("next", in.Next.Cert())
	}
	add("previous", in.Previous...)
	add("unrelated", in.Bystanders...)
	if in.Cross != nil {
		add("cross", in.Cross)
	}
	if in.Leaf != nil {
		add("leaf", in.Leaf.Cert())
	} else {
		r.Problems = append(r.Problems, "tls.crt and tls.key are missing, damaged or not from the signer; a running replica replaces them")
	}
}

func shortName(cert *x509.Certificate) string {
	if cert.Subject.CommonName == "" {
		return trust.Name(cert)
	}
	return trust.Quote(cert.Subject.CommonName)
}

func (r *report) addTarget(in *rotation.Inspection, h holder) {
	t := targetState{Object: h.spec.String()}
	var faults []string
	for _, ca := range in.Published() {
		if h.lacks(ca) {
			t.Lacks, faults = append(t.Lacks, rotation.Fingerprint(ca)), append(faults, "lacks "+shortName(ca))
		}
	}
	for _, ca := range h.stale(in) {
		t.Keeps, faults = append(t.Keeps, rotation.Fingerprint(ca)), append(faults, "still trusts the retired "+shortName(ca))
	}
	if t.Behind = faults != nil; t.Behind {
		r.Problems = append(r.Problems, t.Object+" "+strings.Join(faults, ", and "))
	}
	r.Targets = append(r.Targets, t)
}

func (r *report) behind() (names []string) {
	for _, t := range r.Targets {
		if t.Behind {
			names = append(names, t.Object)
		}
	}
	return names
}

func (r *report) addSteps(in *rotation.Inspection, events []event) {
	// A request that can start comes before whatever was due.
	if i := slices.IndexFunc(r.Requests, func(q request) bool { return !q.Queued }); i >= 0 {
		q, at := r.Requests[i], r.now
		if !q.Since.IsZero() {
			at = q.Since
		}
		if q.Annotation == rotation.RotateAnnotation && in.Since.After(at) {
			at = in.Since
		}
		r.addStep(stage, rotation.Due{At: at, Overdue: at.Add(requestLimit)}, "a replica to take up the request")
	} else {
		r.addStep(after(in.Phase()), in.Rotation, r.waitsFor(in, events)...)
	}
	if !in.Renewal.At.IsZero() {
		r.addStep(renew, in.Renewal)
	}
	slices.SortStableFunc(r.Next, func(a, b step) int { return a.At.Compare(b.At) })
}

func (r *report) addStep(what action, due rotation.Due, waitsFor ...string) {
	s := step{Step: what, At: due.At.UTC(), Overdue: r.now.After(due.Overdue), WaitsFor: waitsFor}
	if s.Overdue {
		r.Problems = append(r.Problems, fmt.Sprintf("overdue: the rotator was to %s at %s. See that a replica is running, and what it logs", what.describe(), trust.Date(s.At)))
	}
	r.Next = append(r.Next, s)
}

func (r *report) waitsFor(in *rotation.Inspection, events []event) (waits []string) {
	wait := in.Rotation.At.Sub(in.Since)
	switch in.Phase() {
	case provider.PhaseStaged:
		waits = []string{fmt.Sprintf("the new CA to have been published for %s, so that every client has it", wait)}
	case provider.PhasePromoted:
		waits = []string{fmt.Sprintf("the old CA to have been unused for %s, so that every replica has switched", wait)}
	default:
		return nil
	}
	for _, name := range r.behind() {
		waits = append(waits, name+" to be brought up to date")
	}
	// Only a replica knows of a target that is missing, or of an extra Secret.
	for _, e := range events {
		if e.Reason == string(provider.ReasonRotationWaiting) && !e.Time.Before(in.Since) && r.now.After(in.Rotation.At) {
			waits = append(waits, fmt.Sprintf("what a replica reported at %s: %s", trust.Date(e.Time), e.Message))
		}
	}
	return waits
}

// finish adds what holds for a damaged Secret too. Any of failures may be nil.
func (r *report) finish(secret *corev1.Secret, events []event, failures ...error) {
	r.Events = events[max(0, len(events)-recentEvents):]
	r.UnknownAnnotations = rotation.UnknownAnnotations(secret.Annotations)
	for _, err := range failures {
		if err != nil {
			r.Unchecked = append(r.Unchecked, err.Error())
		}
	}
	r.Status = map[int]string{command.ExitOK: "ok", command.ExitProblem: "problem", command.ExitUnknown: "unchecked"}[r.exitCode()]
}

func (r *report) exitCode() int {
	switch {
	case len(r.Problems) > 0:
		return command.ExitProblem
	case len(r.Unchecked) > 0:
		return command.ExitUnknown
	default:
		return command.ExitOK
	}
}
