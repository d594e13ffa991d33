package main

import (
	"context"
	"crypto/tls"
	"net"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
)

func serve(ctx context.Context, certs source, address *net.TCPAddr) error {
	hooks := webhook.NewServer(webhook.Options{
		Host: address.IP.String(), Port: address.Port,
		TLSOpts: []func(*tls.Config){func(c *tls.Config) { c.GetCertificate = certs.GetCertificate }},
	})
	mgr, err := ctrl.NewManager(clusterConfig(), ctrl.Options{WebhookServer: hooks, Metrics: server.Options{BindAddress: "0"}})
	check(err)
	mgr.GetWebhookServer() // The manager runs it only once it has been asked for.
	check(add(mgr, certs))
	return mgr.Start(ctx)
}
