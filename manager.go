package livecert

import (
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	ctrlmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/livecert/livecert/internal/engine/registry"
	"github.com/livecert/livecert/metrics"
	"github.com/livecert/livecert/provider"
)

const (
	defaultName = "default"
	// checkPrefix keeps our readiness checks from replacing the user's own.
	checkPrefix = "livecert-"
)

// validName admits what can be the last element of a /readyz path.
var validName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]*$`)

// An Option adjusts [AddToManager].
type Option func(*options)

type options struct {
	name        string
	named       bool
	registry    prometheus.Registerer
	noReadiness bool
	// serveWebhooks is set if the webhook server is to serve the provider, with webhookTLS.
	serveWebhooks bool
	webhookTLS    []provider.ServerOption
}

// WithName names the provider in logs, in the "provider" label of its metrics,
// and in its readiness check, which is "livecert-" and the name. A name can be
// used once on each manager. Providers without one are called "default",
// "default-2" and so on, in the order that they are added.
//
// If the registry has the name already, from another manager perhaps, the label
// gets such a number too.
func WithName(name string) Option {
	return func(o *options) {
		o.name = name
		o.named = true
	}
}

// WithRegistry puts the metrics on reg instead of controller-runtime's registry.
func WithRegistry(reg prometheus.Registerer) Option {
	return func(o *options) { o.registry = reg }
}

// WithoutReadiness adds no readiness check. Use it for a certificate, such as the
// metrics server's, whose expiry should not take the pod out of its Service.
func WithoutReadiness() Option {
	return func(o *options) { o.noReadiness = true }
}

// WithWebhookServer also has the manager's webhook server serve the provider, as
// if its TLSOpts ended with [provider.ServerTLS] and these options. Like
// registering a webhook, it makes the manager run that server.
func WithWebhookServer(opts ...provider.ServerOption) Option {
	return func(o *options) {
		o.serveWebhooks = true
		o.webhookTLS = opts
	}
}

// AddToManager has mgr run p, adds p's readiness check, and exports its metrics
// until mgr stops. Call it before mgr starts, and do not start p yourself.
//
// p runs on every replica, with the manager's logger unless it has its own. It
// starts before the manager's caches do, whereas mgr.Add would start it after
// they sync: never, if they need a conversion webhook that waits for p.
//
// Giving p to a server is a separate step: see [WithWebhookServer] and [provider.ServerTLS].
func AddToManager(mgr manager.Manager, p provider.CertificateProvider, opts ...Option) error {
	o := options{name: defaultName, registry: ctrlmetrics.Registry}
	for _, opt := range opts {
		opt(&o)
	}
	switch {
	case mgr == nil:
		return errors.New("livecert: the manager is nil")
	case p == nil:
		return errors.New("livecert: the provider is nil")
	case o.registry == nil:
		return errors.New("livecert: WithRegistry was given nil")
	case !validName.MatchString(o.name):
		return fmt.Errorf("livecert: WithName(%q): use letters and digits, and after the first also '.', '_' and '-'", o.name)
	}
	if err := add(mgr, p, o); err != nil {
		return fmt.Errorf("livecert: %w", err)
	}
	return nil
}

func add(mgr manager.Manager, p provider.CertificateProvider, o options) error {
	if !o.serveWebhooks {
		return addRunnable(mgr, p, o)
	}
	server, ok := mgr.GetWebhookServer().(*webhook.DefaultServer)
	if !ok {
		return errors.New("WithWebhookServer needs a server from webhook.NewServer: put provider.ServerTLS in the TLSOpts of your own")
	}
	if err := addRunnable(mgr, p, o); err != nil {
		return err
	}
	// Clip makes append copy the slice, which kubebuilder's scaffold shares with the metrics server.
	server.Options.TLSOpts = append(slices.Clip(server.Options.TLSOpts), provider.ServerTLS(p, o.webhookTLS...))
	return nil
}

// addRunnable gives p a name, exports its metrics, adds its readiness check, and has mgr run it.
func addRunnable(mgr manager.Manager, p provider.CertificateProvider, o options) error {
	name, freeName, err := claimName(mgr, o)
	if err != nil {
		return err
	}
	unregister, label, err := registry.Register(o.registry, name, func(label string) prometheus.Collector {
		return metrics.NewCollector(label, p)
	})
	if err != nil {
		freeName()
		return err
	}
	release := func() {
		unregister()
		freeName()
	}
	if !o.noReadiness {
		if err := mgr.AddReadyzCheck(checkPrefix+name, p.Ready); err != nil {
			release()
			return fmt.Errorf("add the readiness check (has the manager started already?): %w", err)
		}
	}
	log := mgr.GetLogger().WithName("livecert").WithValues("provider", label)
	if err := mgr.Add(&earlyRunnable{provider: p, log: log, release: release}); err != nil {
		release()
		return fmt.Errorf("add the provider to the manager: %w", err)
	}
	// A certwatcher exports its own metrics, which would now be there twice.
	registry.Supersede(p.Snapshot())
	return nil
}
