// Command operator is a small operator to copy. It serves an admission webhook
// and its metrics with a certificate that stays current without a restart.
package main

import (
	"crypto/tls"
	"flag"
	"fmt"
	"log/slog"
	"os"

	"github.com/go-logr/logr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/livecert/livecert"
	"github.com/livecert/livecert/provider"
)

type settings struct {
	certs       certSettings
	webhookHost string
	webhookPort int
	metricsAddr string
	probeAddr   string
}

func main() {
	var s settings
	s.certs.bindFlags(flag.CommandLine)
	flag.StringVar(&s.webhookHost, "webhook-host", "", "address that the webhook listens on; empty for all")
	flag.IntVar(&s.webhookPort, "webhook-port", 9443, "port that the webhook listens on")
	flag.StringVar(&s.metricsAddr, "metrics-bind-address", ":8443", "address for metrics, over HTTPS")
	flag.StringVar(&s.probeAddr, "health-probe-bind-address", ":8081", "address for /healthz and /readyz")
	flag.Parse()

	ctrl.SetLogger(logr.FromSlogHandler(slog.NewTextHandler(os.Stderr, nil)))
	if err := run(s); err != nil {
		ctrl.Log.Error(err, "Operator failed")
		os.Exit(1)
	}
}

func run(s settings) error {
	cfg, err := ctrl.GetConfig()
	if err != nil {
		return fmt.Errorf("find the cluster: %w", err)
	}
	certs, err := s.certs.newProvider(cfg)
	if err != nil {
		return err
	}

	tlsOpts := []func(*tls.Config){provider.ServerTLS(certs)}
	mgr, err := ctrl.NewManager(cfg, ctrl.Options{
		WebhookServer:          webhook.NewServer(webhook.Options{Host: s.webhookHost, Port: s.webhookPort, TLSOpts: tlsOpts}),
		Metrics:                metricsserver.Options{BindAddress: s.metricsAddr, SecureServing: true, TLSOpts: tlsOpts},
		HealthProbeBindAddress: s.probeAddr,
	})
	if err != nil {
		return fmt.Errorf("make the manager: %w", err)
	}
	// This runs the provider on every replica, and adds its readiness check and metrics.
	if err := livecert.AddToManager(mgr, certs); err != nil {
		return err
	}

	// Add your own webhooks and controllers here.
	mgr.GetWebhookServer().Register("/validate-configmap", ownerLabelWebhook())

	if err := mgr.AddReadyzCheck("webhook", mgr.GetWebhookServer().StartedChecker()); err != nil {
		return err
	}
	// Liveness ignores certificates: a restart would not bring one.
	if err := mgr.AddHealthzCheck("ping", healthz.Ping); err != nil {
		return err
	}
	return mgr.Start(ctrl.SetupSignalHandler())
}
