package kubewatch

import (
	"errors"
	"maps"
	"slices"
	"strings"
)

// smallGroup is the most watchers whose failures are all spelled out.
const smallGroup = 4

// health sums up the failures of many watchers, with one example of each cause.
// An example stays until its watcher recovers, so the text does not change as one
// outage reaches watcher after watcher. Watchers go by their index.
type health struct {
	size     int
	healthy  map[int]bool
	failing  map[int]cause
	examples map[cause]example
}

type example struct {
	watcher int
	text    string
}

func newHealth(size int) health {
	return health{size: size, healthy: map[int]bool{}, failing: map[int]cause{}, examples: map[cause]example{}}
}

func (h *health) recover(watcher int) (allHealthy bool) {
	h.healthy[watcher] = true
	delete(h.failing, watcher)
	maps.DeleteFunc(h.examples, func(_ cause, e example) bool { return e.watcher == watcher })
	return len(h.healthy) == h.size
}

// fail returns an error that reads as every current failure, but wraps only err,
// so that each is counted once and under its own reason.
func (h *health) fail(watcher int, err error) error {
	var f failure
	if errors.As(err, &f); h.size <= smallGroup {
		f.cause = cause{only: watcher}
	}
	delete(h.healthy, watcher)
	h.failing[watcher] = f.cause
	if e, ok := h.examples[f.cause]; !ok || e.watcher == watcher {
		h.examples[f.cause] = example{watcher, err.Error()}
	}

	counts := map[cause]int{}
	for _, c := range h.failing {
		counts[c]++
	}
	var lines []string
	for c, e := range h.examples {
		switch counts[c] {
		case 0:
			delete(h.examples, c)
		case 1:
			lines = append(lines, e.text)
		default:
			lines = append(lines, e.text+" (and the same for others)")
		}
	}
	slices.Sort(lines)
	return summary{strings.Join(lines, "\n"), err}
}

type summary struct {
	text   string
	newest error
}

func (s summary) Error() string { return s.text }

func (s summary) Unwrap() error { return s.newest }
