// Package helm_test follows the manual with the real Helm. make test-helm
// fetches Helm and runs it.
package helm_test

import (
	"context"
	"crypto/tls"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr/testr"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/livecert/livecert/cabundle"
	"github.com/livecert/livecert/internal/testing/fixture"
	"github.com/livecert/livecert/internal/testing/fleet"
	"github.com/livecert/livecert/internal/testing/testcluster"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/rotator"
	"github.com/livecert/livecert/test/internal/rig"
)

var suite testcluster.Suite

func TestMain(m *testing.M) {
	// The tests mostly wait for a rotation.
	if err := flag.Set("test.parallel", "4"); err != nil {
		log.Fatal(err)
	}
	log.SetOutput(io.Discard) // net/http logs each refused handshake.
	os.Exit(suite.Run(m))
}

const (
	helm3 = "HELM3"
	helm4 = "HELM4"
)

// A release is one installation, named after its namespace. With no kubelet to
// run a Deployment, the test starts and stops its pods.
type release struct {
	*fixture.Namespace
	t *testing.T
	// version is the Helm to use next.
	version string
	home    string
	pods    *fleet.Fleet
}

func eachHelm(t *testing.T, test func(*testing.T, *release)) {
	t.Helper()
	t.Parallel()
	for _, version := range []string{helm3, helm4} {
		t.Run(version, func(t *testing.T) { test(t, newRelease(t, version)) })
	}
}

func newRelease(t *testing.T, version string) *release {
	t.Helper()
	if os.Getenv("LIVECERT_"+version) == "" {
		t.Skip("make test-helm runs this")
	}
	t.Parallel()
	r := &release{Namespace: fixture.New(t, suite.Cluster(t), "hook"), t: t, version: version, home: t.TempDir()}
	r.pods = r.Pods()
	return r
}

func (r *release) helm(args ...string) error {
	kubeconfig, err := testcluster.WriteKubeconfig(r.Cluster.Config, r.home)
	require.NoError(r.t, err)
	cmd := exec.CommandContext(r.t.Context(), os.Getenv("LIVECERT_"+r.version), args...)
	cmd.Env = []string{"HOME=" + r.home, "KUBECONFIG=" + kubeconfig, "HELM_NAMESPACE=" + r.Name}
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("helm %s: %w: %s", strings.Join(args, " "), err, output)
	}
	return nil
}

func (r *release) tryUpgrade(chart string, flags ...string) error {
	return r.helm(append([]string{"upgrade", "--install", r.Name, "testdata/" + chart, fmt.Sprint("--set=port=", r.pods.Port())}, flags...)...)
}

func (r *release) upgrade(chart string, flags ...string) {
	r.t.Helper()
	require.NoError(r.t, r.tryUpgrade(chart, flags...))
}

// installGenCA installs the old chart, and starts a pod that never reloads.
func (r *release) installGenCA(flags ...string) *fleet.Replica {
	r.t.Helper()
	r.upgrade("genca", flags...)
	secret := r.secret()
	pair, err := tls.X509KeyPair(secret.Data["tls.crt"], secret.Data["tls.key"])
	require.NoError(r.t, err)
	certs, err := provider.Static(pair)
	require.NoError(r.t, err)
	pod, err := r.pods.Add(certs, nil)
	require.NoError(r.t, err)
	rig.Await(r.t, func() error { return r.admit(r.t.Context()) })
	return pod
}

// startRotator returns once the new pod is ready.
func (r *release) startRotator() (certs provider.CertificateProvider, stop func()) {
	r.t.Helper()
	certs, err := rotator.New(r.Cluster.Config, rotator.Options{
		Secret:  types.NamespacedName{Namespace: r.Name, Name: "webhook-tls"},
		Service: types.NamespacedName{Name: "hook"},
		Targets: []cabundle.Target{cabundle.ValidatingWebhook(r.Name), cabundle.CRDConversion(r.crdName())},
		Settle:  time.Second, Overlap: 6 * time.Second,
		Logger: testr.New(r.t),
	})
	require.NoError(r.t, err)
	return certs, r.StartPod(certs)
}

// installed leaves a release that the rotator has filled in. The rotator is
// then stopped, so that what Helm does next is not repaired before it is seen.
func (r *release) installed(flags ...string) {
	r.t.Helper()
	r.upgrade("rotator", flags...)
	_, stop := r.startRotator()
	stop()
}

func (r *release) admit(ctx context.Context) error { return r.Admit(ctx) }

func (r *release) crdName() string { return "orders." + r.Name + ".test" }

func (r *release) secret() *corev1.Secret { return r.Secret("webhook-tls") }

func (r *release) crd() *apiextensionsv1.CustomResourceDefinition {
	r.t.Helper()
	var crd apiextensionsv1.CustomResourceDefinition
	require.NoError(r.t, r.Cluster.Client.Get(r.t.Context(), types.NamespacedName{Name: r.crdName()}, &crd))
	return &crd
}

// bundles returns the webhook's and the CRD's.
func (r *release) bundles() [2]string {
	r.t.Helper()
	return [2]string{string(r.Bundle()), string(r.crd().Spec.Conversion.Webhook.ClientConfig.CABundle)}
}
