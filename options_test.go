package livecert_test

import (
	"crypto/tls"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	ctrlmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/livecert/livecert"
	"github.com/livecert/livecert/certwatcher"
	"github.com/livecert/livecert/internal/testfs"
	"github.com/livecert/livecert/internal/testing/conformance"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
)

func managerWith(t *testing.T, server webhook.Server, log logr.Logger) manager.Manager {
	t.Helper()
	mgr, err := manager.New(&rest.Config{Host: "https://127.0.0.1"}, manager.Options{
		Logger: log, Metrics: metricsserver.Options{BindAddress: "0"}, WebhookServer: server,
	})
	require.NoError(t, err)
	return mgr
}

func TestWithoutReadinessKeepsTheMetrics(t *testing.T) {
	mgr, reg := newManager(t, logr.Logger{}), prometheus.NewRegistry()
	require.NoError(t, livecert.AddToManager(mgr, static(t), livecert.WithRegistry(reg), livecert.WithName("metrics"), livecert.WithoutReadiness()))
	require.NoError(t, livecert.AddToManager(mgr, static(t), livecert.WithRegistry(reg)))
	require.Equal(t, []string{"livecert-default"}, mgr.checkNames())
	require.Equal(t, []string{"default", "metrics"}, exported(t, reg))
}

func TestWithWebhookServer(t *testing.T) {
	ownRegistry := livecert.WithRegistry(prometheus.NewRegistry())
	shared := append(make([]func(*tls.Config), 0, 2), func(c *tls.Config) { c.NextProtos = []string{"http/1.1"} })
	server, p := webhook.NewServer(webhook.Options{TLSOpts: shared}), static(t)
	require.NoError(t, livecert.AddToManager(managerWith(t, server, logr.Discard()), p, ownRegistry, livecert.WithWebhookServer()))

	var config tls.Config
	for _, opt := range server.(*webhook.DefaultServer).Options.TLSOpts {
		opt(&config)
	}
	served, err := config.GetCertificate(nil)
	require.NoError(t, err)
	require.Same(t, p.Snapshot().Certificates[0].TLS, served)
	require.Equal(t, []string{"http/1.1"}, config.NextProtos)
	require.Nil(t, shared[:2][1], "the caller's slice is left alone")

	custom := managerWith(t, struct{ webhook.Server }{server}, logr.Discard())
	require.ErrorContains(t, livecert.AddToManager(custom, static(t), ownRegistry, livecert.WithWebhookServer()), "put provider.ServerTLS in the TLSOpts")
}

func TestACertWatcherIsExportedOnce(t *testing.T) {
	newWatcher := func() *certwatcher.CertWatcher {
		volume := testfs.NewVolume(t.TempDir())
		require.NoError(t, volume.Write(testfs.PairFiles(testcerts.NewCA("ca").Leaf())))
		watcher, err := certwatcher.New(volume.Path(testfs.CertName), volume.Path(testfs.KeyName))
		require.NoError(t, err)
		return watcher
	}
	var reports conformance.Reports
	mgr := newManager(t, reports.Logger())
	require.NoError(t, livecert.AddToManager(mgr, newWatcher(), livecert.WithName("bare")))
	require.Equal(t, []string{"bare"}, exported(t, ctrlmetrics.Registry))

	chain, err := provider.Chain(newWatcher())
	require.NoError(t, err)
	provider.ServerTLS(chain)
	require.NoError(t, livecert.AddToManager(mgr, chain, livecert.WithName("chain")))
	stop := mgr.start(t)
	require.Eventually(t, func() bool { return len(exported(t, ctrlmetrics.Registry)) == 2 }, time.Minute, time.Millisecond)
	require.Equal(t, []string{"bare", "chain"}, exported(t, ctrlmetrics.Registry))
	stop()
	require.Empty(t, reports.Lines("TLSOpts"), "a watcher's method is handed over unseen")
}
