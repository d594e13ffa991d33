package provider_test

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/internal/testing/testtls"
	"github.com/livecert/livecert/provider"
)

// admits returns what a server that trusts cas says to a client with cert.
func admits(t *testing.T, cas provider.CertificateProvider, cert *testcerts.Cert) error {
	t.Helper()
	return testtls.Handshake(t, serverConfig(static(t, newLeaf()), provider.WithClientCAs(cas)), presenting(cert, 0)).ServerErr
}

func TestBadCRLIsAnErrorAndUnrevokesNobody(t *testing.T) {
	ca, partner := testcerts.NewCA("root"), testcerts.NewCA("partner")
	listed, unlisted := ca.Leaf("listed"), ca.Leaf("unlisted")
	older, good, next := ca.Revoke().PEM(), ca.Revoke(listed).PEM(), ca.Revoke()
	for name, c := range map[string]struct {
		crl    []byte
		says   string
		reason provider.Reason
	}{
		"damaged":          {bytes.Replace(next.PEM(), []byte("M"), []byte("*"), 1), "is a CRL that is damaged", provider.ReasonInvalidCRL},
		"badly signed":     {next.Tampered().PEM(), "signature does not verify", provider.ReasonInvalidCRL},
		"a delta":          {ca.RevokeInDelta().PEM(), "only a delta CRL", provider.ReasonDroppedCRLKept},
		"older":            {older, "an older one took its place", provider.ReasonDroppedCRLKept},
		"another CA's":     {testcerts.NewCA("stranger").Revoke(unlisted).PEM(), "no CA of the bundle signed", provider.ReasonDroppedCRLKept},
		"past all knowing": {append(bytes.Repeat([]byte("MIIB"), 16), '\n'), "may be its successor", provider.ReasonDroppedCRLKept},
	} {
		t.Run(name, func(t *testing.T) {
			cas := newLiveCAs(t)
			require.NoError(t, cas.write(t, testcerts.Bundle(ca, partner), good))
			require.Empty(t, reasonsOf(cas))
			for _, bundle := range [][]byte{testcerts.Bundle(ca, partner), testcerts.Bundle(partner, ca)} {
				require.ErrorContains(t, cas.write(t, bundle, c.crl), c.says)
				assert.Contains(t, reasonsOf(cas), c.reason)
				requireRevoked(t, admits(t, cas, listed))
				require.NoError(t, admits(t, cas, unlisted))
				require.NoError(t, cas.Ready(nil))
			}
			if c.reason == provider.ReasonInvalidCRL {
				require.Error(t, cas.write(t, ca.CertPEM(), c.crl))
				requireUnverified(t, admits(t, cas, partner.Leaf("a CA that is dropped meanwhile")))

				restarted := newLiveCAs(t)
				require.ErrorContains(t, restarted.write(t, ca.CertPEM(), c.crl), c.says)
				assert.Contains(t, reasonsOf(restarted), provider.ReasonCAsWithheld)
				require.Error(t, restarted.write(t))
				require.ErrorContains(t, admits(t, restarted, listed), c.says)
				require.Error(t, restarted.Ready(nil))
				require.NoError(t, restarted.write(t, ca.CertPEM(), good))
				require.NoError(t, admits(t, restarted, unlisted))
			}

			require.NoError(t, cas.write(t, ca.CertPEM(), next.PEM()))
			require.Empty(t, reasonsOf(cas))
			require.NoError(t, admits(t, cas, listed))
		})
	}
}

func TestCRLFollowsItsBundle(t *testing.T) {
	ca := testcerts.NewCA("root")
	listed := ca.Leaf("listed")
	crl, cas := ca.Revoke(listed).PEM(), newLiveCAs(t)
	require.ErrorContains(t, cas.write(t, crl), "holds a CRL, but no CA certificate")
	require.NoError(t, cas.write(t, ca.CertPEM()))

	require.ErrorContains(t, cas.write(t, crl), "holds a CRL, but no CA certificate")
	requireRevoked(t, admits(t, cas, listed))
	for _, broken := range [][]byte{nil, slices.Concat(ca.CertPEM(), crl[:100])} {
		require.Error(t, cas.write(t, broken))
		requireRevoked(t, admits(t, cas, listed))
	}

	require.NoError(t, cas.write(t, ca.CertPEM(), crl))
	before := cas.Snapshot()
	require.NoError(t, cas.write(t, crl, ca.CertPEM()))
	assert.Same(t, before, cas.Snapshot(), "the order is no change")
	require.NoError(t, cas.write(t, ca.CertPEM()))
	assert.Equal(t, before.Counts.Reloads+1, cas.Snapshot().Counts.Reloads)
	require.NoError(t, admits(t, cas, listed))

	cas.source.edit(func(c *provider.Content) { c.CAs = append(c.CAs, provider.Blob{Name: "ca.crl", Data: crl}) })
	require.NoError(t, cas.Reload(t.Context()))
	requireRevoked(t, admits(t, cas, listed))
}

