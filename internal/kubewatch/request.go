package kubewatch

import (
	"context"
	"fmt"
	"net/http/httptrace"
	"sync/atomic"
	"time"
)

const (
	// connectLimit is short so that an attempt begun in an outage cannot delay
	// recovery. A slow dial is not wasted: net/http keeps it for the next one.
	connectLimit = 3 * time.Second
	// answerLimit is for a server that is reachable but slow.
	answerLimit = 10 * time.Second
)

// A request is one list or watch call. Its context ends, with the cause, when
// the call takes too long or the transport sees it fail.
type request struct {
	ctx   context.Context
	abort context.CancelCauseFunc
	began time.Time
	// observed is set if the call went through a [RESTConfig]'s transport.
	observed atomic.Bool

	connectTimer, answerTimer *time.Timer
}

type requestKey struct{}

func newRequest(ctx context.Context) *request {
	r := &request{began: time.Now()}
	ctx, r.abort = context.WithCancelCause(ctx)
	r.answerTimer = time.AfterFunc(answerLimit, func() {
		r.abort(fmt.Errorf("no answer from the API server within %s", answerLimit))
	})
	r.connectTimer = time.AfterFunc(answerLimit, func() {
		r.abort(fmt.Errorf("no connection to the API server within %s", connectLimit))
	})
	r.connectTimer.Stop() // until GetConn, since a credential plugin may run first
	r.ctx = httptrace.WithClientTrace(context.WithValue(ctx, requestKey{}, r), &httptrace.ClientTrace{
		GetConn: func(string) { r.connectTimer.Reset(connectLimit) },
		GotConn: func(httptrace.GotConnInfo) { r.connectTimer.Stop() },
	})
	return r
}

// answered takes the error that the call returned and gives the real one.
// client-go reports some failures as "context canceled" or as an empty watch.
func (r *request) answered(err error) error {
	r.connectTimer.Stop()
	r.answerTimer.Stop()
	if r.ctx.Err() != nil {
		return context.Cause(r.ctx)
	}
	return WithoutNoise(err)
}

func (r *request) finish() { r.abort(nil) }
