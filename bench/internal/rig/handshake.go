package rig

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Host is the name on a lone certificate.
const Host = "webhook.shop.svc"

// Handshakes times whole TLS 1.3 handshakes on loopback, from the client's
// dial until it has verified the server. No session is resumed.
func Handshakes(b *testing.B, get GetCertificate, roots *x509.CertPool) {
	listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{GetCertificate: get})
	require.NoError(b, err)
	defer func() { _ = listener.Close() }()
	served := make(chan error, 1)
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			err = conn.(*tls.Conn).Handshake()
			_ = conn.Close()
			served <- err
		}
	}()

	client := &tls.Config{ServerName: Host, RootCAs: roots}
	var latencies Latencies
	for b.Loop() {
		began := time.Now()
		conn, err := tls.Dial("tcp", listener.Addr().String(), client)
		latencies = append(latencies, time.Since(began))
		require.NoError(b, err)
		require.NoError(b, <-served)
		_ = conn.Close()
	}
	latencies.Report(b)
}

// Hellos returns what Go's client sends for each of names.
func Hellos(tb testing.TB, names ...string) []*tls.ClientHelloInfo {
	tb.Helper()
	clientSide, serverSide := net.Pipe()
	defer func() { _ = serverSide.Close() }()
	go func() { _ = tls.Client(clientSide, &tls.Config{ServerName: Host}).Handshake() }()

	var sent *tls.ClientHelloInfo
	errEnough := errors.New("only the hello is needed")
	err := tls.Server(serverSide, &tls.Config{GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		sent = hello
		return nil, errEnough
	}}).Handshake()
	require.ErrorIs(tb, err, errEnough)

	hellos := make([]*tls.ClientHelloInfo, len(names))
	for i, name := range names {
		hello := *sent
		// A copy, since comparing a string with itself skips its bytes.
		hello.ServerName = string([]byte(name))
		hellos[i] = &hello
	}
	return hellos
}
