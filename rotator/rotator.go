// Package rotator gives an operator a self-managed CA, on any number of
// replicas, with no mount, restart or leader.
//
//	certs, err := rotator.New(cfg, rotator.Options{
//		Secret:  types.NamespacedName{Namespace: "shop", Name: "webhook-tls"},
//		Service: types.NamespacedName{Name: "webhook"},
//		Targets: []cabundle.Target{cabundle.ValidatingWebhook("shop-hooks")},
//	})
//
// The CA and its certificate live in one Secret, and the CA is injected into
// the targets. A CA is replaced in three steps, so that whatever any replica
// serves verifies against every target throughout: the next CA is staged beside
// the old one, promoted once the targets have held it for a while, and the old
// one is pruned after every replica has had time to switch. docs/rotator.md has
// the RBAC, and what happens when the Secret is lost.
//
// # When something is in the way
//
//   - A target that can call this server, and cannot be read or written, holds up the
//     first readiness and each rotation, unless it is optional. The other targets are
//     still served. A held rotation goes ahead when the old CA has Settle plus Overlap
//     left, or a tenth of its life if that is less. An emergency rotation waits in the
//     same way, and for an extra Secret too, and reports RotationWaiting.
//   - A target whose requests hang delays no other's repair. A write to the Secret waits
//     two seconds for it, but a promotion or a prune waits for a required one until the
//     request times out.
//   - Each replica measures a wait for itself, so a wait ends once some pod has lived
//     through it. A rotation that takes three times its waits plus a minute is reported
//     as RotationOverdue.
//   - A writer that keeps undoing repairs is reported as WriteFight, at the latest when
//     a replica has made eight in two hours. After five in quick succession, each
//     replica writes that object at most once every 700 ms.
//   - A fail-closed webhook that intercepts writes to this Secret can block the install,
//     and its own repair. The rotator warns of it. Exclude the Secret with a selector.
package rotator

import (
	"errors"
	"fmt"

	"k8s.io/client-go/rest"

	"github.com/livecert/livecert/internal/rotation/format"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/rotator/internal/reconcile"
)

// Annotations on the CA's Secret that ask for a rotation. Each value that has
// not been seen before is one request. The last 32 are remembered, so applying a
// manifest again repeats nothing.
//
//	kubectl annotate secret webhook-tls --overwrite livecert/rotate="$(date +%s)"
const (
	// RotateAnnotation asks for an ordinary rotation, which starts once any that is
	// in progress has ended. It also resets the certificates' names to the configured ones.
	RotateAnnotation = format.RotateAnnotation
	// RotateEmergencyAnnotation is for a stolen key. The rotation starts at once, and
	// discards a CA that is staged. The old CA vouches for nothing new, and is dropped
	// Settle after promotion, not Overlap. With extra certificates both waits are
	// longer: see [Certificate].
	RotateEmergencyAnnotation = format.RotateEmergencyAnnotation
)

// New returns a provider that manages the CA and serves its certificates. It
// makes no request before Start. It first becomes ready when every target that
// can call it has accepted its certificate for a second without a break, and after
// that only expiry makes it unready. Its snapshot has the CAs, and in Rotations the
// phase and each target's state.
func New(cfg *rest.Config, opts Options) (provider.CertificateProvider, error) {
	if cfg == nil {
		return nil, errors.New("rotator: the rest.Config is nil")
	}
	config, err := opts.config()
	if err != nil {
		return nil, fmt.Errorf("rotator: %w", err)
	}
	source, err := reconcile.NewSource(cfg, config, opts.Logger)
	if err != nil {
		return nil, fmt.Errorf("rotator: %w", err)
	}
	p, err := provider.New(source, provider.Options{Logger: opts.Logger, OnError: opts.OnError})
	if err != nil {
		return nil, err
	}
	return p, nil
}
