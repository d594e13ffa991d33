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
	// Targets are the objects whose CA bundles must accept the certificate. List
	// every object through which the server is called. At least one is required.
	Targets []Target

	// Inject writes the provider's CAs to the targets. Leave it off where something
	// else injects them, as cert-manager's cainjector does.
	//
	// It injects the provider's ca.crt, any self-signed certificate itself, and for
	// a Chain the issuer of each fallback. It adds a new CA at once. It removes one
	// that the provider has dropped after a whole Overlap in which no replica needed
	// it, so a late mount, a stalled rollout or a rollback fails no call. CAs that
	// the provider never had stay, and so do those that another server keeps in the
	// same bundle.
	//
	// Every replica may write, with no election, and none writes at rest. They list
	// their CAs in each target's annotation livecert/injected-cas. Have GitOps
	// tools ignore that annotation and the bundles.
	Inject bool

	// Settle is how long a target must hold a new CA before its certificate is
	// served, and how long a renewal must have been valid. If it is too short, an
	// API server whose view or clock is behind fails its calls. Zero means 10 seconds.
	Settle time.Duration

	// Overlap is how long Inject leaves a dropped CA in the targets, so that a
	// replica which still needs it can cancel the removal. A replica that cannot
	// reach the API server for half of it may fail its calls. The wait starts again
	// in a new pod, so the CA stays until some pod has lived this long. Zero means
	// an hour. It is raised to twice Settle if it is less.
	Overlap time.Duration

	// Logger receives what happens to the targets, and which certificate is chosen.
	// It is as in [provider.Options]. The guarded provider has its own.
	Logger logr.Logger
	// OnError is called when a watch or Inject fails, as in [provider.Options].
	OnError func(error)
}

// Guard returns a provider that serves a certificate of p only once the API
// server accepts it. It starts p; do not start p yourself. It makes no request
// before Start, and needs list and watch on the targets; with Inject, also get
// and patch. Losing the API server changes nothing that is served.
//
// # Which certificate is served
//
// Guard keeps the certificate in service and the last four that p replaced. It
// serves the first of these that exists:
//
//  1. the newest that has been valid for Settle, and that every target accepts by
//     a CA which it has held for Settle;
//  2. the newest that every target accepts now;
//  3. the one that the most targets accept, the newest among equals.
//
// Only a target that can call the server counts: see [Target]. An entry that
// refuses every certificate counts only in the third step. The CAs that a bundle
// starts out with need no Settle.
//
// To accept is to pass what the API server checks: the entry's host, the chain,
// the dates and server usage, against strict PEM. A ConfigMap or a Field names no
// host, so only the chain and the dates count there. An empty caBundle means the
// system roots, and Guard goes by the pod's, which may not be the API server's.
// An open connection is never verified again, so a refusal may be reported while
// calls still pass.
//
// # Readiness
//
// A pod first becomes ready when the targets have accepted its certificate for a
// second without a break. From then on a target that would refuse it fails no
// readiness, because a bad bundle reaches all replicas together. It shows in the
// log, and in the snapshot's Conditions and Verdicts.
//
// # Entries of other servers
//
// An entry whose host p has never covered belongs to another server. It gets a
// warning, which [Target.Entries] ends, and is not written. But if such an entry
// trusts p's CA, a renewal may have lost that host. A new pod cannot tell, so it
// stays unready, and the pods that cover the host stay in service. Where the entry
// really is another server's, list yours with Target.Entries, or narrow the selector.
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
		specs, err = target.Append(specs, target.Spec(t))
		if err != nil {
			return nil, fmt.Errorf("cabundle: Targets[%d]: %w", i, err)
		}
	}
	g, err := newGuard(cfg, p, specs, opts)
	if err != nil {
		return nil, fmt.Errorf("cabundle: %w", err)
	}
	return g.engine.CertificateProvider, nil
}
