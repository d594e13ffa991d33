// Package testtls makes real TLS handshakes on loopback, for tests.
package testtls

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const timeout = time.Minute

// A Result is one connection, as each side saw it.
type Result struct {
	Client, Server       tls.ConnectionState
	ClientErr, ServerErr error
}

// Err is nil if both sides accepted the connection.
func (r Result) Err() error { return errors.Join(r.ClientErr, r.ServerErr) }

// ServerLeaf returns the certificate that the server presented, or nil.
func (r Result) ServerLeaf() *x509.Certificate { return first(r.Client.PeerCertificates) }

// ClientLeaf returns the certificate that the client presented, or nil.
func (r Result) ClientLeaf() *x509.Certificate { return first(r.Server.PeerCertificates) }

func first(certs []*x509.Certificate) *x509.Certificate {
	if len(certs) == 0 {
		return nil
	}
	return certs[0]
}

// A DialFunc returns a *tls.Conn to address.
type DialFunc func(ctx context.Context, network, address string) (net.Conn, error)

// Handshake connects a client to a server on 127.0.0.1. The client's config is
// used as it is, so it sends no name unless ServerName is set.
func Handshake(t testing.TB, server, client *tls.Config) Result {
	t.Helper()
	return Dial(t, server, func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := (&net.Dialer{}).DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return tls.Client(conn, client), nil
	})
}

// Dial is like Handshake for a client that makes its own connection.
func Dial(t testing.TB, server *tls.Config, dial DialFunc) Result {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()

	var result Result
	served := make(chan struct{})
	go func() {
		defer close(served)
		result.Server, result.ServerErr = serve(listener, server)
	}()
	conn, err := dial(ctx, "tcp", listener.Addr().String())
	result.ClientErr = err
	if err == nil {
		result.Client, result.ClientErr = readGreeting(conn.(*tls.Conn))
	}
	// The client may have given up before it connected.
	_ = listener.Close()
	<-served
	return result
}

func serve(listener net.Listener, config *tls.Config) (tls.ConnectionState, error) {
	raw, err := listener.Accept()
	if err != nil {
		return tls.ConnectionState{}, err
	}
	conn := tls.Server(raw, config)
	defer func() { _ = conn.Close() }()
	err = conn.SetDeadline(time.Now().Add(timeout))
	if err == nil {
		_, err = conn.Write([]byte{1})
	}
	return conn.ConnectionState(), err
}

// readGreeting reads, because only then does a TLS 1.3 client see a session
// ticket or learn that its certificate was refused.
func readGreeting(conn *tls.Conn) (tls.ConnectionState, error) {
	defer func() { _ = conn.Close() }()
	err := conn.SetDeadline(time.Now().Add(timeout))
	if err == nil {
		_, err = io.ReadFull(conn, make([]byte, 1))
	}
	return conn.ConnectionState(), err
}

// EachVersion runs test as a subtest for TLS 1.2 and for TLS 1.3.
func EachVersion(t *testing.T, test func(t *testing.T, version uint16)) {
	t.Helper()
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		t.Run(tls.VersionName(version), func(t *testing.T) { test(t, version) })
	}
}
