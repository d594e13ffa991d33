package kubewatch

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/livecert/livecert/internal/backoff"
)

const (
	// SlowAfter is how long a request may go unanswered before that is reported.
	SlowAfter = 10 * time.Second
	// giveUpAfter is the API server's own limit. Priority and fairness alone may
	// queue a request for 15 seconds, so a client that gave up sooner might never
	// get an answer from a busy server.
	giveUpAfter = time.Minute
)

// ErrSlow is the report of a request that is still waiting after SlowAfter.
var ErrSlow = fmt.Errorf("no answer from the API server within %s", SlowAfter)

var errNoAnswer = fmt.Errorf("no answer from the API server within %s", giveUpAfter)

// request makes one call under the two deadlines. It runs onSlow at the first, and
// cancels the call at the second.
func request(ctx context.Context, onSlow func(), call func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	return awaitAnswer(ctx, cancel, onSlow, call)
}

// awaitAnswer is request for a call whose context must outlive it, as a watch's
// does. cancel ends ctx. onSlow is not running any more when awaitAnswer returns.
func awaitAnswer(ctx context.Context, cancel context.CancelCauseFunc, onSlow func(), call func(context.Context) error) error {
	waiting, stopWaiting := context.WithCancel(ctx)
	var timer sync.WaitGroup
	timer.Go(func() {
		if backoff.Sleep(waiting, SlowAfter) {
			onSlow()
		}
		if backoff.Sleep(waiting, giveUpAfter-SlowAfter) {
			cancel(errNoAnswer)
		}
	})
	err := call(ctx)
	stopWaiting()
	timer.Wait()
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx) // client-go only says "context canceled".
	}
	return WithoutNoise(err)
}
