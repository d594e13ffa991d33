package provider_test

import (
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/internal/testing/testtls"
	"github.com/livecert/livecert/provider"
)

// protocolOf asks for a page as a client that speaks both versions of HTTP.
func protocolOf(t *testing.T, address string, cert *testcerts.Cert) string {
	t.Helper()
	transport := &http.Transport{TLSClientConfig: presenting(cert, 0), ForceAttemptHTTP2: true}
	defer transport.CloseIdleConnections()
	response, err := (&http.Client{Transport: transport, Timeout: time.Minute}).Get("https://" + address)
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	return response.TLS.NegotiatedProtocol
}

func protocols(set ...func(*http.Protocols, bool)) *http.Protocols {
	var p http.Protocols
	for _, enable := range set {
		enable(&p, true)
	}
	return &p
}

func TestClientCAsLeaveALPNAsItIs(t *testing.T) {
	ca, both := testcerts.NewCA("root"), []string{"h2", "http/1.1"}
	serveTLS := func(s *http.Server, l net.Listener) { _ = s.ServeTLS(l, "", "") }
	for name, c := range map[string]struct {
		offered []string
		serve   func(*http.Server, net.Listener)
		want    string
	}{
		"ServeTLS": {nil, serveTLS, "h2"},
		"ServeTLS with a clone": {nil, func(s *http.Server, l net.Listener) {
			s.TLSConfig = s.TLSConfig.Clone()
			serveTLS(s, l)
		}, "h2"},
		"ServeTLS for HTTP/1 only": {both, func(s *http.Server, l net.Listener) {
			s.Protocols = protocols((*http.Protocols).SetHTTP1)
			serveTLS(s, l)
		}, "http/1.1"},
		"ServeTLS with HTTP/2 only in the clear": {nil, func(s *http.Server, l net.Listener) {
			s.Protocols = protocols((*http.Protocols).SetHTTP1, (*http.Protocols).SetUnencryptedHTTP2)
			serveTLS(s, l)
		}, "http/1.1"},
		"ServeTLS with an empty TLSNextProto": {both, func(s *http.Server, l net.Listener) {
			s.TLSNextProto = map[string]func(*http.Server, *tls.Conn, http.Handler){}
			serveTLS(s, l)
		}, "http/1.1"},
		"Serve":         {nil, func(s *http.Server, l net.Listener) { _ = s.Serve(tls.NewListener(l, s.TLSConfig)) }, ""},
		"Serve with h2": {both, func(s *http.Server, l net.Listener) { _ = s.Serve(tls.NewListener(l, s.TLSConfig)) }, "h2"},
	} {
		for with, opts := range map[string][]provider.ServerOption{"without": nil, "with": {provider.WithClientCAs(newLiveCAs(t, ca))}} {
			t.Run(name+"/"+with, func(t *testing.T) {
				server := &http.Server{TLSConfig: serverConfig(static(t, newLeaf()), opts...), ReadHeaderTimeout: time.Minute, ErrorLog: log.New(io.Discard, "", 0)}
				server.TLSConfig.NextProtos = c.offered
				listener, err := net.Listen("tcp", "127.0.0.1:0")
				require.NoError(t, err)
				go c.serve(server, listener)
				defer func() { _ = server.Close() }()
				assert.Equal(t, c.want, protocolOf(t, listener.Addr().String(), ca.Leaf("client")))
			})
		}
	}

	t.Run("httptest", func(t *testing.T) {
		server := httptest.NewUnstartedServer(http.NotFoundHandler())
		server.TLS, server.EnableHTTP2 = serverConfig(static(t, newLeaf()), provider.WithClientCAs(newLiveCAs(t, ca))), true
		server.StartTLS()
		defer server.Close()
		assert.Equal(t, "h2", protocolOf(t, server.Listener.Addr().String(), ca.Leaf("client")))
	})

	t.Run("behind a config that only dispatches", func(t *testing.T) {
		tenant := serverConfig(static(t, newLeaf()), provider.WithClientCAs(newLiveCAs(t, ca)))
		tenant.NextProtos = both
		client := presenting(ca.Leaf("client"), 0)
		client.NextProtos = both
		result := testtls.Handshake(t, &tls.Config{GetConfigForClient: tenant.GetConfigForClient}, client)
		require.NoError(t, result.Err())
		assert.Equal(t, "h2", result.Client.NegotiatedProtocol)
	})
}
