package livecert

import (
	"context"
	"net/http"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/livecert/livecert/provider"
)

// earlyRunnable runs a provider in the shape of a webhook server. A manager
// orders runnables by their type, and starts that type before its caches.
type earlyRunnable struct {
	provider provider.CertificateProvider
	log      logr.Logger
	// release frees its name and removes its metrics.
	release func()
}

var _ webhook.Server = (*earlyRunnable)(nil)

func (r *earlyRunnable) Start(ctx context.Context) error {
	defer r.release()
	if err := r.provider.Start(logr.NewContext(ctx, r.log)); err != nil {
		return err
	}
	<-ctx.Done() // A provider that has nothing to follow may return early.
	return nil
}

func (*earlyRunnable) NeedLeaderElection() bool { return false }

// The manager never calls the methods below. They only make this a webhook.Server.

func (r *earlyRunnable) StartedChecker() healthz.Checker { return r.provider.Ready }

func (*earlyRunnable) Register(string, http.Handler) {}

func (*earlyRunnable) WebhookMux() *http.ServeMux { return nil }
