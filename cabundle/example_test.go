package cabundle_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"log"

	"k8s.io/client-go/rest"

	"github.com/livecert/livecert/cabundle"
	"github.com/livecert/livecert/provider"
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
// bundle. This keeps serving the previous certificate in between.
func ExampleNew() {
	cfg, err := rest.InClusterConfig()
	if err != nil {
		log.Fatal(err)
	}
	stored, err := secret.New(cfg, secret.Options{Namespace: "shop", Names: []string{"webhook-tls"}})
	if err != nil {
		log.Fatal(err)
	}
	injected, err := cabundle.New(cfg, cabundle.Options{Target: cabundle.ValidatingWebhook("shop-hooks")})
	if err != nil {
		log.Fatal(err)
	}
	certs, err := provider.Select(stored, provider.SelectOptions{TrustedBy: injected})
	if err != nil {
		log.Fatal(err)
	}
	config := &tls.Config{}
	provider.ServerTLS(certs)(config)

	// This starts the other two. Under a manager, livecert.AddToManager does it.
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
