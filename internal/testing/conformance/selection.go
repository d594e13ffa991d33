package conformance

import (
	"crypto/tls"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/internal/testing/testtls"
	"github.com/livecert/livecert/provider"
)

func choosesByName(t *testing.T, h Harness) {
	ca := testcerts.NewCA("root")
	exact, wildcard, address := ca.Leaf(host), ca.Leaf("*.example.test"), ca.Leaf("127.0.0.1")
	f := running(t, h, exact, wildcard, address)

	f.requireServes(host, exact, ca)
	f.requireServes("HOOK.Example.test", exact, ca)
	f.requireServes("other.example.test", wildcard, ca)
	f.requireServes("127.0.0.1", address, ca)

	fallback, err := f.provider.GetCertificate(&tls.ClientHelloInfo{ServerName: "unknown.test"})
	require.NoError(t, err)
	assert.True(t, exact.X509.Equal(fallback.Leaf), "an unknown name gets the first")
}

func choosesByPreferredIssuer(t *testing.T, h Harness) {
	usual, preferred := testcerts.NewCA("usual"), testcerts.NewCA("preferred")
	first, second := usual.Leaf(host), preferred.Leaf(host)
	f := store(t, h, first, second)
	f.open(func() {})
	var err error
	f.provider, err = provider.Select(f.provider, provider.SelectOptions{PreferIssuers: []provider.Issuer{{Subject: "preferred"}}})
	require.NoError(t, err)
	Start(t, f.provider)
	AwaitInService(t, f.provider, first, second)
	f.requireServes(host, second, preferred)

	if !h.Fixed {
		f.renew(1, usual.Leaf(host))
		f.requireServes(host, first, usual)
	}
}

func choosesByAcceptableCAs(t *testing.T, h Harness) {
	cas := []*testcerts.Cert{testcerts.NewCA("first"), testcerts.NewCA("second")}
	certs := []*testcerts.Cert{cas[0].Leaf("client"), cas[1].Intermediate("intermediate").Leaf("client")}
	f := running(t, h, certs...)

	testtls.EachVersion(t, func(t *testing.T, version uint16) {
		for i, ca := range cas {
			result := testtls.Handshake(t,
				&tls.Config{Certificates: []tls.Certificate{ca.Leaf(host).TLS()}, ClientCAs: testcerts.Pool(ca), ClientAuth: tls.RequireAndVerifyClientCert},
				&tls.Config{ServerName: host, RootCAs: testcerts.Pool(ca), MaxVersion: version, GetClientCertificate: f.provider.GetClientCertificate})
			require.NoError(t, result.Err())
			assert.True(t, certs[i].X509.Equal(result.ClientLeaf()))
		}
	})
}
