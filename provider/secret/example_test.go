package secret_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/rest"

	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/secret"
)

func ExampleNew() {
	cfg, err := rest.InClusterConfig()
	if err != nil {
		log.Fatal(err)
	}
	certs, err := secret.New(cfg, secret.Options{Namespace: "shop", Names: []string{"webhook-tls"}})
	if err != nil {
		log.Fatal(err)
	}
	config := &tls.Config{}
	provider.ServerTLS(certs)(config)

	// Under a controller-runtime manager, livecert.AddToManager does this.
	if err := certs.Start(context.Background()); err != nil {
		log.Fatal(err)
	}
}

// The CAs that clients must chain to come from a Secret of their own.
func ExampleNew_clientCAs() {
	cfg, err := rest.InClusterConfig()
	if err != nil {
		log.Fatal(err)
	}
	clientCAs, err := secret.New(cfg, secret.Options{
		Namespace: "shop",
		Names:     []string{"client-ca"},
		Keys:      secret.Keys{CA: "bundle.pem"},
		CAOnly:    true,
	})
	if err != nil {
		log.Fatal(err)
	}
	certs, err := secret.New(cfg, secret.Options{Namespace: "shop", Names: []string{"api-tls"}})
	if err != nil {
		log.Fatal(err)
	}
	config := &tls.Config{}
	provider.ServerTLS(certs, provider.WithClientCAs(clientCAs))(config)
	// Start both providers.
}

func ExampleNewForClient() {
	leaf := testcerts.NewCA("example").Leaf("hook.shop.svc")
	clientset := fake.NewClientset(&corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "webhook-tls"},
		Data:       map[string][]byte{"tls.crt": leaf.CertPEM(), "tls.key": leaf.KeyPEM()},
	})

	certs, err := secret.NewForClient(clientset.CoreV1(), secret.Options{Namespace: "shop", Names: []string{"webhook-tls"}})
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	go func() { _ = certs.Start(ctx) }()

	s := certs.Snapshot()
	for len(s.Certificates) == 0 {
		<-s.Changed()
		s = certs.Snapshot()
	}
	fmt.Println(s.Certificates[0].Source, s.Certificates[0].TLS.Leaf.DNSNames)
	// Output: secret shop/webhook-tls[tls.crt] [hook.shop.svc]
}
