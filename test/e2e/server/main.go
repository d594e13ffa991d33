// Command server stands in for examples/operator in the end-to-end scenarios
// that need more than an example should show: controller-runtime's own watcher,
// a short Overlap, several targets or an extra certificate. It uses the
// example's ports, paths and names, so the example's manifests can deploy it.
package main

import (
	"crypto/tls"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	upstream "sigs.k8s.io/controller-runtime/pkg/certwatcher"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/livecert/livecert"
	"github.com/livecert/livecert/cabundle"
	"github.com/livecert/livecert/certwatcher"
	"github.com/livecert/livecert/internal/testing/witness"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/file"
	"github.com/livecert/livecert/rotator"
)

const (
	certPath    = "/tls/tls.crt"
	keyPath     = "/tls/tls.key"
	caPath      = "/tls/ca.crt"
	secretName  = "webhook-tls"
	serviceName = "webhook"
)

type settings struct {
	source         string
	targets        []cabundle.Target
	overlap        time.Duration
	extraNamespace string
}

func main() {
	var s settings
	flag.StringVar(&s.source, "cert-source", "", "upstream, drop-in, inject or rotator")
	flag.DurationVar(&s.overlap, "overlap", 0, "the Overlap of inject and rotator")
	flag.StringVar(&s.extraNamespace, "extra-namespace", "", "namespace of another webhook, for which the rotator issues a certificate")
	flag.Func("target", "name of a ValidatingWebhookConfiguration; may be repeated", func(name string) error {
		s.targets = append(s.targets, cabundle.ValidatingWebhook(name))
		return nil
	})
	flag.Parse()

	ctrl.SetLogger(logr.FromSlogHandler(slog.NewTextHandler(os.Stderr, nil)))
	if err := run(s); err != nil {
		ctrl.Log.Error(err, "Server failed")
		os.Exit(1)
	}
}

func run(s settings) error {
	var hook witness.Webhook
	var serveCertificate func(*tls.Config)
	mgr, err := ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{
		WebhookServer: webhook.NewServer(webhook.Options{TLSOpts: []func(*tls.Config){
			func(config *tls.Config) { serveCertificate(config) },
			hook.Record,
		}}),
		Metrics:                metricsserver.Options{BindAddress: "0"},
		HealthProbeBindAddress: ":8081",
	})
	if err != nil {
		return err
	}
	serveCertificate, err = s.addSource(mgr)
	if err != nil {
		return err
	}

	server := mgr.GetWebhookServer()
	server.Register("/validate-configmap", &hook)
	// This tells a test when the kubelet has delivered a certificate that is never served.
	server.Register("/mounted", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { http.ServeFile(w, r, certPath) }))
	err = errors.Join(mgr.AddReadyzCheck("webhook", server.StartedChecker()), mgr.AddHealthzCheck("ping", healthz.Ping))
	if err != nil {
		return err
	}
	return mgr.Start(ctrl.SetupSignalHandler())
}

// addSource has mgr run the source of certificates, and returns the TLS option that serves it.
func (s settings) addSource(mgr ctrl.Manager) (func(*tls.Config), error) {
	switch s.source {
	case "upstream":
		watcher, err := upstream.New(certPath, keyPath)
		if err != nil {
			return nil, err
		}
		return func(config *tls.Config) { config.GetCertificate = watcher.GetCertificate }, mgr.Add(watcher)
	case "drop-in":
		watcher, err := certwatcher.New(certPath, keyPath)
		if err != nil {
			return nil, err
		}
		return func(config *tls.Config) { config.GetCertificate = watcher.GetCertificate }, mgr.Add(watcher)
	case "inject":
		files, err := file.New(file.Options{Pairs: []file.Pair{{Cert: certPath, Key: keyPath}}, CA: caPath})
		if err != nil {
			return nil, err
		}
		certs, err := cabundle.Guard(mgr.GetConfig(), files, cabundle.GuardOptions{Targets: s.targets, Inject: true, Overlap: s.overlap})
		if err != nil {
			return nil, err
		}
		return provider.ServerTLS(certs), livecert.AddToManager(mgr, certs)
	case "rotator":
		certs, err := rotator.New(mgr.GetConfig(), s.rotatorOptions())
		if err != nil {
			return nil, err
		}
		return provider.ServerTLS(certs), livecert.AddToManager(mgr, certs)
	default:
		return nil, fmt.Errorf("unknown --cert-source %q", s.source)
	}
}

func (s settings) rotatorOptions() rotator.Options {
	options := rotator.Options{
		Secret:  types.NamespacedName{Name: secretName},
		Service: types.NamespacedName{Name: serviceName},
		Targets: s.targets,
		Overlap: s.overlap,
	}
	if s.extraNamespace != "" {
		options.Certificates = []rotator.Certificate{{
			Secret:  types.NamespacedName{Namespace: s.extraNamespace, Name: secretName},
			Service: types.NamespacedName{Namespace: s.extraNamespace, Name: serviceName},
		}}
	}
	return options
}
