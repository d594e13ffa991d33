package provider

import (
	"context"
	"fmt"
	"time"

	"github.com/livecert/livecert/internal/backoff"
	"github.com/livecert/livecert/internal/engine/serving"
)

const (
	firstRetry = 100 * time.Millisecond
	maxRetry   = 10 * time.Second
	// stallLimit is how long a source may be silent before that is an error.
	stallLimit = time.Minute
	// abandonLimit is how long a read may take before its context is cancelled.
	abandonLimit = 10 * time.Minute
)

// retries decides when a source is read again without being asked.
type retries struct {
	reloader *Reloader
	// slow is for a costly source that has something good to serve, and quick for any other.
	quick, slow backoff.Delay
}

func (r *Reloader) newRetries() *retries {
	return &retries{
		reloader: r,
		quick:    backoff.Delay{First: firstRetry, Max: maxRetry},
		slow:     backoff.Delay{First: maxRetry, Max: r.opts.MaxRetry},
	}
}

// pauseAfter returns the time until the next read, or zero if none is needed.
func (r *retries) pauseAfter(outcome readOutcome) time.Duration {
	switch {
	case outcome.graceLeft > 0:
		return outcome.graceLeft
	case !outcome.retry:
		r.quick.Reset()
		r.slow.Reset()
		return 0
	case r.reloader.opts.MaxRetry > 0 && r.reloader.Ready(nil) == nil:
		return min(r.slow.Next(), r.reloader.timeToSpare())
	default:
		return r.quick.Next()
	}
}

// timeToSpare is how long a retry can wait, and still come well before a
// certificate in service expires.
func (r *Reloader) timeToSpare() time.Duration {
	spare := r.opts.MaxRetry
	for _, cert := range r.Snapshot().Certificates {
		if left := cert.TLS.Leaf.NotAfter.Sub(r.opts.Clock.Now()); left > 0 {
			spare = min(spare, max(left/2, maxRetry))
		}
	}
	return spare
}

// reportStall reports the read of ctx, and cancels it if it goes on for much
// longer. A request on a dead connection would otherwise end all reloading.
func (r *Reloader) reportStall(ctx context.Context, cancel context.CancelFunc) {
	if ctx.Err() != nil {
		return
	}
	timer := r.opts.Clock.NewTimer(abandonLimit - stallLimit)
	defer timer.Stop()
	r.updateAfterRead(func() {
		r.readErr = fmt.Errorf("reading the source has not finished after %s", stallLimit)
	})
	// If the read finished just now, this error landed last. Another read clears it.
	serving.Signal(r.readRequests)
	select {
	case <-timer.C():
		cancel()
	case <-ctx.Done():
	}
}
