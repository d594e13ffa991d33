package livecert_test

import (
	"crypto/tls"
	"log"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/livecert/livecert"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/file"
)

// The webhook server serves a mounted certificate, and follows its renewals.
func Example() {
	certs, err := file.New(file.Options{
		Pairs: []file.Pair{{Cert: "/tls/tls.crt", Key: "/tls/tls.key"}},
	})
	if err != nil {
		log.Fatal(err)
	}
	mgr, err := ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{
		WebhookServer: webhook.NewServer(webhook.Options{
			TLSOpts: []func(*tls.Config){provider.ServerTLS(certs)},
		}),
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
