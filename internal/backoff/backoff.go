// Package backoff spaces out retries. It exists because apimachinery's version
// would bring Kubernetes into packages that any Go server should be able to use.
package backoff

import (
	"context"
	"time"
)

// Delay doubles from First up to Max.
type Delay struct {
	First, Max time.Duration

	last time.Duration
}

// Next returns how long to wait before the next try.
func (d *Delay) Next() time.Duration {
	d.last = min(max(d.First, 2*d.last), d.Max)
	return d.last
}

// Reset starts again from First.
func (d *Delay) Reset() { d.last = 0 }

// Sleep waits for d, or until ctx ends. It reports whether ctx is still live.
func Sleep(ctx context.Context, d time.Duration) bool {
	// Timers that are due at once crash the race detector in a synctest bubble.
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}
