package rotator_test

import (
	"crypto/tls"
	"crypto/x509"
	"log"
	"net/http"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/livecert/livecert"
	"github.com/livecert/livecert/cabundle"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/rotator"
)

// Every replica of the operator runs this.
func Example() {
	cfg := config.GetConfigOrDie()
	certs, err := rotator.New(cfg, rotator.Options{
		Secret:  types.NamespacedName{Namespace: "shop", Name: "webhook-tls"},
		Service: types.NamespacedName{Name: "webhook"},
		Targets: []cabundle.Target{
			cabundle.ValidatingWebhook("shop-hooks"),
			cabundle.CRDConversion("orders.shop.example.com"),
			cabundle.MutatingWebhook("shop-defaults").Optional(),
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	mgr, err := manager.New(cfg, manager.Options{
		HealthProbeBindAddress: ":8081",
		WebhookServer:          webhook.NewServer(webhook.Options{TLSOpts: []func(*tls.Config){provider.ServerTLS(certs)}}),
	})
	if err != nil {
		log.Fatal(err)
	}
	if err := livecert.AddToManager(mgr, certs); err != nil {
		log.Fatal(err)
	}
	// Register the webhooks here.
	if err := mgr.Start(signals.SetupSignalHandler()); err != nil {
		log.Fatal(err)
	}
}

// Another workload mounts the Secret "inventory-tls", which has no CA key, and
// the operator calls it with a client certificate from the same CA.
func Example_extraCertificates() {
	certs, err := rotator.New(config.GetConfigOrDie(), rotator.Options{
		Secret:  types.NamespacedName{Namespace: "shop", Name: "webhook-tls"},
		Service: types.NamespacedName{Name: "webhook"},
		Targets: []cabundle.Target{cabundle.ValidatingWebhook("shop-hooks")},
		Certificates: []rotator.Certificate{
			{
				Secret:  types.NamespacedName{Name: "inventory-tls"},
				Service: types.NamespacedName{Name: "inventory"},
			},
			{
				Secret:     types.NamespacedName{Name: "operator-client-tls"},
				CommonName: "shop-operator",
				Usages:     []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
			},
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	// Under a controller-runtime manager, livecert.AddToManager does this.
	go func() { _ = certs.Start(signals.SetupSignalHandler()) }()
	for s := certs.Snapshot(); certs.Ready(nil) != nil; s = certs.Snapshot() {
		<-s.Changed()
	}

	dialer, err := provider.NewDialer(provider.ClientOptions{Certificates: certs, RootCAs: certs})
	if err != nil {
		log.Fatal(err)
	}
	client := &http.Client{Transport: &http.Transport{DialTLSContext: dialer.DialContext}}
	response, err := client.Get("https://inventory.shop.svc/stock")
	if err != nil {
		log.Fatal(err)
	}
	log.Println(response.Status)
	_ = response.Body.Close()
}
