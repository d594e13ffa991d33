package rotator_test

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/livecert/livecert/internal/testing/conformance"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/secret"
	"github.com/livecert/livecert/rotator"
)

func TestDefaultCertificates(t *testing.T) {
	const day = 24 * time.Hour
	s := parallelScene(t, quickly, func(o *rotator.Options) { o.IPAddresses = []net.IP{net.IPv6loopback} })
	r := s.startReady(1)
	first, firstLeaf := s.signer(), leaf(r)
	s.rotate()
	ca, cert := s.signer(), leaf(r)

	assert.NotEqual(t, first.RawSubject, ca.RawSubject)
	serials := map[string]bool{}
	for _, c := range []*x509.Certificate{first, firstLeaf, ca, cert} {
		assert.Equal(t, elliptic.P256(), c.PublicKey.(*ecdsa.PublicKey).Curve)
		assert.Greater(t, c.SerialNumber.BitLen(), 64)
		assert.GreaterOrEqual(t, time.Since(c.NotBefore), time.Hour)
		serials[c.SerialNumber.String()] = true
	}
	assert.Len(t, serials, 4)
	assert.Equal(t, corev1.SecretTypeTLS, s.secret().Type)
	assert.WithinDuration(t, time.Now().Add(365*day), ca.NotAfter, time.Hour)
	assert.WithinDuration(t, time.Now().Add(30*day), cert.NotAfter, time.Hour)
	assert.ElementsMatch(t, []string{"hook", "hook." + s.ns, s.host(), s.host() + ".cluster.local"}, cert.DNSNames)
	assert.NoError(t, cert.VerifyHostname("::1"))
}

func TestRSA(t *testing.T) {
	s := parallelScene(t, func(o *rotator.Options) { o.KeyType, o.Overlap = rotator.RSA2048, 2*overlap })
	r := s.startReady(1)
	s.admit()
	s.rotate()
	for _, cert := range []*x509.Certificate{s.signer(), leaf(r)} {
		assert.Equal(t, 2048, cert.PublicKey.(*rsa.PublicKey).N.BitLen())
	}
	s.requireNoFailure(2)
}

func withExtraCertificates(o *rotator.Options) {
	o.Certificates = []rotator.Certificate{
		{Secret: types.NamespacedName{Name: "metrics"}, DNSNames: []string{"metrics.test"}},
		{Secret: types.NamespacedName{Name: "client"}, CommonName: "agent", Usages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}},
	}
}

func (s *scene) secretProvider(name string) provider.CertificateProvider {
	s.t.Helper()
	p, err := secret.New(s.config, secret.Options{Namespace: s.ns, Names: []string{name}})
	require.NoError(s.t, err)
	return p
}

// whoami answers with the name of the client.
func whoami() map[string]http.Handler {
	return map[string]http.Handler{"/whoami": http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, r.TLS.PeerCertificates[0].Subject.CommonName)
	})}
}

func (s *scene) asAgent(certs provider.CertificateProvider, serverName string) func(context.Context) error {
	return func(ctx context.Context) error {
		name, err := get(ctx, "https://"+s.fleet.Address()+"/whoami",
			provider.ClientOptions{Certificates: certs, RootCAs: certs, Base: &tls.Config{ServerName: serverName}})
		if err == nil && name != "agent" {
			return fmt.Errorf("the server saw %q", name)
		}
		return err
	}
}

func TestMutualTLSThroughRotations(t *testing.T) {
	s := parallelScene(t, withExtraCertificates)
	for range 3 {
		r := s.startUnlisted()
		var err error
		r.server, err = s.fleet.Add(r, whoami(), provider.WithClientCAs(r))
		require.NoError(t, err)
		s.awaitReady(r)
	}
	workload := s.secretProvider("client")
	conformance.Start(t, workload)
	s.call("calls from another workload", 1, s.asAgent(workload, "metrics.test"))
	s.call("calls between replicas", 1, s.asAgent(s.replicas[0], s.host()))
	_, err := get(t.Context(), "https://"+s.fleet.Address(), provider.ClientOptions{RootCAs: workload, Base: &tls.Config{ServerName: s.host()}})
	require.Error(t, err, "a client with no certificate")

	for range 2 {
		s.rotate()
	}
	require.NoError(t, leaf(workload).CheckSignatureFrom(s.signer()))
	for _, name := range []string{"metrics", "client"} {
		assert.ElementsMatch(t, []string{"tls.crt", "tls.key", "ca.crt"}, slices.Collect(maps.Keys(s.secretNamed(name).Data)))
	}
	s.requireNoFailure(3)
}

func TestCAIsKeptWhileAnExtraCertificateNeedsIt(t *testing.T) {
	s := parallelScene(t, quickly, withExtraCertificates)
	r := s.startReady(1)
	s.refuseWrites("secrets", "client", forbidden("not today"))
	old := s.request(rotator.RotateAnnotation)

	s.awaitProblem(r, "the old CA is kept until secret "+s.ns+"/client")
	s.awaitRetries(r, "secrets")
	require.Equal(t, provider.PhasePromoted, phaseOf(s.secret()))
	require.True(t, holds(s.bundle(), old))

	s.intercept(nil)
	s.awaitReplaced(old)
	s.delete(&corev1.Secret{ObjectMeta: s.meta("client")})
	await(t, "a new client certificate", func() bool {
		chain := parse(s.secretNamed("client").Data["tls.crt"])
		return len(chain) == 1 && chain[0].CheckSignatureFrom(s.signer()) == nil
	})
}

func TestSkewedClockIssuesNothing(t *testing.T) {
	t.Parallel()
	for name, skew := range map[string]time.Duration{"ahead": 2 * time.Hour, "behind": -2 * time.Hour} {
		t.Run(name, func(t *testing.T) {
			s := parallelScene(t, quickly)
			var skewed atomic.Bool
			skewed.Store(true)
			s.wrap = func(next http.RoundTripper) http.RoundTripper {
				return roundTripper(func(r *http.Request) (*http.Response, error) {
					response, err := next.RoundTrip(r)
					if err == nil && skewed.Load() {
						response.Header.Set("Date", time.Now().Add(-skew).UTC().Format(http.TimeFormat))
					}
					return response, err
				})
			}
			wrong := s.start()
			s.awaitProblem(wrong, "issues no certificates")
			s.awaitEvent(corev1.EventTypeWarning, "ClockSkew")
			require.Zero(t, wrong.attempts("secrets"))

			s.wrap = nil
			s.startReady(1).stop()
			s.awaitReady(wrong)
			old := s.request(rotator.RotateAnnotation)
			s.awaitDecisions()
			require.Zero(t, wrong.attempts("secrets"))

			skewed.Store(false)
			s.awaitReplaced(old)
			s.awaitHealthy(wrong)
		})
	}
}
