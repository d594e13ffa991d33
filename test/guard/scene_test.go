package guard_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/livecert/livecert/cabundle"
	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/internal/testfs"
	"github.com/livecert/livecert/internal/testing/cachange"
	"github.com/livecert/livecert/internal/testing/conformance"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/internal/testing/testcluster"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/test/internal/rig"
)

// A scene is a namespace, a webhook configuration of the same name with an
// empty bundle, and the options that its next replica gets.
type scene struct {
	rig.Namespace
	t      *testing.T
	config *rest.Config
	opts   cabundle.GuardOptions
}

func newScene(t *testing.T) *scene {
	t.Parallel()
	s := &scene{Namespace: rig.NewNamespace(t, &suite), t: t}
	s.config = s.Cluster.Config
	// No test can wait this long, so none passes by waiting.
	s.opts = cabundle.GuardOptions{Targets: []cabundle.Target{cabundle.ValidatingWebhook(s.Name)}, Settle: time.Hour}
	s.create(s.newWebhooks(s.Name, "webhook"))
	return s
}

func (s *scene) host() string { return "webhook." + s.Name + ".svc" }

// newWebhooks returns a configuration that no request matches.
func (s *scene) newWebhooks(name, service string) *admissionv1.ValidatingWebhookConfiguration {
	config := testcluster.ValidatingWebhook(s.Name, service, 443, nil)
	config.Name, config.Webhooks[0].Name, config.Webhooks[0].Rules = name, service+".livecert.test", nil
	return config
}

func (s *scene) create(object client.Object) {
	s.t.Helper()
	require.NoError(s.t, s.Cluster.Client.Create(s.t.Context(), object))
	s.t.Cleanup(func() {
		require.NoError(s.t, client.IgnoreNotFound(s.Cluster.Client.Delete(context.Background(), object)))
	})
}

func (s *scene) webhooks(name string) *admissionv1.ValidatingWebhookConfiguration {
	s.t.Helper()
	config, err := s.Cluster.Clientset.AdmissionregistrationV1().ValidatingWebhookConfigurations().Get(s.t.Context(), name, metav1.GetOptions{})
	require.NoError(s.t, err)
	return config
}

func (s *scene) edit(change func(*admissionv1.ValidatingWebhookConfiguration)) {
	s.t.Helper()
	require.NoError(s.t, retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		config := s.webhooks(s.Name)
		change(config)
		return s.Cluster.Client.Update(s.t.Context(), config)
	}))
}

func (s *scene) setBundle(bundle []byte) {
	s.t.Helper()
	s.edit(func(c *admissionv1.ValidatingWebhookConfiguration) { c.Webhooks[0].ClientConfig.CABundle = bundle })
}

func (s *scene) addEntry(service string) {
	s.edit(func(c *admissionv1.ValidatingWebhookConfiguration) {
		c.Webhooks = append(c.Webhooks, s.newWebhooks("", service).Webhooks...)
	})
}

func (s *scene) bundle() []byte { return s.webhooks(s.Name).Webhooks[0].ClientConfig.CABundle }

// names returns the common names in a bundle, sorted and joined by spaces.
func names(bundle []byte) string {
	var all []string
	for _, ca := range trust.ParseBundle(bundle).CAs() {
		all = append(all, ca.Subject.CommonName)
	}
	slices.Sort(all)
	return strings.Join(all, " ")
}

func (s *scene) awaitNames(want string, bundle func() []byte) {
	s.t.Helper()
	rig.Await(s.t, func() error {
		if have := names(bundle()); have != want {
			return fmt.Errorf("the bundle holds %q, not %q", have, want)
		}
		return nil
	})
}

// issue returns a new CA, and the files of a certificate from it.
func (s *scene) issue(name string) (*testcerts.Cert, testfs.Files) {
	ca := testcerts.NewCA(name)
	return ca, filesOf(ca, ca.Leaf(s.host()))
}

func filesOf(ca, leaf *testcerts.Cert) testfs.Files {
	files := testfs.PairFiles(leaf)
	files[testfs.CAName] = ca.CertPEM()
	return files
}

// A replica is a Guard around a volume.
type replica struct {
	provider.CertificateProvider
	scene   *scene
	volume  *testfs.Volume
	reports conformance.Reports
	stop    func()
}

func (s *scene) start(files testfs.Files) *replica {
	s.t.Helper()
	r := &replica{scene: s, volume: testfs.NewVolume(s.t.TempDir())}
	r.mount(files)
	source, err := cachange.FromMount(cachange.Pod{Volume: r.volume})
	require.NoError(s.t, err)
	r.guard(source)
	return r
}

func (r *replica) guard(source provider.CertificateProvider) {
	s, opts := r.scene, r.scene.opts
	opts.Logger, opts.OnError = r.reports.Logger(), r.reports.OnError
	var err error
	r.CertificateProvider, err = cabundle.Guard(s.config, source, opts)
	require.NoError(s.t, err)
	r.stop = rig.Start(s.t, r.Start)
}

func (r *replica) mount(files testfs.Files) { require.NoError(r.scene.t, r.volume.Write(files)) }

func (r *replica) ready() error { return r.Ready(nil) }

func (r *replica) loadErr() error { return r.Snapshot().LoadErr }

func (r *replica) awaitReady() *replica {
	r.scene.t.Helper()
	rig.Await(r.scene.t, r.ready)
	return r
}

func (r *replica) served() *tls.Certificate {
	cert, err := r.GetCertificate(&tls.ClientHelloInfo{ServerName: r.scene.host()})
	require.NoError(r.scene.t, err)
	return cert
}

func (r *replica) issuer() string { return r.served().Leaf.Issuer.CommonName }

func (r *replica) awaitIssuer(name string) {
	r.scene.t.Helper()
	rig.AwaitTrue(r.scene.t, "a certificate from "+name, func() bool { return r.issuer() == name })
}

// awaitWarning waits until one warning has all the texts.
func (r *replica) awaitWarning(texts ...string) {
	r.scene.t.Helper()
	rig.Await(r.scene.t, func() error {
		warnings := r.Snapshot().Warnings
		for _, warning := range warnings {
			if !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(warning, text) }) {
				return nil
			}
		}
		return fmt.Errorf("no warning has %q: %q", texts, warnings)
	})
}

func (r *replica) awaitQuiet() {
	r.scene.t.Helper()
	rig.Await(r.scene.t, func() error {
		if s := r.Snapshot(); len(s.Warnings) > 0 || s.LoadErr != nil || s.WatchErr != nil {
			return fmt.Errorf("still reported: %q, %v, %v", s.Warnings, s.LoadErr, s.WatchErr) //nolint:errorlint // Either may be nil.
		}
		return nil
	})
}
