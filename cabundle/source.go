package cabundle

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"

	"github.com/go-logr/logr"
	"k8s.io/client-go/rest"

	"github.com/livecert/livecert/internal/kube/kubewatch"
	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/pki/pemread"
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
	client, disconnect, err := target.Connect(cfg)
	if err != nil {
		return nil, fmt.Errorf("cabundle: %w", err)
	}
	s := &source{spec: specs[0], disconnect: disconnect}
	s.targets = client.Watch(&s.group, s.spec)
	p, err := provider.New(s, provider.Options{Logger: opts.Logger, OnError: opts.OnError})
	if err != nil {
		return nil, err
	}
	return p, nil
}

type source struct {
	spec       target.Spec
	group      kubewatch.Group
	targets    *target.Set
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

func (s *source) bundle() ([]byte, error) {
	var slots []target.Slot
	for _, m := range s.targets.Members() {
		switch {
		case m.ReadErr != nil:
			return nil, fmt.Errorf("%s: %w", m.Spec, m.ReadErr)
		case m.Object == nil:
			return nil, m.Spec.Missing()
		}
		selected, err := m.Spec.Select(m.Object, func(string) bool { return true })
		if err != nil {
			return nil, fmt.Errorf("%s: %w", m.Spec, err)
		}
		slots = append(slots, selected...)
	}
	if len(slots) == 1 && slots[0].Host == "" {
		return slots[0].Data, nil // People fill ConfigMaps, so be as lenient as with a file.
	}
	// Elsewhere the question is what the API server trusts, on every entry.
	common := slots[0].Trusted
	for _, slot := range slots {
		if len(slot.Trusted) == 0 {
			return nil, fmt.Errorf("%s: the caBundle for %s holds no PEM certificate (has it been injected?)", s.spec, cmp.Or(slot.Host, slot.Name, "one of its objects"))
		}
		common = slices.DeleteFunc(slices.Clone(common), func(ca *x509.Certificate) bool { return !slices.ContainsFunc(slot.Trusted, ca.Equal) })
	}
	if len(common) == 0 {
		return nil, fmt.Errorf("%s: its webhook entries have no CA in common: choose some with Target.Entries", s.spec)
	}
	return pemread.EncodeCertificates(common...), nil
}
