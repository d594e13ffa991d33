package peers_test

import (
	"context"
	"crypto/tls"
	"io"
	"log"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/certwatcher"

	"github.com/livecert/livecert/internal/testfs"
	"github.com/livecert/livecert/internal/testing/cachange"
	testcerts "github.com/livecert/livecert/internal/testing/certs"
	testcluster "github.com/livecert/livecert/internal/testing/cluster"
	"github.com/livecert/livecert/provider"
)

// BenchmarkOutsideIssuer counts the admissions that fail while someone else
// changes the CA, and an injector adds it up to three seconds late. The volumes
// get each change at once, which is the worst case for those that read files.
func BenchmarkOutsideIssuer(b *testing.B) {
	quietly(b)
	for _, impl := range []struct {
		name string
		open cachange.Opener
	}{
		{"upstream", openUpstream},
		{"secret", cachange.FromSecret},
		{"guard", cachange.Guarded(cachange.FromSecret, false)},
	} {
		b.Run("impl="+impl.name, func(b *testing.B) {
			reportAdmissions(b, func() (failed, total int) {
				result := cachange.Run(b, cachange.Setup{Cluster: suite.Cluster(b), Open: impl.open, Injector: cachange.Adds})
				return len(result.Failures), result.Calls
			})
		})
	}
}

// quietly is for runs with refused handshakes, each of which net/http logs.
func quietly(tb testing.TB) {
	log.SetOutput(io.Discard)
	tb.Cleanup(func() { log.SetOutput(os.Stderr) })
}

// upstream gives controller-runtime's watcher the methods that a fleet needs.
type upstream struct {
	provider.CertificateProvider
	watcher *certwatcher.CertWatcher
}

func openUpstream(pod cachange.Pod) (provider.CertificateProvider, error) {
	alwaysReady, err := provider.Static(testcerts.SelfSigned(testcerts.Spec{}).TLS())
	if err != nil {
		return nil, err
	}
	watcher, err := certwatcher.New(pod.Volume.Path(testfs.CertName), pod.Volume.Path(testfs.KeyName))
	return upstream{alwaysReady, watcher}, err
}

func (u upstream) Start(ctx context.Context) error { return u.watcher.Start(ctx) }

func (u upstream) GetCertificate(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	return u.watcher.GetCertificate(hello)
}

// The real cainjector is quick, so its watch of Secrets is made late. It adds to
// the bundle that it has cached, so a late watch of that would have it drop CAs.
func TestBehindCainjector(t *testing.T) {
	path := os.Getenv("LIVECERT_CAINJECTOR")
	if path == "" {
		t.Skip("run it with make test-cainjector")
	}
	quietly(t)
	cluster := suite.Cluster(t)
	proxy, err := testcluster.NewProxy(cluster.Config)
	require.NoError(t, err)
	t.Cleanup(proxy.Close)
	kubeconfig, err := testcluster.WriteKubeconfig(proxy.Config, t.TempDir())
	require.NoError(t, err)
	cainjector := exec.CommandContext(t.Context(), path, "-kubeconfig", kubeconfig)
	cainjector.Stderr = t.Output()
	require.NoError(t, cainjector.Start())
	t.Cleanup(func() { _ = cainjector.Wait() }) // It is killed.

	run := func(open cachange.Opener) cachange.Result {
		delay := func(late time.Duration) { proxy.LagOnly("secrets", late) }
		return cachange.Run(t, cachange.Setup{Cluster: cluster, Open: open, BeforeChange: delay})
	}
	guarded := run(cachange.Guarded(cachange.FromSecret, false))
	t.Log("Guard:", guarded)
	assert.Empty(t, guarded.Failures)

	// This is what shows that the injector is late enough to matter.
	bare := run(cachange.FromSecret)
	t.Log("secret.New:", bare)
	require.NotEmpty(t, bare.Failures)
	assert.ErrorContains(t, bare.Failures[0], "certificate signed by unknown authority")
}
