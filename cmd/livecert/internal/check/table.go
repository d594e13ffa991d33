package check

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/livecert/livecert/cmd/livecert/internal/command"
	"github.com/livecert/livecert/internal/pki/trust"
)

var columns = command.Columns{len(unchecked), len("closed"), len("ACCEPTED"), len("364d")}

var findingLabels = map[status]string{problem: "Problem:", unchecked: "Unknown:", warning: "Warning:"}

// WriteTable implements [command.Report].
func (r report) WriteTable(page *command.Page) {
	if len(r.Entries) == 0 {
		if r.namespace == "" {
			page.WriteString("No admission webhook, CRD conversion or APIService to check.\n")
		} else {
			page.WriteString("No admission webhook, CRD conversion or APIService calls a Service in " + trust.Quote(r.namespace) + ".\n")
		}
		return
	}
	page.Row(columns, "STATUS", "FAILS", "ACCEPTED", "LEFT", "OBJECT")
	for _, row := range rowsOf(r.Entries) {
		row.write(page)
	}
	if !strings.HasSuffix(page.String(), "\n\n") {
		page.WriteString("\n")
	}
	page.WriteString(r.totals() + "\n")
}

func (r report) totals() string {
	counts := map[status]int{}
	for _, entry := range r.Entries {
		counts[entry.Status]++
	}
	var totals []string
	for _, s := range worstFirst {
		if counts[s] > 0 {
			totals = append(totals, fmt.Sprintf("%s: %d", s, counts[s]))
		}
	}
	return strings.Join(totals, ", ")
}

// A row stands for the entries of one object that have the same result, as most do.
type row struct {
	result
	entries []string
}

func rowsOf(results []result) []row {
	var rows []row
	for _, r := range results {
		name := r.Entry
		r.Entry = ""
		if len(rows) == 0 || !reflect.DeepEqual(rows[len(rows)-1].result, r) {
			rows = append(rows, row{result: r})
		}
		if name != "" {
			last := &rows[len(rows)-1]
			last.entries = append(last.entries, name)
		}
	}
	return rows
}

func (r row) write(page *command.Page) {
	object := r.Object
	if len(r.entries) > 1 {
		object += fmt.Sprintf(" (%d entries)", len(r.entries))
	}
	page.Row(columns, string(r.Status), cmp.Or(r.Fails, "-"), r.acceptedCell(), r.leftCell(), object)
	if r.Note != "" {
		page.Wrap("  ", r.Note)
	}
	needsDetail := r.Status != healthy || r.Note != ""
	if needsDetail && len(r.entries) > 0 {
		page.Wrap(indented("Entry:"), few(r.entries))
	}
	if r.Status == healthy {
		return
	}
	// Only the result of an entry says how it fails. For files, the server is the user's own --host.
	if r.Fails != "" {
		page.Wrap(indented("Server:"), r.Server)
	}
	for _, f := range r.Findings {
		f.write(page)
	}
	page.WriteString("\n")
}

func (r row) acceptedCell() string {
	if len(r.Endpoints) == 0 {
		return "-"
	}
	accepted := 0
	for _, e := range r.Endpoints {
		if e.accepted() {
			accepted++
		}
	}
	return fmt.Sprintf("%d/%d", accepted, len(r.Endpoints))
}

// leftCell gives the time to the first expiry in any accepted chain.
func (r row) leftCell() string {
	var first time.Time
	for _, e := range r.Endpoints {
		first = trust.Sooner(first, e.AcceptedUntil)
	}
	if first.IsZero() {
		return "-"
	}
	return duration.ShortHumanDuration(time.Until(first))
}

func (f finding) write(page *command.Page) {
	text := f.Problem
	if len(f.Endpoints) > 0 {
		text = few(f.Endpoints) + ": " + text
	}
	page.Wrap(indented(findingLabels[f.Status]), text)
	page.Wrap(indented("Cure:"), f.Cure)
	if f.Command != "" {
		// A wrapped command could not be pasted.
		page.WriteString(indented("Run:") + f.Command + "\n")
	}
}

func indented(label string) string {
	return fmt.Sprintf("  %-9s", label)
}

// few lists the first few names, and counts the rest.
func few(names []string) string {
	const limit = 4
	if len(names) > limit {
		names = append(slices.Clone(names[:limit]), fmt.Sprintf("and %d more", len(names)-limit))
	}
	return strings.Join(names, ", ")
}
