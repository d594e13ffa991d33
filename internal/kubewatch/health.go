package kubewatch

import (
	"maps"
	"slices"
	"strconv"
	"strings"
)

// smallGroup is the most watchers whose failures are all spelled out.
const smallGroup = 4

// groupHealth sums up the failures of many watchers, with one example of each
// cause. Every new text gets logged, so the text must not change as one outage
// reaches watcher after watcher.
type groupHealth struct {
	size    int
	healthy map[int]bool
	// causeOf has the watchers that are failing.
	causeOf map[int]string
	causes  map[string]*cause
}

type cause struct {
	watchers int
	// example is an error of the watcher at index. It is kept until that one
	// recovers, and then taken from the next that fails.
	example string
	index   int
	vacant  bool
}

func newGroupHealth(size int) groupHealth {
	return groupHealth{size: size, healthy: map[int]bool{}, causeOf: map[int]string{}, causes: map[string]*cause{}}
}

func (h *groupHealth) set(index int, err error) {
	if old := h.causes[h.causeOf[index]]; old != nil {
		if old.watchers--; old.watchers == 0 {
			delete(h.causes, h.causeOf[index])
		}
		delete(h.causeOf, index)
	}
	if err == nil {
		h.healthy[index] = true
		for _, c := range h.causes {
			c.vacant = c.vacant || c.index == index
		}
		return
	}
	delete(h.healthy, index)
	key := causeOf(err)
	if h.size <= smallGroup {
		key = strconv.Itoa(index)
	}
	if h.causes[key] == nil {
		h.causes[key] = &cause{vacant: true}
	}
	c := h.causes[key]
	if c.vacant {
		c.example, c.index, c.vacant = err.Error(), index, false
	}
	c.watchers++
	h.causeOf[index] = key
}

func (h *groupHealth) summary() string {
	var lines []string
	for _, key := range slices.Sorted(maps.Keys(h.causes)) {
		switch c := h.causes[key]; {
		case c.vacant:
		case c.watchers > 1:
			lines = append(lines, c.example+" (and the same for others)")
		default:
			lines = append(lines, c.example)
		}
	}
	return strings.Join(lines, "\n")
}

// groupError reads as every current failure, but wraps only the newest, so
// that each is counted once and under its own reason.
type groupError struct {
	text   string
	newest error
}

func (e groupError) Error() string { return e.text }

func (e groupError) Unwrap() error { return e.newest }
