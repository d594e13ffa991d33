package kubewatch

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/livecert/livecert/internal/engine/serving"
	"github.com/livecert/livecert/provider"
)

// smallGroup is the most watchers whose failures are all spelled out.
const smallGroup = 4

// bySeverity lists the reasons of failures, the mildest first.
var bySeverity = []provider.Reason{
	provider.ReasonWatchOverflow,
	provider.ReasonWatchClosed,
	provider.ReasonWatchFailed,
	provider.ReasonPermissionMissing,
}

// groupHealth sums up the failures of many watchers, with one example of each cause.
// An example stays until its watcher recovers, so the text does not change as one
// outage reaches watcher after watcher. A watcher is known by its index in the Group.
type groupHealth struct {
	size     int
	healthy  map[int]bool
	failing  map[int]cause
	examples map[cause]example
}

// An example is the failure of one watcher, which stands for all with the same cause.
type example struct {
	watcher int
	err     error
}

func newGroupHealth(size int) groupHealth {
	return groupHealth{size: size, healthy: map[int]bool{}, failing: map[int]cause{}, examples: map[cause]example{}}
}

func (h *groupHealth) allHealthy() bool { return len(h.healthy) == h.size }

func (h *groupHealth) recordRecovery(watcher int) {
	h.healthy[watcher] = true
	delete(h.failing, watcher)
	maps.DeleteFunc(h.examples, func(_ cause, e example) bool { return e.watcher == watcher })
}

// recordFailure returns an error whose text has every current failure. It wraps only
// err, so that each failure is counted once and under its own kind. Its reason is the
// most severe of them all, which does not change with the watcher that failed last.
func (h *groupHealth) recordFailure(watcher int, err error) error {
	c := h.causeOf(watcher, err)
	delete(h.healthy, watcher)
	h.failing[watcher] = c
	if e, ok := h.examples[c]; !ok || e.watcher == watcher {
		h.examples[c] = example{watcher: watcher, err: err}
	}

	watchersWith := map[cause]int{}
	for _, c := range h.failing {
		watchersWith[c]++
	}
	maps.DeleteFunc(h.examples, func(c cause, _ example) bool { return watchersWith[c] == 0 })

	var lines []string
	severity := 0
	for c, e := range h.examples {
		line := e.err.Error()
		if watchersWith[c] > 1 {
			line += " (and the same for others)"
		}
		lines = append(lines, line)
		severity = max(severity, slices.Index(bySeverity, reasonOf(e.err)))
	}
	slices.Sort(lines)
	return serving.Because(bySeverity[severity], summary{text: strings.Join(lines, "\n"), newest: err})
}

func (h *groupHealth) causeOf(watcher int, err error) cause {
	var failed requestError
	if h.size > smallGroup && errors.As(err, &failed) {
		return failed.cause
	}
	return cause{watcher: watcher}
}

func reasonOf(err error) provider.Reason {
	switch {
	case errors.Is(err, provider.ErrOverflow):
		return provider.ReasonWatchOverflow
	case errors.Is(err, provider.ErrWatchClosed):
		return provider.ReasonWatchClosed
	default:
		return serving.ReasonOf(err, provider.ReasonWatchFailed)
	}
}

// A summary is the error of a whole group.
type summary struct {
	text   string
	newest error
}

func (s summary) Error() string { return s.text }

func (s summary) Unwrap() error { return s.newest }
