package provider_test

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/internal/testing/testtls"
	"github.com/livecert/livecert/provider"
)

// realHello returns the hello of a real client on 127.0.0.1.
func realHello(t *testing.T, client *tls.Config) *tls.ClientHelloInfo {
	t.Helper()
	var hello *tls.ClientHelloInfo
	cert := newLeaf().TLS()
	server := &tls.Config{GetCertificate: func(h *tls.ClientHelloInfo) (*tls.Certificate, error) {
		hello = h
		return &cert, nil
	}}
	require.NoError(t, testtls.Handshake(t, server, client).Err())
	require.IsType(t, &net.TCPConn{}, hello.Conn)
	return hello
}

// requireNoAllocation may measure again: the count is the whole process's, and an
// engine may be taking a step.
func requireNoAllocation(t *testing.T, call func()) {
	t.Helper()
	require.EventuallyWithT(t, func(t *assert.CollectT) { assert.Zero(t, testing.AllocsPerRun(100, call)) }, 10*time.Second, time.Millisecond)
}

// Only a choice between key types for one name allocates, inside crypto/tls.
func TestHandshakesDoNotAllocate(t *testing.T) {
	a, b := testcerts.NewCA("a"), testcerts.NewCA("b")
	exact, ofB, wildcard, address := a.Leaf(host), b.Leaf(host), a.Leaf("*.wild.test"), a.Leaf("127.0.0.1")
	rsa := a.Issue(testcerts.Spec{Hosts: []string{host}, KeyType: testcerts.RSA})

	// Static checks no signatures, so renaming one certificate saves making 10,000.
	model := a.Leaf("tenant-0000.with-a-name-that-is-fairly-long.test")
	certs := make([]*testcerts.Cert, 10_000)
	for i := range certs {
		leaf, err := x509.ParseCertificate(bytes.ReplaceAll(model.X509.Raw, []byte("tenant-0000"), fmt.Appendf(nil, "tenant-%04d", i)))
		require.NoError(t, err)
		certs[i] = &testcerts.Cert{X509: leaf, Key: model.Key, Chain: []*x509.Certificate{leaf}}
	}
	many := static(t, append(certs, wildcard, address)...)

	for _, c := range []struct {
		name     string
		provider provider.CertificateProvider
		sni      string
		want     *testcerts.Cert
	}{
		{"one certificate", loaded(t, newMemory("m", exact)), host, exact},
		{"SNI among 10,000", many, "tenant-7777.with-a-name-that-is-fairly-long.test", certs[7777]},
		{"upper case", many, "TENANT-7777.WITH-A-NAME-THAT-IS-FAIRLY-LONG.TEST", certs[7777]},
		{"wildcard", many, "any.wild.test", wildcard},
		{"IP", many, "", address},
		{"no match", many, "unknown.test", certs[0]},
		{"two key types for two names", static(t, rsa, wildcard), host, rsa},
		{"issuer preference", selected(t, static(t, exact, ofB), prefer("b")), host, ofB},
		{"chain of three", chain(t, static(t, expired(a, host)), static(t, wildcard), static(t, exact)), host, exact},
	} {
		t.Run(c.name, func(t *testing.T) {
			testtls.EachVersion(t, func(t *testing.T, version uint16) {
				hello := realHello(t, anyServer(c.sni, version))
				var got *tls.Certificate
				requireNoAllocation(t, func() { got, _ = c.provider.GetCertificate(hello) })
				require.NotNil(t, got)
				requireSame(t, c.want, got.Leaf)
			})
		})
	}

	t.Run("client certificate", func(t *testing.T) {
		p, request := static(t, exact, ofB), &tls.CertificateRequestInfo{AcceptableCAs: [][]byte{b.X509.RawSubject}}
		var got *tls.Certificate
		requireNoAllocation(t, func() { got, _ = p.GetClientCertificate(request) })
		requireSame(t, ofB, got.Leaf)
	})
}
