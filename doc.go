// Package livecert keeps the TLS certificates of a Kubernetes operator current
// without a restart. This package wires a certificate provider into a
// controller-runtime manager:
//
//	certs, err := secret.New(cfg, secret.Options{Namespace: "shop", Names: []string{"webhook-tls"}})
//	if err != nil {
//		return err
//	}
//	mgr, err := ctrl.NewManager(cfg, ctrl.Options{
//		WebhookServer: webhook.NewServer(webhook.Options{TLSOpts: []func(*tls.Config){provider.ServerTLS(certs)}}),
//	})
//	if err != nil {
//		return err
//	}
//	err = livecert.AddToManager(mgr, certs)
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
// [github.com/livecert/livecert/provider] has the interface that providers
// share, fallback from one to another, selection among several certificates,
// and mutual TLS. It, file and poll need no Kubernetes client, so any Go server
// can use them.
package livecert
