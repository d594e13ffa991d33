package check

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/livecert/livecert/cmd/livecert/internal/command"
	"github.com/livecert/livecert/internal/pki/trust"
)

// A report is the output of check. Its JSON form is API.
type report struct {
	Status  status   `json:"status"`
	Entries []result `json:"entries"`

	// namespace is the one to which the check was limited.
	namespace string
}

// A result is about an entry, a set of files, or an object or kind as a whole.
type result struct {
	Status status `json:"status"`
	Object string `json:"object"`
	Entry  string `json:"entry,omitempty"`
	Server string `json:"server,omitempty"`
	// Fails is "open" if the API server ignores a failed call, or else "closed".
	Fails string `json:"fails,omitempty"`
	// Note says what was not seen, or why it does not matter.
	Note      string           `json:"note,omitempty"`
	Findings  []finding        `json:"findings,omitempty"`
	Endpoints []endpointResult `json:"endpoints,omitempty"`
}

// An endpointResult is what one endpoint served.
type endpointResult struct {
	Name        string       `json:"name,omitempty"`
	Status      status       `json:"status"`
	Certificate *certificate `json:"certificate,omitempty"`
	// AcceptedUntil is the first expiry in the verified chain, and zero without one.
	AcceptedUntil time.Time `json:"acceptedUntil,omitzero"`

	// unverified is set where the API server takes any certificate.
	unverified bool
}

func (e endpointResult) accepted() bool { return e.unverified || !e.AcceptedUntil.IsZero() }

type certificate struct {
	Subject  string    `json:"subject"`
	Issuer   string    `json:"issuer"`
	NotAfter time.Time `json:"notAfter"`
	SHA256   string    `json:"sha256"`
}

func (r *result) hasCause(cause trust.Cause) bool {
	return slices.ContainsFunc(r.Findings, func(f finding) bool { return f.Cause == cause })
}

// note adds each sentence once.
func (r *result) note(sentences ...string) {
	for _, sentence := range sentences {
		if !strings.Contains(r.Note, sentence) {
			r.Note = strings.TrimSpace(r.Note + " " + sentence)
		}
	}
}

// add adds findings, and merges each with the same one at other endpoints.
func (r *result) add(findings ...finding) {
	for _, f := range findings {
		i := slices.IndexFunc(r.Findings, func(known finding) bool { return known.Problem == f.Problem && known.Cure == f.Cure })
		if i >= 0 {
			r.Findings[i].Endpoints = append(r.Findings[i].Endpoints, f.Endpoints...)
		} else {
			r.Findings = append(r.Findings, f)
		}
	}
}

func (r *result) addEndpoint(e endpointResult, findings ...finding) {
	e.Status = worstOf(findings)
	r.Endpoints = append(r.Endpoints, e)
	for _, f := range findings {
		if e.Name != "" {
			f.Endpoints = []string{e.Name}
		}
		r.add(f)
	}
}

// newReport puts problems first. The entries of an object keep their order.
func newReport(results []result) report {
	for i := range results {
		r := &results[i]
		r.Status = worstOf(r.Findings)
		slices.SortStableFunc(r.Findings, compareFindings)
	}
	slices.SortStableFunc(results, func(a, b result) int {
		return cmp.Or(compareStatus(a.Status, b.Status), cmp.Compare(a.Object, b.Object))
	})
	if len(results) == 0 {
		return report{Status: healthy, Entries: []result{}}
	}
	return report{Status: results[0].Status, Entries: results}
}

// ExitCode implements [command.Report].
func (r report) ExitCode() int {
	switch r.Status {
	case problem:
		return command.ExitProblem
	case unchecked:
		return command.ExitUnknown
	}
	return command.ExitOK
}
