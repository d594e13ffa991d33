package provider

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/livecert/livecert/internal/engine/serving"
)

// WaitReady blocks until the readiness check of p passes. If ctx ends first, the
// error says what p was waiting for. It does not start p.
//
// With a manager, call it from a runnable or a goroutine. Before mgr.Start it
// would wait for ever, because the manager starts p.
func WaitReady(ctx context.Context, p CertificateProvider) error {
	if p == nil {
		return errors.New("provider: WaitReady was given a nil provider")
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "/readyz", nil)
	if err != nil {
		return err
	}
	var follower serving.Follower
	for {
		// Taking the channel first means that no change after the check is missed.
		changed := p.Snapshot().Changed()
		err := p.Ready(request)
		if err == nil {
			return nil
		}
		if ctx.Err() != nil {
			return fmt.Errorf("stopped waiting for certificates (%w): %w", ctx.Err(), err)
		}
		follower.Wait(ctx, changed, serving.PollInterval)
	}
}
