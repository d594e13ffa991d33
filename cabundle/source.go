package cabundle

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"

	"github.com/go-logr/logr"
	"k8s.io/client-go/rest"

	"github.com/livecert/livecert/internal/kube/kubeclient"
	"github.com/livecert/livecert/internal/kube/kubewatch"
	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/pki/pemread"
	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/provider"
)

// Options configures [New].
type Options struct {
	// Target is the object to read. It is required.
	Target Target

	// Logger and OnError are as in [provider.Options].
	Logger  logr.Logger
	OnError func(error)
}

// New returns a provider that publishes the CAs in a target, and no
// certificates. Give it to [provider.WithClientCAs], [provider.ClientOptions]
// or [provider.SelectOptions]. It needs list and watch on that one object, and
// makes no request before Start.
//
// Of several bundles it publishes the CAs that all trust; use [Target.Entries]
// if some belong to other servers. If the target is deleted or
// its bundle broken, the last good CAs stay and the snapshot's LoadErr says why.
func New(cfg *rest.Config, opts Options) (provider.CertificateProvider, error) {
	if cfg == nil {
		return nil, errors.New("cabundle: the rest.Config is nil")
	}
	specs, err := target.Append(nil, target.Spec(opts.Target))
	if err != nil {
		return nil, fmt.Errorf("cabundle: Target: %w", err)
	}
	client, disconnect, err := kubeclient.Connect(cfg)
	if err != nil {
		return nil, fmt.Errorf("cabundle: %w", err)
	}
	s := &source{spec: specs[0], disconnect: disconnect}
	s.targets = client.NewCache(&s.group, s.spec)
	p, err := provider.New(s, provider.Options{Logger: opts.Logger, OnError: opts.OnError})
	if err != nil {
		return nil, err
	}
	return p, nil
}

// source is the provider.Source of [New]. Load makes no request: it takes what the
// watch has seen.
type source struct {
	spec       target.Spec
	group      kubewatch.Group
	targets    *kubeclient.Cache
	disconnect func()
}

func (s *source) Watch(ctx context.Context, n provider.Notifier) error {
	defer s.disconnect()
	s.group.Run(ctx, n)
	return nil
}

func (s *source) Load(context.Context) (provider.Content, error) {
	blob := provider.Blob{Name: s.spec.String()}
	blob.Data, blob.Err = s.bundle()
	return provider.Content{CAs: []provider.Blob{blob}}, nil
}

// bundle returns the PEM of the CAs to publish.
func (s *source) bundle() ([]byte, error) {
	var bundles []target.Bundle
	for _, o := range s.targets.Objects() {
		switch {
		case o.ReadErr != nil:
			return nil, fmt.Errorf("%s: %w", o.Spec, o.ReadErr)
		case !o.Exists:
			return nil, o.Spec.Missing()
		}
		chosen, err := o.Chosen()
		if err != nil {
			return nil, fmt.Errorf("%s: %w", o.Spec, err)
		}
		bundles = append(bundles, chosen...)
	}
	if len(bundles) == 1 && bundles[0].Host == "" {
		return bundles[0].Data, nil // People fill ConfigMaps, so be as lenient as with a file.
	}
	return s.trustedByAll(bundles)
}

// trustedByAll returns the CAs that the API server finds in every one of bundles.
func (s *source) trustedByAll(bundles []target.Bundle) ([]byte, error) {
	common := bundles[0].Trusted
	for _, b := range bundles {
		if len(b.Trusted) == 0 {
			caller := cmp.Or(b.Host, b.Name, "one of its objects")
			return nil, fmt.Errorf("%s: the caBundle for %s holds no PEM certificate (has it been injected?)", s.spec, caller)
		}
		common = trust.Filter(common, func(ca *x509.Certificate) bool { return trust.Contains(b.Trusted, ca) })
	}
	if len(common) == 0 {
		return nil, fmt.Errorf("%s: its webhook entries have no CA in common: choose some with Target.Entries", s.spec)
	}
	return pemread.EncodeCertificates(common...), nil
}
