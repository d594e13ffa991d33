package rotation

import (
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/livecert/livecert/cmd/livecert/internal/command"
	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/internal/rotation"
)

func (r *report) text() string {
	var sections []string
	for _, write := range []func(*strings.Builder){r.writeSummary, r.writeCertificates, r.writeTargets, r.writeEvents, r.writeVerdict} {
		var out strings.Builder
		if write(&out); out.Len() > 0 {
			sections = append(sections, out.String())
		}
	}
	return strings.Join(sections, "\n")
}

func field(out *strings.Builder, label, text string) {
	command.Wrap(out, fmt.Sprintf("%-9s", label), text)
}

// when gives a time with its distance from now.
func when(t, now time.Time) string {
	if t.After(now) {
		return fmt.Sprintf("%s (in %s)", trust.Date(t), duration.HumanDuration(t.Sub(now)))
	}
	return fmt.Sprintf("%s (%s ago)", trust.Date(t), duration.HumanDuration(now.Sub(t)))
}

func (r *report) writeSummary(out *strings.Builder) {
	field(out, "Secret:", r.Secret)
	if r.Phase == "" {
		return
	}
	phase := string(r.Phase)
	if !r.Since.IsZero() {
		phase += " since " + when(r.Since, r.now)
	}
	if r.Emergency {
		phase += ", in an emergency rotation"
	}
	field(out, "Phase:", phase)
	for _, s := range r.Next {
		field(out, "Next:", fmt.Sprintf("%s at %s", s.Step.describe(), when(s.At, r.now)))
		for _, cause := range s.WaitsFor {
			field(out, "", "waits for "+cause)
		}
	}
	for _, q := range r.Requests {
		state := "has not been taken up"
		if q.Queued {
			state = "starts when the rotation in progress has ended"
		}
		field(out, "Request:", fmt.Sprintf("%s=%s %s", q.Annotation, trust.Quote(q.Value), state))
	}
	waits := fmt.Sprintf("Settle %s, Overlap %s", r.Settle, r.Overlap)
	if r.Assumed {
		waits += " (the defaults, since the Secret does not record them yet)"
	}
	field(out, "Waits:", waits)
}

func (r *report) writeCertificates(out *strings.Builder) {
	// Seconds would leave no room for a CA's name.
	const columns, minute = "%-10s%-18.16s%-19s%-19s", "2006-01-02T15:04Z"
	for i, c := range r.Certificates {
		if i == 0 {
			fmt.Fprintf(out, columns+"NAME\n", "ROLE", "SHA-256", "NOT BEFORE", "NOT AFTER")
		}
		command.Wrap(out, fmt.Sprintf(columns, c.Role, c.SHA256, c.NotBefore.UTC().Format(minute), c.NotAfter.UTC().Format(minute)), c.shortName)
	}
}

func (r *report) writeTargets(out *strings.Builder) {
	for i, t := range r.Targets {
		if i == 0 {
			out.WriteString("BUNDLE    OBJECT\n")
		}
		state := "current   "
		if t.Behind {
			state = "behind    "
		}
		command.Wrap(out, state, t.Object)
	}
	if len(r.Targets) == 0 && r.Phase != "" {
		out.WriteString("No object was found whose bundle holds one of its CAs.\n")
	}
}

func (r *report) writeEvents(out *strings.Builder) {
	const columns = "%-9s %-8s %-18s "
	for i, e := range r.Events {
		if i == 0 {
			fmt.Fprintf(out, columns+"MESSAGE\n", "LAST SEEN", "TYPE", "REASON")
		}
		// Anyone who may create Events chooses these, line breaks and all.
		kind, reason := strings.Join(strings.Fields(e.Type), " "), strings.Join(strings.Fields(e.Reason), " ")
		command.Wrap(out, fmt.Sprintf(columns, duration.HumanDuration(max(0, r.now.Sub(e.Time))), kind, reason), e.Message)
	}
}

func (r *report) writeVerdict(out *strings.Builder) {
	for _, key := range r.UnknownAnnotations {
		field(out, "Warning:", unknownAnnotation(key))
	}
	for _, problem := range r.Problems {
		field(out, "Problem:", problem)
	}
	for _, gap := range r.Unchecked {
		field(out, "Unknown:", gap)
	}
	field(out, "Status:", r.Status)
}

func unknownAnnotation(key string) string {
	return fmt.Sprintf("the annotation %s is unknown, and has no effect; a rotation is asked for with %s or %s",
		trust.Quote(key), rotation.RotateAnnotation, rotation.RotateEmergencyAnnotation)
}
