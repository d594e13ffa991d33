package provider

import (
	"time"

	"k8s.io/utils/clock"
)

// A writeGrace ignores content that looks half written, for [Options.WriteGrace].
//
// It times two signs of that apart. A writer may replace the key, wait, and then
// pause between the blocks of the chain. The wait for the certificate must not use
// up the grace of that pause, or the chain would be served without its intermediate.
type writeGrace struct {
	clock clock.Clock
	// failingSince and shorterSince are when each sign was first seen, or zero.
	failingSince time.Time
	shorterSince time.Time
	// readFailed is set if the last read that was not ignored failed as a whole.
	readFailed bool
}

// check notes a read that took the content from previous to next, or failed with
// err. It returns how much longer such content is ignored, or zero. The content may
// be as old as began, however long the read then took.
func (g *writeGrace) check(previous, next *parsedContent, err error, began time.Time, grace time.Duration) time.Duration {
	changed := next != previous
	var since *time.Time
	switch {
	case grace == 0:
	case err != nil && !g.readFailed, changed && next.newlyFailed:
		since = &g.failingSince
	case changed && next.shrank:
		since = &g.shorterSince
	}
	if since != nil {
		if since.IsZero() {
			*since = g.clock.Now()
		}
		if left := grace - began.Sub(*since); left > 0 {
			return min(left, grace)
		}
	}
	*g = writeGrace{clock: g.clock, readFailed: err != nil}
	return 0
}
