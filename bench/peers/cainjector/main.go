// Command cainjector runs cert-manager's CA injector for validating webhooks,
// with its default features, against the cluster that -kubeconfig names.
// cert-manager's own command is in a module that cannot be fetched by version.
package main

import (
	"flag"
	"log"

	"github.com/cert-manager/cert-manager/pkg/controller/cainjector"
	"github.com/go-logr/logr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"
)

func main() {
	flag.Parse()
	ctrl.SetLogger(logr.Discard())
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	cfg, err := ctrl.GetConfig()
	if err != nil {
		return err
	}
	mgr, err := ctrl.NewManager(cfg, ctrl.Options{Metrics: server.Options{BindAddress: "0"}})
	if err != nil {
		return err
	}
	ctx := ctrl.SetupSignalHandler()
	kinds := map[string]bool{cainjector.ValidatingWebhookConfigurationName: true}
	if err := cainjector.RegisterAllInjectors(ctx, mgr, cainjector.SetupOptions{EnabledReconcilersFor: kinds}); err != nil {
		return err
	}
	return mgr.Start(ctx)
}
