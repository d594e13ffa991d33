// Package stopwatch measures how long something has been true without a break.
//
// Every wait of the rotator is measured this way, by each replica for itself and on
// its monotonic clock. A stored deadline would be cut short by a wrong clock, or by
// an outage during which no replica could follow.
package stopwatch

import "time"

// A Stopwatch runs while one fact is true. The zero value is stopped.
type Stopwatch struct {
	// Running says whether the fact was true at the last look.
	Running bool
	elapsed time.Duration
}

// Advance returns s after the next look, which came that much later. A fact that
// has just become true starts at zero.
func (s Stopwatch) Advance(isTrue bool, by time.Duration) Stopwatch {
	if !isTrue || !s.Running {
		return Stopwatch{Running: isTrue}
	}
	return Stopwatch{Running: true, elapsed: s.elapsed + by}
}

// Reached says whether the fact is true, and has been for all of wait.
func (s Stopwatch) Reached(wait time.Duration) bool { return s.Running && s.elapsed >= wait }

// Until returns what is left of wait. It is zero if s is stopped or has reached it.
func (s Stopwatch) Until(wait time.Duration) time.Duration {
	if !s.Running {
		return 0
	}
	return max(0, wait-s.elapsed)
}

// A Set has a Stopwatch for each fact of one kind. A missing key is a stopped one.
type Set[K comparable] map[K]Stopwatch

// Advance returns a new set in which only the facts that are true now are running.
func (s Set[K]) Advance(facts []K, by time.Duration) Set[K] {
	next := make(Set[K], len(facts))
	for _, fact := range facts {
		next[fact] = s[fact].Advance(true, by)
	}
	return next
}

// Until returns how soon the next of the stopwatches reaches wait, or zero if none will.
func (s Set[K]) Until(wait time.Duration) time.Duration {
	var soonest time.Duration
	for _, watch := range s {
		soonest = Soonest(soonest, watch.Until(wait))
	}
	return soonest
}

// Soonest returns the shortest of the delays that are positive, or zero if none is.
func Soonest(delays ...time.Duration) time.Duration {
	var soonest time.Duration
	for _, delay := range delays {
		if delay <= 0 {
			continue
		}
		if soonest == 0 || delay < soonest {
			soonest = delay
		}
	}
	return soonest
}
