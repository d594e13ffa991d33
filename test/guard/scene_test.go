package guard_test

import (
	"crypto/tls"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/livecert/livecert/cabundle"
	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/internal/testfs"
	"github.com/livecert/livecert/internal/testing/cachange"
	"github.com/livecert/livecert/internal/testing/conformance"
	"github.com/livecert/livecert/internal/testing/fixture"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/test/internal/rig"
)

// A scene is the fixture with an idle webhook configuration, and the options
// that its next replica gets.
type scene struct {
	*fixture.Namespace
	t      *testing.T
	config *rest.Config
	opts   cabundle.GuardOptions
}

func newScene(t *testing.T) *scene {
	t.Parallel()
	s := &scene{Namespace: fixture.New(t, suite.Cluster(t), "webhook"), t: t}
	s.config = s.Cluster.Config
	// No test can wait this long, so none passes by waiting.
	s.opts = cabundle.GuardOptions{Targets: []cabundle.Target{cabundle.ValidatingWebhook(s.Name)}, Settle: time.Hour}
	s.create(s.newWebhooks(s.Name, "webhook"))
	return s
}

func (s *scene) host() string { return s.Host() }

func (s *scene) rigged() rig.Namespace { return rig.Namespace{Name: s.Name, Cluster: s.Cluster} }

func (s *scene) Gateway(t *testing.T, crd rig.GatewayCRD) (schema.GroupVersionResource, types.NamespacedName) {
	return s.rigged().Gateway(t, crd)
}

func (s *scene) ApplyGateway(t *testing.T) error { return s.rigged().ApplyGateway(t) }

func (s *scene) GatewayCRDName() string { return s.rigged().GatewayCRDName() }

// newWebhooks returns a configuration that no request matches.
func (s *scene) newWebhooks(name, service string) *admissionv1.ValidatingWebhookConfiguration {
	config := s.NewIdleWebhooks()
	config.Name = name
	config.Webhooks[0].Name = service + ".livecert.test"
	config.Webhooks[0].ClientConfig.Service.Name = service
	return config
}

func (s *scene) create(object client.Object) { s.Create(object) }

func (s *scene) webhooks(name string) *admissionv1.ValidatingWebhookConfiguration {
	s.t.Helper()
	config, err := s.Cluster.Clientset.AdmissionregistrationV1().ValidatingWebhookConfigurations().Get(s.t.Context(), name, metav1.GetOptions{})
	require.NoError(s.t, err)
	return config
}

func (s *scene) edit(change func(*admissionv1.ValidatingWebhookConfiguration)) {
	s.EditWebhooks(change)
}

func (s *scene) setBundle(bundle []byte) { s.SetBundle(bundle) }

func (s *scene) addEntry(service string) {
	s.edit(func(c *admissionv1.ValidatingWebhookConfiguration) {
		c.Webhooks = append(c.Webhooks, s.newWebhooks("", service).Webhooks...)
	})
}

func (s *scene) bundle() []byte { return s.Bundle() }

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
