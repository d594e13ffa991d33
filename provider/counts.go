package provider

import (
	"errors"
	"slices"
	"time"

	"github.com/livecert/livecert/internal/engine/serving"
)

// recordConditions returns the conditions of r and those that foreign children
// left unreported, each with its Since. It also counts a load error of r and passes
// it to OnError, if it comes from a read or has only just begun.
func (e *engine) recordConditions(r *report, unreported []Condition, afterRead bool) []Condition {
	conditions := slices.Concat(r.conditions, unreported)
	since := make(map[conditionKey]time.Time, len(conditions))
	newlyFailed := false
	for i, c := range conditions {
		began, known := e.since[c.key()]
		if !known {
			began = r.now
			newlyFailed = newlyFailed || isLoadError(c)
		}
		conditions[i].Since = began
		since[c.key()] = began
	}
	e.since = since

	if err := errorOf(r.conditions, kindLoadError); err != nil && (afterRead || newlyFailed) {
		e.counts.LoadErrors++
		e.callOnError(err)
	}
	return conditions
}

// reportWatch sets why changes may be noticed late, or with nil that they will not be.
func (e *engine) reportWatch(err error) { e.update(func() { e.setWatchErr(err) }) }

func (e *engine) setWatchErr(err error) {
	e.watchErr = err
	if err != nil {
		e.lastWatchErr = err
		e.counts.addWatchError(err)
		e.callOnError(err)
	}
}

func (e *engine) callOnError(err error) {
	if e.config.onError != nil {
		e.onErrorQueue.Add(func() { e.config.onError(err) })
	}
}

// addOwnCounts adds the provider's own totals to its children's, which next has already.
func (e *engine) addOwnCounts(next *state) {
	next.snapshot.Counts.add(e.counts)
	next.snapshot.LastWatchErr = serving.Join(next.snapshot.LastWatchErr, e.lastWatchErr)
}

// recordChange sets ChangedAt in next, and counts a reload. Only a source counts
// one, because its parents add up the counts of their children.
func (e *engine) recordChange(previous, next *state, change stateChange, now time.Time) {
	isSource := len(e.children) == 0
	switch {
	case previous == nil:
		if isSource && len(next.Certs) > 0 {
			next.snapshot.ChangedAt = now
		}
	case change == contentChanged:
		next.snapshot.ChangedAt = now
		if isSource {
			e.counts.Reloads++
			next.snapshot.Counts.Reloads++
		}
	default:
		next.snapshot.ChangedAt = previous.snapshot.ChangedAt
	}
}

func (c *Counts) add(other Counts) {
	c.Reloads += other.Reloads
	c.LoadErrors += other.LoadErrors
	c.Overflows += other.Overflows
	c.WatchCloses += other.WatchCloses
	c.OtherWatchErrors += other.OtherWatchErrors
	c.UncoveredNames += other.UncoveredNames
}

func (c *Counts) addWatchError(err error) {
	switch {
	case errors.Is(err, ErrOverflow):
		c.Overflows++
	case errors.Is(err, ErrWatchClosed):
		c.WatchCloses++
	default:
		c.OtherWatchErrors++
	}
}
