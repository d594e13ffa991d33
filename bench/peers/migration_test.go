package peers_test

import (
	"context"
	"net"
	"testing"

	certcontroller "github.com/open-policy-agent/cert-controller/pkg/rotator"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"
	crwebhook "sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/livecert/livecert"
	"github.com/livecert/livecert/bench/internal/rig"
	"github.com/livecert/livecert/cabundle"
	"github.com/livecert/livecert/internal/testing/testcluster"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/rotator"
)

// An operator holds what both sides of the diff in docs/migrate.md refer to.
type operator struct {
	secretName           types.NamespacedName
	certDir, host, hooks string
	setUpWebhooks        func(manager.Manager)
	setUpControllers     func(manager.Manager)
}

// withCertController is the old side of the diff.
func (o operator) withCertController(mgr manager.Manager) error {
	secretName, certDir, host, hooks := o.secretName, o.certDir, o.host, o.hooks
	setUpWebhooks, setUpControllers := o.setUpWebhooks, o.setUpControllers

	ready := make(chan struct{})
	err := certcontroller.AddRotator(mgr, &certcontroller.CertRotator{
		SecretKey: secretName,
		CertDir:   certDir,
		CAName:    "webhook-ca",
		DNSName:   host,
		Webhooks:  []certcontroller.WebhookInfo{{Name: hooks, Type: certcontroller.Validating}},
		IsReady:   ready,
	})
	if err != nil {
		return err
	}
	go func() {
		<-ready
		setUpWebhooks(mgr)
		setUpControllers(mgr)
	}()
	return nil
}

// withRotator is the new side of the diff.
func (o operator) withRotator(mgr manager.Manager) error {
	secretName, host, hooks := o.secretName, o.host, o.hooks
	setUpWebhooks, setUpControllers := o.setUpWebhooks, o.setUpControllers

	certs, err := rotator.New(mgr.GetConfig(), rotator.Options{
		Secret:   secretName,
		DNSNames: []string{host},
		Targets:  []cabundle.Target{cabundle.ValidatingWebhook(hooks)},
	})
	if err != nil {
		return err
	}
	if err := livecert.AddToManager(mgr, certs, livecert.WithWebhookServer()); err != nil {
		return err
	}
	setUpWebhooks(mgr)
	return mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		if err := provider.WaitReady(ctx, certs); err != nil {
			return err
		}
		setUpControllers(mgr)
		return nil
	}))
}

// TestTheDiffFromCertController runs each side of the manual's diff in a real
// manager, one after the other on the same Secret.
func TestTheDiffFromCertController(t *testing.T) {
	w := newWebhook(t)
	port := w.callFreePort()
	controllersStarted := make(chan struct{}, 1)
	o := operator{
		secretName: w.secret,
		certDir:    t.TempDir(),
		host:       w.host(),
		hooks:      w.configName(),
		setUpWebhooks: func(mgr manager.Manager) {
			mgr.GetWebhookServer().Register("/", testcluster.AdmissionHandler())
		},
		setUpControllers: func(manager.Manager) { controllersStarted <- struct{}{} },
	}
	start := func(setUp func(manager.Manager) error, certDir string) (stop func()) {
		mgr, err := manager.New(w.cluster.Config, manager.Options{
			Metrics:       server.Options{BindAddress: "0"},
			WebhookServer: crwebhook.NewServer(crwebhook.Options{Host: "127.0.0.1", Port: port, CertDir: certDir}),
			Controller:    config.Controller{SkipNameValidation: ptr.To(true)},
		})
		require.NoError(t, err)
		require.NoError(t, setUp(mgr))
		return rig.Run(t, mgr.Start)
	}
	awaitService := func() {
		rig.Await(t, func(ctx context.Context) error { return w.cluster.Admit(ctx, w.secret.Namespace) })
		require.Eventually(t, func() bool { return len(controllersStarted) > 0 }, rig.Patience, admissionInterval)
		<-controllersStarted
	}

	stop := start(o.withCertController, o.certDir)
	w.mount(o.certDir, 0)
	awaitService()
	stop()
	oldCA := w.readSecret().Data["ca.crt"]

	// The new pods have no volume.
	start(o.withRotator, t.TempDir())
	awaitService()
	require.Equal(t, string(oldCA), string(w.readSecret().Data["ca.crt"]))
}

// callFreePort points the webhook configuration at a port that nothing listens on.
func (w *webhook) callFreePort() int {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(w.tb, err)
	require.NoError(w.tb, listener.Close())
	port := listener.Addr().(*net.TCPAddr).Port

	configuration := w.readConfig()
	configuration.Webhooks[0].ClientConfig.Service.Port = ptr.To(int32(port))
	require.NoError(w.tb, w.cluster.Client.Update(w.tb.Context(), configuration))
	return port
}

// TestLeaveAnInstalledRotator follows the steps under "Going back" in docs/migrate.md.
func TestLeaveAnInstalledRotator(t *testing.T) {
	w := newWebhook(t)
	admit := func(ctx context.Context) error { return w.cluster.Admit(ctx, w.secret.Namespace) }
	rotators, stopRotators := w.startRotators(w.cluster.Config, 0, 0)
	w.route(rotators...)
	rig.Await(t, admit)

	w.route()
	stopRotators()
	require.Error(t, admit(t.Context()), "the manual says that calls fail from here")

	require.NoError(t, w.cluster.Client.Delete(t.Context(), w.readSecret()))
	empty := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: w.secret.Namespace, Name: w.secret.Name}}
	require.NoError(t, w.cluster.Client.Create(t.Context(), empty))

	dir := t.TempDir()
	w.startCertController(0, w.cluster.Config, dir)
	w.route(w.mount(dir, 0))
	rig.Await(t, admit)
	require.NotContains(t, w.readSecret().Data, "livecert.json")
}
