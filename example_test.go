package livecert_test

import (
	"context"
	"crypto/tls"
	"log"

	"github.com/prometheus/client_golang/prometheus"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/livecert/livecert"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/secret"
)

// One provider serves both the webhooks and the metrics endpoint.
func ExampleAddToManager() {
	cfg := ctrl.GetConfigOrDie()
	certs, err := secret.New(cfg, secret.Options{Namespace: "shop", Names: []string{"webhook-tls"}})
	if err != nil {
		log.Fatal(err)
	}
	tlsOpts := []func(*tls.Config){provider.ServerTLS(certs)}
	mgr, err := ctrl.NewManager(cfg, ctrl.Options{
		WebhookServer:          webhook.NewServer(webhook.Options{TLSOpts: tlsOpts}),
		Metrics:                metricsserver.Options{SecureServing: true, TLSOpts: tlsOpts},
		HealthProbeBindAddress: ":8081",
	})
	if err != nil {
		log.Fatal(err)
	}
	if err := livecert.AddToManager(mgr, certs); err != nil {
		log.Fatal(err)
	}
	// Register webhooks and controllers here.
	if err := mgr.Start(ctrl.SetupSignalHandler()); err != nil {
		log.Fatal(err)
	}
}

func ExampleWithRegistry() {
	cfg := ctrl.GetConfigOrDie()
	certs, err := secret.New(cfg, secret.Options{Namespace: "shop", Names: []string{"api-tls"}})
	if err != nil {
		log.Fatal(err)
	}
	mgr, err := ctrl.NewManager(cfg, ctrl.Options{})
	if err != nil {
		log.Fatal(err)
	}
	registry := prometheus.NewRegistry()
	err = livecert.AddToManager(mgr, certs, livecert.WithName("api"), livecert.WithRegistry(registry))
	if err != nil {
		log.Fatal(err)
	}
}

// Controllers that write objects which the operator's own webhook admits must
// not start before it can serve. Wait in a runnable: before mgr.Start nothing
// runs the provider, so the wait would never end.
func Example_waitReady() {
	cfg := ctrl.GetConfigOrDie()
	certs, err := secret.New(cfg, secret.Options{Names: []string{"webhook-tls"}})
	if err != nil {
		log.Fatal(err)
	}
	mgr, err := ctrl.NewManager(cfg, ctrl.Options{})
	if err != nil {
		log.Fatal(err)
	}
	if err := livecert.AddToManager(mgr, certs, livecert.WithWebhookServer()); err != nil {
		log.Fatal(err)
	}
	setUpControllers := func(ctrl.Manager) error { return nil }
	err = mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		if err := provider.WaitReady(ctx, certs); err != nil {
			return err
		}
		return setUpControllers(mgr)
	}))
	if err != nil {
		log.Fatal(err)
	}
}