func TestDroppedCAThatIsKeptKeepsItsCRL(t *testing.T) {
	old, next := testcerts.NewCA("old"), testcerts.NewCA("next")
	listed, m := old.Leaf("listed"), newMemory("m", old.Leaf(host))
	p := liveCAs{unstarted(t, m), m}
	require.NoError(t, p.write(t, old.CertPEM(), old.Revoke(listed).PEM()))
	m.set(expired(next, host))
	require.Error(t, p.write(t, next.CertPEM(), next.Revoke().PEM()))
	require.Contains(t, reasonsOf(p), provider.ReasonDroppedCAKept)
	requireRevoked(t, admits(t, p, listed))
}

func TestCRLsInTime(t *testing.T) {
	// refusal asks the server's callback, since a bubble has no network.
	refusal := func(t *testing.T, cas provider.CertificateProvider, cert *testcerts.Cert) error {
		t.Helper()
		config, err := serverConfig(nil, provider.WithClientCAs(cas)).GetConfigForClient(&tls.ClientHelloInfo{})
		require.NoError(t, err)
		return config.VerifyConnection(tls.ConnectionState{DidResume: true, PeerCertificates: cert.Chain})
	}

	bubble(t, "one that is past its nextUpdate stays in force, with a warning", func(t *testing.T) {
		ca := testcerts.NewCA("root")
		listed, cas := ca.Leaf("listed"), newLiveCAs(t)
		crl := ca.RevokeWith(func(crl *x509.RevocationList) { crl.NextUpdate = time.Now().Add(time.Hour) }, listed).PEM()
		require.NoError(t, cas.write(t, ca.CertPEM(), crl))
		settled(t, cas)
		advance(time.Hour - time.Second)
		assert.Empty(t, reasonsOf(cas))
		advance(time.Second)
		assert.Equal(t, []provider.Reason{provider.ReasonCRLStale}, reasonsOf(cas))
		assert.Len(t, cas.Snapshot().Warnings, 1)
		requireRevoked(t, refusal(t, cas, listed))

		require.NoError(t, cas.write(t, ca.CertPEM(), crl, ca.Revoke(listed).PEM()))
		assert.Empty(t, reasonsOf(cas), "a successor was appended")
	})

	bubble(t, "a writer may pause between the CA and its CRL", func(t *testing.T) {
		ca := testcerts.NewCA("root")
		listed, m := ca.Leaf("listed"), newMemory("m")
		p, _ := reloader(t, m, provider.Options{WriteGrace: time.Second})
		require.NoError(t, liveCAs{p, m}.write(t, ca.CertPEM(), ca.Revoke(listed).PEM()))
		settled(t, p)
		m.edit(func(c *provider.Content) { c.CAs[0].Data = ca.CertPEM() })
		advance(time.Second - time.Millisecond)
		requireRevoked(t, refusal(t, p, listed))
		advance(time.Second)
		require.NoError(t, refusal(t, p, listed))
	})
}

func TestWithheldCAIsNotTrustedFromElsewhere(t *testing.T) {
	ca, partner := testcerts.NewCA("root"), testcerts.NewCA("partner")
	listed := ca.Leaf("listed")
	good := ca.Revoke(listed)

	t.Run("a later child of a Chain", func(t *testing.T) {
		primary := newLiveCAs(t)
		require.Error(t, primary.write(t, ca.CertPEM(), good.Tampered().PEM()))
		fallback := newLiveCAs(t, ca)
		for _, p := range []provider.CertificateProvider{
			chain(t, primary, fallback),
			chain(t, chain(t, selected(t, primary, provider.SelectOptions{})), fallback),
		} {
			require.ErrorContains(t, admits(t, p, listed), "signature does not verify")
			require.Error(t, p.Ready(nil))
		}

		require.NoError(t, primary.write(t, ca.CertPEM(), good.PEM()))
		require.NoError(t, admits(t, chain(t, primary, fallback), ca.Leaf("unlisted")))
	})

	t.Run("another bundle of the source", func(t *testing.T) {
		cas := newLiveCAs(t)
		load := func(crl testcerts.CRL) error {
			cas.source.edit(func(c *provider.Content) {
				c.CAs = []provider.Blob{
					{Name: "server", Data: testcerts.Bundle(ca, partner)},
					{Name: "clients", Data: slices.Concat(ca.CertPEM(), crl.PEM())},
				}
			})
			return cas.Reload(t.Context())
		}
		require.Error(t, load(good.Tampered()))
		requireUnverified(t, admits(t, cas, listed))
		require.NoError(t, admits(t, cas, partner.Leaf("client")))

		require.NoError(t, load(good))
		requireRevoked(t, admits(t, cas, listed))
		require.NoError(t, admits(t, cas, ca.Leaf("unlisted")))
	})
}
