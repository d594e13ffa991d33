package cabundle_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"log"

	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/livecert/livecert"
	"github.com/livecert/livecert/cabundle"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/file"
	"github.com/livecert/livecert/provider/secret"
)

func ExampleTarget() {
	fmt.Println(cabundle.ValidatingWebhook("shop-hooks").Entries("orders.shop.example.com"))
	fmt.Println(cabundle.CRDConversion("orders.shop.example.com").Optional())
	fmt.Println(cabundle.ConfigMap("shop", "trust", "ca.crt"))
	// Output:
	// ValidatingWebhookConfiguration/shop-hooks
	// CustomResourceDefinition/orders.shop.example.com
	// ConfigMap/shop/trust/ca.crt
}

// When cert-manager changes the CA, it writes the Secret before it injects the
// bundle. Guard keeps serving the previous certificate in between.
func ExampleGuard() {
	cfg := ctrl.GetConfigOrDie()
	stored, err := secret.New(cfg, secret.Options{Names: []string{"webhook-tls"}})
	if err != nil {
		log.Fatal(err)
	}
	certs, err := cabundle.Guard(cfg, stored, cabundle.GuardOptions{
		Targets: []cabundle.Target{cabundle.ValidatingWebhook("shop-hooks")},
	})
	if err != nil {
		log.Fatal(err)
	}
	mgr, err := ctrl.NewManager(cfg, ctrl.Options{HealthProbeBindAddress: ":8081"})
	if err != nil {
		log.Fatal(err)
	}
	if err := livecert.AddToManager(mgr, certs, livecert.WithWebhookServer()); err != nil {
		log.Fatal(err)
	}
	// Register webhooks and controllers here.
	if err := mgr.Start(ctrl.SetupSignalHandler()); err != nil {
		log.Fatal(err)
	}
}

// Vault's agent writes the files, and nothing else injects their CA.
func ExampleGuard_inject() {
	cfg := ctrl.GetConfigOrDie()
	files, err := file.New(file.Options{Pairs: []file.Pair{{Cert: "/tls/tls.crt", Key: "/tls/tls.key"}}, CA: "/tls/ca.crt"})
	if err != nil {
		log.Fatal(err)
	}
	certs, err := cabundle.Guard(cfg, files, cabundle.GuardOptions{
		Targets: []cabundle.Target{
			cabundle.ValidatingWebhook("shop-hooks"),
			cabundle.CRDConversion("").Matching("app.kubernetes.io/part-of=shop"),
		},
		Inject: true,
	})
	if err != nil {
		log.Fatal(err)
	}
	config := &tls.Config{}
	provider.ServerTLS(certs)(config)

	// This starts the files too. Under a manager, livecert.AddToManager does it.
	if err := certs.Start(context.Background()); err != nil {
		log.Fatal(err)
	}
}

// Clients must chain to a CA in a ConfigMap.
func ExampleNew_clientCAs() {
	cfg, err := rest.InClusterConfig()
	if err != nil {
		log.Fatal(err)
	}
	certs, err := secret.New(cfg, secret.Options{Namespace: "shop", Names: []string{"api-tls"}})
	if err != nil {
		log.Fatal(err)
	}
	clientCAs, err := cabundle.New(cfg, cabundle.Options{Target: cabundle.ConfigMap("shop", "trust", "ca.crt")})
	if err != nil {
		log.Fatal(err)
	}
	config := &tls.Config{}
	provider.ServerTLS(certs, provider.WithClientCAs(clientCAs))(config)
	// Start both providers.
}
