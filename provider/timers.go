package provider

import (
	"sync"
	"time"
	"weak"

	"k8s.io/utils/clock"
)

const (
	// stopLimit is how long Start waits for code that ignores its context.
	stopLimit = 2 * time.Second
	// maxTimer bounds the engine's timer. Timers stop while a machine is suspended,
	// and certificates age on.
	maxTimer = time.Minute
)

// scheduleRefresh sets the engine's one timer, or clears it for a zero time. The
// timer runs with or without Start, until that has returned.
func (e *engine) scheduleRefresh(clk clock.Clock, at time.Time) {
	if e.timer != nil {
		e.timer.Stop()
	}
	if at.IsZero() || e.stopped {
		return
	}
	// The timer must not keep a provider alive that the program has dropped.
	ref := weak.Make(e)
	e.timer = afterFunc(clk, min(at.Sub(clk.Now()), maxTimer), func() {
		if e := ref.Value(); e != nil {
			e.refresh()
		}
	})
	// A fake clock that has passed the time already would fire only on its next step.
	if !clk.Now().Before(at) {
		go e.refresh()
	}
}

// afterFunc runs f after d on a goroutine of its own, because a fake clock calls
// back under its lock. It uses real time if clk cannot call back.
func afterFunc(clk clock.Clock, d time.Duration, f func()) clock.Timer {
	timers, ok := clk.(clock.WithDelayedExecution)
	if !ok {
		timers = clock.RealClock{}
	}
	return timers.AfterFunc(d, func() { go f() })
}

// waitAtMost waits in real time, because nobody steps a fake clock at shutdown.
func waitAtMost(running *sync.WaitGroup, limit time.Duration) {
	stopped := make(chan struct{})
	go func() {
		running.Wait()
		close(stopped)
	}()
	select {
	case <-stopped:
	case <-time.After(limit):
	}
}
