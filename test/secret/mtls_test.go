package secret_test

import (
	"crypto/tls"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/test/internal/rig"
)

func TestMutualTLSFromSecrets(t *testing.T) {
	t.Parallel()
	ns := rig.NewNamespace(t, &suite)
	serverCA, oldCA, newCA := testcerts.NewCA("server"), testcerts.NewCA("old"), testcerts.NewCA("new")
	ns.Put(t, "server", rig.Pair(serverCA.Leaf()))
	ns.Put(t, "client", with(rig.Pair(oldCA.Leaf()), "ca.crt", serverCA.CertPEM()))
	serving, clientCAs, identity := start(t, ns, "server"), startCAOnly(t, ns, "client-ca"), start(t, ns, "client")
	rig.Await(t, func() error { return serving.Ready(nil) })
	rig.Await(t, func() error { return identity.Ready(nil) })

	server := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	config := &tls.Config{}
	provider.ServerTLS(serving, provider.WithClientCAs(clientCAs))(config)
	server.Listener = tls.NewListener(server.Listener, config)
	server.Start()
	defer server.Close()

	client, err := provider.ClientConfig(provider.ClientOptions{
		Base: &tls.Config{ServerName: "localhost"}, Certificates: identity, RootCAs: identity,
	})
	require.NoError(t, err)
	call := func() error {
		_, err := rig.Get("https://"+server.Listener.Addr().String(), client)
		return err
	}
	require.Error(t, call(), "no client CA has loaded")

	ns.Put(t, "client-ca", rig.Data{"ca.crt": oldCA.CertPEM()})
	clientCAs.awaitTrusts(t, "old")
	require.NoError(t, call())

	ns.Put(t, "client-ca", rig.Data{"ca.crt": newCA.CertPEM()})
	clientCAs.awaitTrusts(t, "new")
	require.Error(t, call(), "the client's CA was removed")

	renewed := newCA.Leaf()
	ns.Put(t, "client", with(rig.Pair(renewed), "ca.crt", serverCA.CertPEM()))
	identity.awaitServes(t, renewed)
	require.NoError(t, call())
}
