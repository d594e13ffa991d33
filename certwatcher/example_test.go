package certwatcher_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/livecert/livecert/certwatcher"
	"github.com/livecert/livecert/internal/testfs"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
)

// A kubebuilder scaffold that only sets CertDir has no import to change. It
// needs a watcher in TLSOpts, and the manager to run it.
func Example() {
	if err := runOperator("/tmp/k8s-webhook-server/serving-certs", nil); err != nil {
		log.Fatal(err)
	}
}

func runOperator(certDir string, tlsOpts []func(*tls.Config)) error {
	watcher, err := certwatcher.New(filepath.Join(certDir, "tls.crt"), filepath.Join(certDir, "tls.key"))
	if err != nil {
		return err
	}
	mgr, err := ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{
		WebhookServer: webhook.NewServer(webhook.Options{
			TLSOpts: append(slices.Clone(tlsOpts), provider.ServerTLS(watcher)),
		}),
	})
	if err != nil {
		return err
	}
	if err := mgr.Add(watcher); err != nil {
		return err
	}
	if err := mgr.AddReadyzCheck("certificate", watcher.Ready); err != nil {
		return err
	}
	return mgr.Start(ctrl.SetupSignalHandler())
}

func ExampleCertWatcher_RegisterCallback() {
	dir, err := os.MkdirTemp("", "tls")
	if err != nil {
		panic(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	// This stands in for cert-manager and the kubelet.
	volume, ca := testfs.NewVolume(dir), testcerts.NewCA("root")
	issue := func(name string) {
		if err := volume.Write(testfs.PairFiles(ca.Leaf(name))); err != nil {
			panic(err)
		}
	}
	issue("first.example")

	watcher, err := certwatcher.New(dir+"/tls.crt", dir+"/tls.key")
	if err != nil {
		panic(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	go func() { _ = watcher.Start(ctx) }()
	defer watcher.Watch()
	defer cancel()

	names := make(chan string, 1)
	watcher.RegisterCallback(func(cert tls.Certificate) { names <- cert.Leaf.DNSNames[0] })
	fmt.Println(<-names)
	issue("renewed.example")
	fmt.Println(<-names)
	// Output:
	// first.example
	// renewed.example
}
