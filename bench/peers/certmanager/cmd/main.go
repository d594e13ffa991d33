// Command cmd runs cert-manager's controller or its cainjector, with their
// default features, against the cluster that KUBECONFIG names. cert-manager's
// own commands are in modules that cannot be fetched by version.
//
// Only "make test-cert-manager" compiles it, since that takes minutes.
package main

import (
	"context"
	"log"
	"log/slog"
	"os"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
)

func main() {
	components := map[string]func(context.Context) error{"controller": runController, "cainjector": runCainjector}
	if len(os.Args) != 2 || components[os.Args[1]] == nil {
		log.Fatal("usage: cmd controller|cainjector")
	}
	logger := logr.FromSlogHandler(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))
	ctrl.SetLogger(logger)
	klog.SetLogger(logger)
	if err := components[os.Args[1]](logr.NewContext(ctrl.SetupSignalHandler(), logger)); err != nil {
		log.Fatal(err)
	}
}
