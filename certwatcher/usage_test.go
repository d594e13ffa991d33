package certwatcher_test

import (
	"crypto/tls"
	"crypto/x509"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/testfs"
	"github.com/livecert/livecert/internal/testing/conformance"
	"github.com/livecert/livecert/internal/testing/testcerts"
)

// Upstream has no GetClientCertificate, so its users' clients take their
// certificate from GetCertificate(nil) or from the callback.
func TestARenewalForClientsReachesThemAsItDoesUpstream(t *testing.T) {
	m := newMount(t)
	conformance.Start(t, m)
	delivered := make(chan tls.Certificate, 2)
	m.RegisterCallback(func(cert tls.Certificate) { delivered <- cert })
	receive(t, delivered)

	renewed := m.ca.Issue(testcerts.Spec{Usages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})
	require.NoError(t, m.volume.Write(testfs.PairFiles(renewed)))
	assert.Equal(t, renewed.X509, receive(t, delivered).Leaf)
	newest, err := m.GetCertificate(nil)
	require.NoError(t, err)
	assert.Equal(t, renewed.X509, newest.Leaf)
	require.NoError(t, m.ReadCertificate())
	assert.InDelta(t, float64(renewed.X509.NotAfter.Unix()), scrape(t, m.certPath)["livecert_certificate_expiration_timestamp_seconds "+m.certPath], 0)
	assert.NotContains(t, scrape(t, m.certPath), "livecert_certificate_expiration_timestamp_seconds "+m.certPath+" (2)", "what was renewed would set off an alert")

	forServer, err := m.GetCertificate(&tls.ClientHelloInfo{ServerName: "localhost"})
	require.NoError(t, err)
	assert.Equal(t, m.first.X509, forServer.Leaf)
}
