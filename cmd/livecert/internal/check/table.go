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

const columns = "%-10s%-7s%-9s%-5s"

func (r report) table() string {
	if len(r.Entries) == 0 && r.namespace != "" {
		return fmt.Sprintf("No admission webhook, CRD conversion or APIService calls a Service in %q.\n", r.namespace)
	} else if len(r.Entries) == 0 {
		return "No admission webhook, CRD conversion or APIService to check.\n"
	}
	var out strings.Builder
	fmt.Fprintf(&out, columns+"OBJECT\n", "STATUS", "FAILS", "ACCEPTED", "LEFT")
	counts := map[status]int{}
	for rest := r.Entries; len(rest) > 0; {
		// The entries of an object mostly share their fate, and then share a row.
		first := rest[0]
		var names []string
		for len(rest) > 0 && alike(first, rest[0]) {
			names, rest = append(names, rest[0].Entry), rest[1:]
		}
		counts[first.Status] += len(names)
		first.writeRow(&out, names)
	}
	var totals []string
	for _, s := range worstFirst {
		if counts[s] > 0 {
			totals = append(totals, fmt.Sprintf("%s: %d", s, counts[s]))
		}
	}
	return strings.TrimRight(out.String(), "\n") + "\n\n" + strings.Join(totals, ", ") + "\n"
}

func alike(a, b result) bool {
	a.Entry = b.Entry
	return reflect.DeepEqual(a, b)
}

func (r result) writeRow(out *strings.Builder, entries []string) {
	var count int
	var first time.Time
	for _, e := range r.Endpoints {
		if e.accepted() {
			count, first = count+1, trust.Sooner(first, e.AcceptedUntil)
		}
	}
	accepted, left, object := "-", "-", r.Object
	if len(r.Endpoints) > 0 {
		accepted = fmt.Sprintf("%d/%d", count, len(r.Endpoints))
	}
	if !first.IsZero() {
		left = duration.ShortHumanDuration(time.Until(first))
	}
	if len(entries) > 1 {
		object += fmt.Sprintf(" (%d entries)", len(entries))
	}
	command.Wrap(out, fmt.Sprintf(columns, r.Status, cmp.Or(r.Fails, "-"), accepted, left), object)
	if r.Note != "" {
		command.Wrap(out, "  ", r.Note)
	}
	if r.Entry != "" && (r.Status != healthy || r.Note != "") {
		command.Wrap(out, "  Entry:   ", few(entries))
	}
	if r.Status == healthy {
		return
	}
	if r.Fails != "" {
		command.Wrap(out, "  Server:  ", r.Server)
	}
	for _, f := range r.Findings {
		label := map[status]string{problem: "  Problem: ", unchecked: "  Unknown: ", warning: "  Warning: "}[f.Status]
		if len(f.Endpoints) > 0 {
			f.Problem = few(f.Endpoints) + ": " + f.Problem
		}
		command.Wrap(out, label, f.Problem)
		command.Wrap(out, "  Cure:    ", f.Cure)
	}
	out.WriteString("\n")
}

// few lists the first names. The JSON output has all.
func few(names []string) string {
	const limit = 4
	if len(names) > limit {
		names = append(slices.Clone(names[:limit]), fmt.Sprintf("and %d more", len(names)-limit))
	}
	return strings.Join(names, ", ")
}
