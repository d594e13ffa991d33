// Package envtest_test follows docs/testing.md, with envtest set up as an
// operator's own suite would.
package envtest_test

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/livecert/livecert"
	"github.com/livecert/livecert/cabundle"
	"github.com/livecert/livecert/internal/testing/testcluster"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/file"
	"github.com/livecert/livecert/rotator"
	"github.com/livecert/livecert/test/internal/rig"
)

func TestUnderEnvtest(t *testing.T) {
	assets, err := testcluster.Assets()
	if err != nil && os.Getenv("CI") != "true" {
		t.Skip(err)
	}
	require.NoError(t, err)
	ctrl.SetLogger(logr.Discard())
	hooks := testcluster.ValidatingWebhook("default", "unused", 443, nil)
	hooks.Name = "validating-webhook-configuration"
	hooks.Webhooks[0].ClientConfig.Service.Path = ptr.To("admit")
	testEnv := &envtest.Environment{
		UseExistingCluster: ptr.To(false), BinaryAssetsDirectory: assets,
		ControlPlaneStartTimeout: 2 * time.Minute, ControlPlaneStopTimeout: 2 * time.Minute,
		WebhookInstallOptions: envtest.WebhookInstallOptions{ValidatingWebhooks: []*admissionregistrationv1.ValidatingWebhookConfiguration{hooks}},
	}
	cfg, err := testEnv.Start()
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, testEnv.Stop()) })
	local := testEnv.WebhookInstallOptions

	t.Run("files", func(t *testing.T) {
		certs, err := file.New(file.Options{Pairs: []file.Pair{{
			Cert: filepath.Join(local.LocalServingCertDir, "tls.crt"),
			Key:  filepath.Join(local.LocalServingCertDir, "tls.key"),
		}}})
		require.NoError(t, err)
		serve(t, cfg, local, certs)
	})

	t.Run("the rotator", func(t *testing.T) {
		certs, err := rotator.New(cfg, rotator.Options{
			Secret:      types.NamespacedName{Namespace: "default", Name: "webhook-server-cert"},
			IPAddresses: []net.IP{net.ParseIP(local.LocalServingHost)},
			Targets:     []cabundle.Target{cabundle.ValidatingWebhook("validating-webhook-configuration")},
		})
		require.NoError(t, err)
		serve(t, cfg, local, certs)
	})
}

// serve runs a manager until the test ends, and has the API server call it.
func serve(t *testing.T, cfg *rest.Config, local envtest.WebhookInstallOptions, certs provider.CertificateProvider) {
	t.Helper()
	mgr, err := ctrl.NewManager(cfg, ctrl.Options{
		WebhookServer: webhook.NewServer(webhook.Options{Host: local.LocalServingHost, Port: local.LocalServingPort}),
		Metrics:       metricsserver.Options{BindAddress: "0"},
	})
	require.NoError(t, err)
	require.NoError(t, livecert.AddToManager(mgr, certs, livecert.WithWebhookServer()))
	mgr.GetWebhookServer().Register(testcluster.AdmissionPath, testcluster.AdmissionHandler())
	rig.Start(t, mgr.Start)

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	require.NoError(t, provider.WaitReady(ctx, certs))

	server := testcluster.Server{Clientset: kubernetes.NewForConfigOrDie(cfg)}
	rig.Await(t, func() error { return server.Admit(t.Context(), "default") })
}
