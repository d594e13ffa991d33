package fleet

import (
	"context"
	"slices"
	"sync"
	"time"
)

const callLimit = time.Minute

// A Load makes one kind of call over and over, and keeps the failures.
type Load struct {
	stop    context.CancelFunc
	running sync.WaitGroup

	mu       sync.Mutex
	calls    int
	failures []error
}

// StartLoad has each of the callers make call, then pause, until Stop.
func StartLoad(callers int, pause time.Duration, call func(context.Context) error) *Load {
	ctx, stop := context.WithCancel(context.Background())
	l := &Load{stop: stop}
	for range callers {
		l.running.Go(func() {
			for ctx.Err() == nil {
				l.once(call)
				time.Sleep(pause)
			}
		})
	}
	return l
}

// once is not cut short by Stop, so that every call has a verdict.
func (l *Load) once(call func(context.Context) error) {
	ctx, cancel := context.WithTimeout(context.Background(), callLimit)
	defer cancel()
	err := call(ctx)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.calls++
	if err != nil {
		l.failures = append(l.failures, err)
	}
}

// Tally returns how many calls have ended, and the errors of those that failed.
func (l *Load) Tally() (calls int, failures []error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.calls, slices.Clone(l.failures)
}

// Stop waits for the calls under way.
func (l *Load) Stop() {
	l.stop()
	l.running.Wait()
}
