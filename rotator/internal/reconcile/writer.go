package reconcile

import (
	"context"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/livecert/livecert/internal/target"
	"github.com/livecert/livecert/rotator/internal/protocol"
)

// A writer sends requests in the background. A write can hang for as long as
// an admission webhook does, and the repair of that webhook must not wait for it.
type writer struct {
	api     *api
	results chan result
	sending sync.WaitGroup
}

// A write is one request of a plan.
type write struct {
	object *object
	notice protocol.Notice
	// prepare does all that needs the View, and returns the request.
	prepare func() request
}

// A request returns the Secret as stored, if it wrote one.
type request func(context.Context) (*corev1.Secret, error)

type result struct {
	write
	stored *corev1.Secret
	err    error
}

func newWriter(api *api) *writer { return &writer{api: api, results: make(chan result)} }

func (wr *writer) start(ctx context.Context, w write) {
	w.object.pace.begin(w.object.version)
	send := w.prepare()
	wr.sending.Go(func() {
		bounded, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		stored, err := send(bounded)
		select {
		case wr.results <- result{write: w, stored: stored, err: reportable(err)}:
		case <-ctx.Done():
		}
	})
}

func (wr *writer) secretWrite(w *protocol.SecretWrite) *write {
	if w == nil {
		return nil
	}
	return &write{notice: w.Notice, prepare: func() request {
		secret, err := w.Build()
		return func(ctx context.Context) (*corev1.Secret, error) {
			if err != nil {
				return nil, err
			}
			return wr.api.putSecret(ctx, secret)
		}
	}}
}

func bundleWrite(client *target.Client, w *protocol.BundleWrite) *write {
	if w == nil {
		return nil
	}
	return &write{notice: w.Notice, prepare: func() request {
		return func(ctx context.Context) (*corev1.Secret, error) {
			return nil, client.Patch(ctx, w.ResourceVersion, w.Changes)
		}
	}}
}
