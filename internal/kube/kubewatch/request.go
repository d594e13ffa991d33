package kubewatch

import (
	"context"
	"fmt"
	"net/http/httptrace"
	"sync"
	"sync/atomic"
	"time"
)

// A phase is a part of a request that has its own time limit.
type phase struct {
	limit   time.Duration
	failure string
}

var (
	// inClient is time in a rate limiter, or before one of client-go's own
	// retries. It says nothing about the server, and giving up would only send
	// the request to the back of the queue.
	inClient = phase{2 * time.Minute, "the client, which may be throttled, did not finish the request"}
	// connecting is short so that an attempt begun in an outage cannot delay
	// recovery. A slow dial is not wasted: net/http keeps it for the next one.
	connecting = phase{3 * time.Second, "no connection to the API server"}
	// answering is for a server that is reachable but slow.
	answering = phase{10 * time.Second, "no answer from the API server"}
)

// A request is one list or watch call. Its context ends, with the cause, when
// a phase takes too long or the transport sees it fail.
type request struct {
	ctx   context.Context
	abort context.CancelCauseFunc
	began time.Time
	// observed is set if the call was answered through a [RESTConfig]'s transport.
	observed atomic.Bool
	// retryAfter is that answer's Retry-After header, in seconds.
	retryAfter atomic.Int64

	mu    sync.Mutex
	timer *time.Timer // nil once the call has returned
}

type requestKey struct{}

func newRequest(ctx context.Context) *request {
	r := &request{began: time.Now()}
	ctx, r.abort = context.WithCancelCause(ctx)
	r.timer = r.limit(inClient)
	r.ctx = httptrace.WithClientTrace(context.WithValue(ctx, requestKey{}, r), &httptrace.ClientTrace{
		GetConn:              func(string) { r.enter(connecting) },
		GotConn:              func(httptrace.GotConnInfo) { r.enter(answering) },
		GotFirstResponseByte: func() { r.enter(inClient) },
	})
	return r
}

func (r *request) limit(p phase) *time.Timer {
	return time.AfterFunc(p.limit, func() { r.abort(fmt.Errorf("%s within %s", p.failure, p.limit)) })
}

func (r *request) enter(p phase) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.timer != nil {
		r.timer.Stop()
		r.timer = r.limit(p)
	}
}

// answered takes the error that the call returned and gives the real one.
// client-go reports some failures as "context canceled" or as an empty watch.
func (r *request) answered(err error) error {
	r.mu.Lock()
	r.timer.Stop()
	r.timer = nil
	r.mu.Unlock()
	switch seconds := r.retryAfter.Load(); {
	case r.ctx.Err() != nil:
		return context.Cause(r.ctx)
	case err != nil && seconds > 0:
		return delayedError{err, int(seconds)}
	default:
		return WithoutNoise(err)
	}
}

func (r *request) finish() { r.abort(nil) }
