package rotation

import (
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/livecert/livecert/cmd/livecert/internal/command"
	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/internal/rotation/format"
)

const (
	// toTheMinute leaves out the seconds, which would leave no room for a CA's name.
	toTheMinute       = "2006-01-02T15:04Z"
	fingerprintDigits = 16
)

var (
	certificateColumns = command.Columns{len("unrelated"), fingerprintDigits, len(toTheMinute), len(toTheMinute)}
	targetColumns      = command.Columns{len("current")}
	eventColumns       = command.Columns{len("LAST SEEN"), len("Warning"), len("WebhookInterceptsTarget")}
)

// WriteTable implements [command.Report].
func (r *report) WriteTable(page *command.Page) {
	writeField(page, "Secret:", r.Secret)
	if r.seen.damage == nil {
		r.writeSchedule(page)
		r.writeCertificates(page)
		r.writeTargets(page)
	}
	r.writeEvents(page)
	r.writeVerdict(page)
}

func writeField(page *command.Page, label, text string) {
	page.Wrap(fmt.Sprintf("%-9s", label), text)
}

// withDistance gives a time, and how far it is from the time of the report.
func (r *report) withDistance(t time.Time) string {
	if t.After(r.seen.at) {
		return fmt.Sprintf("%s (in %s)", trust.Date(t), duration.HumanDuration(t.Sub(r.seen.at)))
	}
	return fmt.Sprintf("%s (%s ago)", trust.Date(t), duration.HumanDuration(r.seen.at.Sub(t)))
}

func (r *report) writeSchedule(page *command.Page) {
	phase := string(r.Phase)
	if !r.Since.IsZero() {
		phase += " since " + r.withDistance(r.Since)
	}
	if r.Emergency {
		phase += ", in an emergency rotation"
	}
	writeField(page, "Phase:", phase)

	for _, s := range r.Next {
		writeField(page, "Next:", actionDescriptions[s.Step]+" at "+r.withDistance(s.At))
		for _, cause := range s.WaitsFor {
			writeField(page, "", "waits for "+cause)
		}
	}
	for _, q := range r.Requests {
		state := "has not been taken up"
		if q.Queued {
			state = "starts when the rotation in progress has ended"
		}
		writeField(page, "Request:", fmt.Sprintf("%s=%s %s", q.Annotation, trust.Quote(q.Value), state))
	}

	waits := fmt.Sprintf("Settle %s, Overlap %s", r.Settle, r.Overlap)
	if r.Assumed {
		waits += " (the defaults, since the Secret does not record them yet)"
	}
	writeField(page, "Waits:", waits)
}

func (r *report) writeCertificates(page *command.Page) {
	page.WriteString("\n")
	page.Row(certificateColumns, "ROLE", "SHA-256", "NOT BEFORE", "NOT AFTER", "NAME")
	for _, c := range r.Certificates {
		notBefore := c.NotBefore.UTC().Format(toTheMinute)
		notAfter := c.NotAfter.UTC().Format(toTheMinute)
		page.Row(certificateColumns, c.Role, c.SHA256[:fingerprintDigits], notBefore, notAfter, c.shortName)
	}
}

func (r *report) writeTargets(page *command.Page) {
	page.WriteString("\n")
	if len(r.Targets) == 0 {
		page.WriteString("No object was found whose bundle holds one of its CAs.\n")
		return
	}
	page.Row(targetColumns, "BUNDLE", "OBJECT")
	for _, t := range r.Targets {
		state := "current"
		if t.Behind {
			state = "behind"
		}
		page.Row(targetColumns, state, t.Object)
	}
}

func (r *report) writeEvents(page *command.Page) {
	if len(r.Events) == 0 {
		return
	}
	page.WriteString("\n")
	page.Row(eventColumns, "LAST SEEN", "TYPE", "REASON", "MESSAGE")
	for _, e := range r.Events {
		age := duration.HumanDuration(max(0, r.seen.at.Sub(e.Time)))
		page.Row(eventColumns, age, e.Type, e.Reason, e.Message)
	}
}

func (r *report) writeVerdict(page *command.Page) {
	page.WriteString("\n")
	for _, annotation := range r.UnknownAnnotations {
		writeField(page, "Warning:", describeUnknownAnnotation(annotation))
	}
	for _, warning := range r.trustWarnings() {
		writeField(page, "Warning:", warning)
	}
	for _, problem := range r.Problems {
		writeField(page, "Problem:", problem)
	}
	for _, gap := range r.Unchecked {
		writeField(page, "Unknown:", gap)
	}
	writeField(page, "Status:", r.Status)
}

func describeUnknownAnnotation(annotation string) string {
	return fmt.Sprintf("the annotation %s is unknown, and has no effect; a rotation is asked for with %s or %s",
		trust.Quote(annotation), format.RotateAnnotation, format.RotateEmergencyAnnotation)
}
