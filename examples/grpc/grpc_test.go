package grpc

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/peer"

	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/file"
)

// identity is a running provider of files.
type identity struct {
	provider.CertificateProvider
	pair, ca string
}

func newIdentity(t *testing.T, leaf *testcerts.Cert, cas ...*testcerts.Cert) identity {
	t.Helper()
	dir := t.TempDir()
	id := identity{pair: filepath.Join(dir, "tls.pem"), ca: filepath.Join(dir, "ca.crt")}
	id.write(t, leaf, cas...)
	var err error
	id.CertificateProvider, err = file.New(file.Options{Pairs: []file.Pair{{Cert: id.pair, Key: id.pair}}, CA: id.ca})
	require.NoError(t, err)
	go func() { _ = id.Start(t.Context()) }()
	return id
}

func (id identity) write(t *testing.T, leaf *testcerts.Cert, cas ...*testcerts.Cert) {
	t.Helper()
	require.NoError(t, os.WriteFile(id.ca, testcerts.Bundle(cas...), 0o600))
	require.NoError(t, os.WriteFile(id.pair, slices.Concat(leaf.KeyPEM(), leaf.CertPEM()), 0o600))
}

func (id identity) set(t *testing.T, leaf *testcerts.Cert, cas ...*testcerts.Cert) {
	t.Helper()
	id.write(t, leaf, cas...)
	require.Eventually(t, func() bool {
		s := id.Snapshot()
		return len(s.Certificates) == 1 && s.Certificates[0].TLS.Leaf.Equal(leaf.X509) && len(s.CAs) == len(cas)
	}, time.Minute, 5*time.Millisecond)
}

func serve(t *testing.T, certs provider.CertificateProvider) (address string) {
	t.Helper()
	server := NewServer(certs)
	grpc_health_v1.RegisterHealthServer(server, health.NewServer())
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return listener.Addr().String()
}

// call makes one call on a new connection, and returns who issued the server's certificate.
func call(t *testing.T, target, serverName string, certs provider.CertificateProvider) (issuer string, err error) {
	t.Helper()
	conn, err := NewClient(target, serverName, certs)
	require.NoError(t, err)
	defer func() { _ = conn.Close() }()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var server peer.Peer
	if _, err := grpc_health_v1.NewHealthClient(conn).Check(ctx, &grpc_health_v1.HealthCheckRequest{}, grpc.Peer(&server)); err != nil {
		return "", err
	}
	state := server.AuthInfo.(credentials.TLSInfo).State
	assert.Equal(t, "h2", state.NegotiatedProtocol)
	return state.PeerCertificates[0].Issuer.CommonName, nil
}

func TestCallsSucceedThroughAChangeOfCA(t *testing.T) {
	const service = "orders.shop.svc"
	a, b := testcerts.NewCA("a"), testcerts.NewCA("b")
	serverOfA, serverOfB, clientOfA, clientOfB := a.Leaf(service), b.Leaf(service), a.Leaf("client"), b.Leaf("client")
	server, client := newIdentity(t, serverOfA, a), newIdentity(t, clientOfA, a)
	address := serve(t, server)
	for _, step := range []struct {
		change func()
		issuer string
	}{
		{func() { server.set(t, serverOfA, a, b) }, "a"},
		{func() { client.set(t, clientOfB, a, b) }, "a"},
		{func() { server.set(t, serverOfB, b) }, "b"},
		{func() { client.set(t, clientOfB, b) }, "b"},
	} {
		step.change()
		issuer, err := call(t, address, service, client)
		require.NoError(t, err)
		assert.Equal(t, step.issuer, issuer)
	}

	_, err := call(t, address, service, newIdentity(t, clientOfA, a, b))
	require.Error(t, err, "a client under the old CA")
}

func TestWhatDiallingNeeds(t *testing.T) {
	ca := testcerts.NewCA("root")
	address, client := serve(t, newIdentity(t, ca.Leaf("localhost", "127.0.0.1"), ca)), newIdentity(t, ca.Leaf("client"), ca)
	_, port, err := net.SplitHostPort(address)
	require.NoError(t, err)
	for _, c := range []struct{ target, serverName, wantErr string }{
		{"passthrough:///localhost:" + port, "", ""},
		{address, "localhost", ""},
		{address, "127.0.0.1", ""},
		{address, "", "cannot tell which server name to expect"},
		{address, "other.test", "not other.test"},
	} {
		if _, err := call(t, c.target, c.serverName, client); c.wantErr == "" {
			require.NoError(t, err, "%+v", c)
		} else {
			require.ErrorContains(t, err, c.wantErr)
		}
	}
}
