package rotator_test

import (
	"context"
	"crypto/tls"
	"io"
	"net/http"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/livecert/livecert/internal/testfs"
	"github.com/livecert/livecert/internal/testing/conformance"
	"github.com/livecert/livecert/internal/testing/fleet"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/file"
	"github.com/livecert/livecert/rotator"
)

// mount follows the Secret as a slow kubelet would, between one and two delays behind.
func (s *scene) mount(delay time.Duration) provider.CertificateProvider {
	s.t.Helper()
	volume := testfs.NewVolume(filepath.Join(s.t.TempDir(), "certs"))
	require.NoError(s.t, volume.Write(s.secret().Data))
	kubelet := fleet.StartLoad(1, 0, func(ctx context.Context) error {
		secret, err := s.cluster.Clientset.CoreV1().Secrets(s.ns).Get(ctx, secretName, metav1.GetOptions{})
		time.Sleep(delay)
		if err != nil {
			return err
		}
		return volume.Write(secret.Data)
	})
	s.t.Cleanup(func() {
		kubelet.Stop()
		_, failures := kubelet.Tally()
		assert.Empty(s.t, failures)
	})
	mounted, err := file.New(file.Options{
		Pairs: []file.Pair{{Cert: volume.Path("tls.crt"), Key: volume.Path("tls.key")}},
		CA:    volume.Path("ca.crt"),
	})
	require.NoError(s.t, err)
	conformance.Start(s.t, mounted)
	return mounted
}

// get makes one request over a connection of its own, and returns the body.
func get(ctx context.Context, url string, opts provider.ClientOptions) (string, error) {
	dialer, err := provider.NewDialer(opts)
	if err != nil {
		return "", err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	response, err := (&http.Transport{DialTLSContext: dialer.DialContext, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

// The mount is behind by more than Settle, both as a server and as a client's roots.
func TestLateMount(t *testing.T) {
	s := parallelScene(t, func(o *rotator.Options) { o.Settle, o.Overlap = 100*time.Millisecond, overlap+3*time.Second })
	s.startReady(3)
	mounted := s.mount(1500 * time.Millisecond)
	server, err := s.fleet.Add(mounted, nil)
	require.NoError(t, err)
	s.admit()
	s.call("calls that trust the mount", 1, func(ctx context.Context) error {
		_, err := get(ctx, "https://"+s.fleet.Address(), provider.ClientOptions{RootCAs: mounted, Base: &tls.Config{ServerName: s.host()}})
		return err
	})

	for range 2 {
		s.rotate()
		signer := s.signer()
		await(t, "the mount to catch up", func() bool {
			cas := mounted.Snapshot().CAs
			return server.Issuer() == signer.Subject.CommonName && len(cas) == 1 && holds(cas, signer)
		})
	}
	s.requireNoFailure(3)
}
