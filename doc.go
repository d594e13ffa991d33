// Package livecert keeps the TLS certificates of a Kubernetes operator current
// without a restart. This package wires a certificate provider into a
// controller-runtime manager:
//
//	stored, err := secret.New(cfg, secret.Options{Names: []string{"webhook-tls"}})
//	if err != nil {
//		return err
//	}
//	certs, err := cabundle.Guard(cfg, stored, cabundle.GuardOptions{
//		Targets: []cabundle.Target{cabundle.ValidatingWebhook("shop-hooks")},
//	})
//	if err != nil {
//		return err
//	}
//	err = livecert.AddToManager(mgr, certs, livecert.WithWebhookServer())
//
// # Where certificates come from
//
//   - [github.com/livecert/livecert/provider/secret] watches Secrets that
//     something else fills, such as cert-manager.
//   - [github.com/livecert/livecert/rotator] makes and rotates its own CA
//     and certificates, and injects the CA where it is needed.
//   - [github.com/livecert/livecert/provider/file] follows files, mounted
//     volumes included.
//   - [github.com/livecert/livecert/provider/poll] asks any function by the
//     clock.
//   - [github.com/livecert/livecert/certwatcher] replaces controller-runtime's
//     package of that name, with a change of import path.
//
// [github.com/livecert/livecert/cabundle.Guard] goes around a certificate
// that something else issues, and serves it only once the API server trusts it.
//
// [github.com/livecert/livecert/provider] has the interface that providers
// share, fallback from one to another, selection among several certificates,
// and mutual TLS. It, file and poll need no Kubernetes client, so any Go server
// can use them.
package livecert
