package provider

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/livecert/livecert/internal/engine"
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
	for {
		var changed <-chan struct{}
		if s := p.Snapshot(); s != nil {
			changed = s.Changed()
		}
		switch err := p.Ready(request); {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return fmt.Errorf("stopped waiting for certificates (%w): %w", ctx.Err(), err)
		}
		select {
		case <-changed:
		case <-time.After(engine.ForeignInterval):
		case <-ctx.Done():
		}
	}
}
