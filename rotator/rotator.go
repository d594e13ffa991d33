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
// one is pruned after every replica has had time to switch.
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
// not been seen before is one request, so applying a manifest again is none:
//
//	kubectl annotate secret webhook-tls --overwrite livecert/rotate="$(date +%s)"
const (
	// RotateAnnotation asks for an ordinary rotation. It also resets the
	// certificates' names to the configured ones.
	RotateAnnotation = format.RotateAnnotation
	// RotateEmergencyAnnotation is for a stolen key. The old CA vouches for nothing
	// new, and is dropped Settle after promotion, not Overlap.
	RotateEmergencyAnnotation = format.RotateEmergencyAnnotation
)

// New returns a provider that manages the CA and serves its certificates. It
// makes no request before Start. It first becomes ready when the required
// targets trust what it serves. Its snapshot has the CAs, and the phase and
// each target's state in Rotations.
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
