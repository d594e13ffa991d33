package e2e_test

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"sync"
	"text/tabwriter"
)

var results table

// A table collects what the scenarios counted.
type table struct {
	mu   sync.Mutex
	rows []row
}

type row struct {
	scenario, step string
	failed, calls  int
	// control marks a step that must fail calls, to show that the load can notice.
	control bool
}

func (t *table) add(r row) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.rows = append(t.rows, r)
}

func (t *table) print(out io.Writer) error {
	slices.SortStableFunc(t.rows, func(a, b row) int { return cmp.Compare(a.scenario, b.scenario) })
	text := "\nSCENARIO\tSTEP\tFAILED\tADMISSIONS\n"
	for _, r := range t.rows {
		if r.control {
			r.step += " (must fail)"
		}
		text += fmt.Sprintf("%s\t%s\t%d\t%d\n", r.scenario, r.step, r.failed, r.calls)
	}
	aligned := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	if _, err := io.WriteString(aligned, text); err != nil {
		return err
	}
	return aligned.Flush()
}
