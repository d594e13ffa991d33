package cabundle

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/rest"

	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/provider"
)

const (
	defaultSettle  = 10 * time.Second
	defaultOverlap = time.Hour
)

// GuardOptions configures [Guard].
type GuardOptions struct {
	// Targets are the objects whose CA bundles must accept the certificate. At
	// least one is required.
	Targets []Target
	// Inject writes the provider's CAs to the targets, and removes those that
	// it has dropped. Leave it off where something else injects them, as
	// cert-manager's cainjector does.
	Inject bool
	// Settle is how long a target must hold a new CA before its certificate is
	// served, and how long a renewal must have been valid. If it is too short, an
	// API server whose view or clock is behind fails its calls. Zero means 10 seconds.
	Settle time.Duration
	// Overlap is how long Inject leaves a dropped CA in the targets, for a replica
	// that needs it to object. If it is too short, one that cannot reach the API
	// server for half of it may fail its calls. Zero means an hour. It is raised
	// to twice Settle if it is less.
	Overlap time.Duration

	// Logger and OnError are as in [provider.Options], for the targets and the
	// choice of certificate. The provider has its own.
	Logger  logr.Logger
	OnError func(error)
}

// Guard returns a provider that serves a certificate of p only once the API
// server accepts it. It starts p; do not start p yourself. It makes no request
// before Start, and needs list and watch on the targets; with Inject, also get
// and patch.
//
// It keeps the certificates that p replaced, and serves the first of these
// that exists:
//
//  1. the newest that every required target accepts, by a CA that the target
//     has held for Settle, and that has been valid for that long;
//  2. the newest that every required target accepts now;
//  3. the one that the most targets accept, the newest among equals.
//
// An entry that refuses them all has no say in the first two.
//
// It first becomes ready when the required targets have accepted its
// certificate for a second. From then on a target that would refuse it fails no
// readiness, and shows in the log and in the snapshot's Conditions and Verdicts.
//
// Webhook entries whose host p has never covered belong to another server. They
// get a warning, and are not written. If such an entry trusts p's certificate, and
// refuses only its names, a renewal may have lost that host. Then a new replica
// is not ready, unless [Target.Entries] says which entries are its own.
func Guard(cfg *rest.Config, p provider.CertificateProvider, opts GuardOptions) (provider.CertificateProvider, error) {
	switch {
	case cfg == nil:
		return nil, errors.New("cabundle: the rest.Config is nil")
	case p == nil:
		return nil, errors.New("cabundle: Guard was given a nil provider")
	case len(opts.Targets) == 0:
		return nil, errors.New("cabundle: Guard needs Targets, such as cabundle.ValidatingWebhook(name)")
	case opts.Settle < 0:
		return nil, fmt.Errorf("cabundle: Settle is negative (%s)", opts.Settle)
	case opts.Overlap < 0:
		return nil, fmt.Errorf("cabundle: Overlap is negative (%s)", opts.Overlap)
	}
	opts.Settle = cmp.Or(opts.Settle, defaultSettle)
	opts.Overlap = max(cmp.Or(opts.Overlap, defaultOverlap), 2*opts.Settle)

	var specs []target.Spec
	for i, t := range opts.Targets {
		var err error
		if specs, err = target.Append(specs, target.Spec(t)); err != nil {
			return nil, fmt.Errorf("cabundle: Targets[%d]: %w", i, err)
		}
	}
	c, err := newClients(cfg, p, specs, opts)
	if err != nil {
		return nil, fmt.Errorf("cabundle: %w", err)
	}
	return c.engine, nil
}
