package secret_test

import (
	"crypto/tls"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/internal/testing/testtls"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/secret"
	"github.com/livecert/livecert/test/internal/rig"
)

// admits returns what a server that trusts s says to a client with cert.
func (s *subject) admits(t *testing.T, cert *testcerts.Cert) error {
	t.Helper()
	server, pair := &tls.Config{Certificates: []tls.Certificate{newLeaf().TLS()}}, cert.TLS()
	provider.WithClientCAs(s)(server)
	return testtls.Handshake(t, server, &tls.Config{
		InsecureSkipVerify:   true,
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil },
	}).ServerErr
}

func (s *subject) awaitLoadErr(t *testing.T, want string) {
	t.Helper()
	rig.Await(t, func() error {
		if err := s.loadErr(); err == nil || !strings.Contains(err.Error(), want) {
			return errors.Join(errors.New("LoadErr does not say "+want), err)
		}
		return nil
	})
}

func TestCRLsFromASecret(t *testing.T) {
	t.Parallel()
	ns, ca := rig.NewNamespace(t, &suite), testcerts.NewCA("ca")
	first, second := ca.Leaf(), ca.Leaf()
	put := func(crl []byte) { ns.Put(t, "ca", rig.Data{"ca.crt": ca.CertPEM(), "ca.crl": crl}) }
	put(nil)
	s := startCAOnly(t, ns, "ca")
	s.awaitLoadErr(t, "[ca.crl] is empty")
	require.Error(t, s.admits(t, first), "an empty ca.crl may have lost any revocation")
	require.Error(t, s.Ready(nil))

	put(ca.Revoke(first).PEM())
	s.awaitTrusts(t, "ca")
	require.ErrorContains(t, s.admits(t, first), "is revoked")
	require.Empty(t, s.Snapshot().Conditions)

	for says, crl := range map[string][]byte{
		"[ca.crl] is empty":              nil,
		"[ca.crl]: holds no PEM":         []byte("404"),
		"holds certificates, but no CRL": testcerts.NewCA("stranger").CertPEM(),
	} {
		put(crl)
		s.awaitLoadErr(t, says)
		require.ErrorContains(t, s.admits(t, first), "is revoked")
		require.NoError(t, s.admits(t, second))
		require.Equal(t, []string{"ca"}, s.trusts())
	}

	put(ca.Revoke(first, second).Raw)
	rig.Await(t, s.loadErr)
	ns.Delete(t, "ca")
	s.awaitLoadErr(t, "does not exist")
	require.Equal(t, provider.ReasonNotFound, s.Snapshot().Conditions[0].Reason)
	require.ErrorContains(t, s.admits(t, second), "is revoked")

	ns.Put(t, "ca", rig.Data{"ca.crt": slices.Concat(ca.CertPEM(), ca.Revoke(second).PEM())})
	rig.Await(t, func() error { return s.admits(t, first) })
	require.ErrorContains(t, s.admits(t, second), "is revoked")
}

func TestBadCRLHoldsBackOnlyItsOwnSecret(t *testing.T) {
	t.Parallel()
	ns, a, b := rig.NewNamespace(t, &suite), testcerts.NewCA("a"), testcerts.NewCA("b")
	ns.Put(t, "a", rig.Data{"ca.crt": a.CertPEM(), "revoked": []byte("404")})
	ns.Put(t, "b", rig.Data{"ca.crt": b.CertPEM()})
	s := startWith(t, ns.Reader(t, "a", "b").Config, secret.Options{Namespace: ns.Name, Names: []string{"a", "b"}, Keys: secret.Keys{CRL: "revoked"}, CAOnly: true})
	s.awaitLoadErr(t, "its CAs are not trusted yet")
	s.awaitTrusts(t, "b")

	ns.Put(t, "a", rig.Data{"ca.crt": a.CertPEM(), "revoked": a.Revoke().PEM()})
	s.awaitTrusts(t, "a", "b")
}
