// Package manager_test tests providers under a real manager, with a real API
// server calling its webhooks.
package manager_test

import (
	"crypto/tls"
	"os"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/livecert/livecert"
	"github.com/livecert/livecert/internal/testing/fixture"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/internal/testing/testcluster"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/secret"
	"github.com/livecert/livecert/test/internal/rig"
)

var suite testcluster.Suite

func TestMain(m *testing.M) { os.Exit(suite.Run(m)) }

// A replica is a manager, not yet started, that serves the Secret "tls".
type replica struct {
	ctrl.Manager
	certs                               provider.CertificateProvider
	webhookPort                         int
	webhookAddr, metricsAddr, probeAddr string
}

func newReplica(t *testing.T, ns rig.Namespace, opts ctrl.Options, with ...livecert.Option) *replica {
	t.Helper()
	r := &replica{}
	var err error
	r.certs, err = secret.New(ns.Reader(t, "tls").Config, secret.Options{Namespace: ns.Name, Names: []string{"tls"}})
	require.NoError(t, err)

	r.webhookPort, r.webhookAddr = rig.Port(t)
	_, r.metricsAddr = rig.Port(t)
	_, r.probeAddr = rig.Port(t)
	tlsOpts := []func(*tls.Config){provider.ServerTLS(r.certs)}
	opts.WebhookServer = webhook.NewServer(webhook.Options{Host: "127.0.0.1", Port: r.webhookPort, TLSOpts: tlsOpts})
	opts.Metrics = metricsserver.Options{BindAddress: r.metricsAddr, SecureServing: true, TLSOpts: tlsOpts}
	opts.HealthProbeBindAddress = r.probeAddr
	r.Manager, err = ctrl.NewManager(rest.CopyConfig(ns.Cluster.Config), opts)
	require.NoError(t, err)
	r.GetWebhookServer().Register(testcluster.AdmissionPath, testcluster.AdmissionHandler())
	require.NoError(t, livecert.AddToManager(r.Manager, r.certs, with...))
	return r
}

// ownRegistry keeps a replica's metrics out of the registry that all share.
func ownRegistry() livecert.Option { return livecert.WithRegistry(prometheus.NewRegistry()) }

func (r *replica) ready() error { return rig.Probe(r.probeAddr, "/readyz")() }

func (r *replica) elected() bool {
	select {
	case <-r.Elected():
		return true
	default:
		return false
	}
}

func host(ns rig.Namespace) string { return "hook." + ns.Name + ".svc" }

// route sends the namespace's admissions to r, and waits for one to pass.
func route(t *testing.T, ns rig.Namespace, r *replica, ca *testcerts.Cert) {
	t.Helper()
	fixture.Existing(t, ns.Cluster, ns.Name, "hook").InstallAt(r.webhookPort, ca.CertPEM())
	rig.Await(t, admit(t, ns))
}

func admit(t *testing.T, ns rig.Namespace) func() error {
	return func() error { return ns.Cluster.Admit(t.Context(), ns.Name) }
}
