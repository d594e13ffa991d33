package kubewatch

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/livecert/livecert/internal/engine"
	"github.com/livecert/livecert/provider"
)

// smallGroup is the most watchers whose failures are all spelled out.
const smallGroup = 4

// gravity orders the reasons of failures, the mildest first.
var gravity = []provider.Reason{provider.ReasonWatchOverflow, provider.ReasonWatchClosed, provider.ReasonWatchFailed, provider.ReasonPermissionMissing}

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
	reason  provider.Reason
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
// so that each is counted once and under its own kind. Its reason is the gravest of
// them all, which does not change with the watcher that failed last.
func (h *health) fail(watcher int, err error) error {
	var f failure
	if errors.As(err, &f); h.size <= smallGroup {
		f.cause = cause{only: watcher}
	}
	delete(h.healthy, watcher)
	h.failing[watcher] = f.cause
	if e, ok := h.examples[f.cause]; !ok || e.watcher == watcher {
		h.examples[f.cause] = example{watcher, err.Error(), engine.WatchReason(err)}
	}

	counts := map[cause]int{}
	for _, c := range h.failing {
		counts[c]++
	}
	var lines []string
	gravest := 0
	for c, e := range h.examples {
		switch counts[c] {
		case 0:
			delete(h.examples, c)
			continue
		case 1:
			lines = append(lines, e.text)
		default:
			lines = append(lines, e.text+" (and the same for others)")
		}
		gravest = max(gravest, slices.Index(gravity, e.reason))
	}
	slices.Sort(lines)
	return engine.Because(gravity[gravest], summary{strings.Join(lines, "\n"), err})
}

type summary struct {
	text   string
	newest error
}

func (s summary) Error() string { return s.text }

func (s summary) Unwrap() error { return s.newest }
