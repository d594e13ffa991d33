package main

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/livecert/livecert/cabundle"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/file"
	"github.com/livecert/livecert/provider/secret"
	"github.com/livecert/livecert/rotator"
)

// sources lists the cases of newProvider, for messages.
const sources = "cert-manager, secret, file or rotator"

// certSettings says where the serving certificate comes from.
type certSettings struct {
	source    string
	namespace string
	secret    string
	dir       string
	service   string
	webhooks  string
}

func (c *certSettings) bindFlags(flags *flag.FlagSet) {
	flags.StringVar(&c.source, "cert-source", "rotator", "where the certificate comes from: "+sources)
	flags.StringVar(&c.namespace, "namespace", os.Getenv("POD_NAMESPACE"), "namespace of the Secret; $POD_NAMESPACE by default")
	flags.StringVar(&c.secret, "cert-secret", "webhook-tls", "name of the Secret")
	flags.StringVar(&c.dir, "cert-dir", "/tls", "directory with tls.crt and tls.key, for --cert-source=file")
	flags.StringVar(&c.service, "service", "webhook", "name of the Service, for --cert-source=rotator")
	flags.StringVar(&c.webhooks, "webhook-configuration", "example-operator", "name of the ValidatingWebhookConfiguration, for --cert-source=cert-manager or rotator")
}

func (c *certSettings) newProvider(cfg *rest.Config) (provider.CertificateProvider, error) {
	switch c.source {
	case "cert-manager":
		stored, err := secret.New(cfg, secret.Options{Namespace: c.namespace, Names: []string{c.secret}})
		if err != nil {
			return nil, err
		}
		return cabundle.Guard(cfg, stored, cabundle.GuardOptions{
			Targets: []cabundle.Target{cabundle.ValidatingWebhook(c.webhooks)},
		})
	case "secret":
		return secret.New(cfg, secret.Options{Namespace: c.namespace, Names: []string{c.secret}})
	case "file":
		return file.New(file.Options{
			Pairs: []file.Pair{{Cert: filepath.Join(c.dir, "tls.crt"), Key: filepath.Join(c.dir, "tls.key")}},
			// An optional volume is empty until its Secret exists.
			AllowMissing: true,
		})
	case "rotator":
		return rotator.New(cfg, rotator.Options{
			Secret:  types.NamespacedName{Namespace: c.namespace, Name: c.secret},
			Service: types.NamespacedName{Name: c.service},
			Targets: []cabundle.Target{cabundle.ValidatingWebhook(c.webhooks)},
		})
	default:
		return nil, fmt.Errorf("--cert-source is %q, but must be %s", c.source, sources)
	}
}
