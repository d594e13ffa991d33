package provider_test

import (
	"crypto/tls"
	"crypto/x509"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/testing/conformance"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/internal/testing/testtls"
	"github.com/livecert/livecert/provider"
)

func reasonsOf(p provider.CertificateProvider) (reasons []provider.Reason) {
	for _, c := range p.Snapshot().Conditions {
		reasons = append(reasons, c.Reason)
	}
	return reasons
}

func requireReasons(t *testing.T, p provider.CertificateProvider, want ...provider.Reason) {
	t.Helper()
	require.ElementsMatch(t, want, reasonsOf(p), "%v", p.Snapshot().Conditions)
}

// requireVerified checks what a client that trusts only root gets from p.
func requireVerified(t *testing.T, p provider.CertificateProvider, root, want *testcerts.Cert) {
	t.Helper()
	result := testtls.Handshake(t, serverConfig(p), &tls.Config{ServerName: host, RootCAs: testcerts.Pool(root)})
	require.NoError(t, result.Err())
	requireSame(t, want, result.ServerLeaf())
}

// withChain returns leaf with issuers in place of its intermediates.
func withChain(leaf *testcerts.Cert, issuers ...*testcerts.Cert) *testcerts.Cert {
	cert := *leaf
	cert.Chain = []*x509.Certificate{leaf.X509}
	for _, issuer := range issuers {
		cert.Chain = append(cert.Chain, issuer.X509)
	}
	return &cert
}

func requireChain(t *testing.T, p provider.CertificateProvider, want *testcerts.Cert) {
	t.Helper()
	got, err := p.GetCertificate(&tls.ClientHelloInfo{ServerName: host})
	require.NoError(t, err)
	require.Equal(t, want.TLS().Certificate, got.Certificate)
}

func TestRenewalWithAShorterChain(t *testing.T) {
	older, root := testcerts.NewCA("older"), testcerts.NewCA("root")
	cross := older.CrossSign(root)
	expiredCross := older.IntermediateFrom(testcerts.Spec{CommonName: "root", Key: root.Key, NotAfter: time.Now().Add(-time.Minute)})
	issuing, rekeyed := root.Intermediate("issuing"), root.Intermediate("issuing")
	first := issuing.Leaf(host)
	long := withChain(first, issuing, cross)
	type cas = []*testcerts.Cert
	for name, c := range map[string]struct {
		old, renewal *testcerts.Cert
		cas          cas
		held         bool
	}{
		"alone":                                   {first, withChain(issuing.Leaf(host)), nil, true},
		"alone, with CAs":                         {first, withChain(issuing.Leaf(host)), cas{root}, true},
		"alone, with the CAs of clients":          {first, withChain(issuing.Leaf(host)), cas{testcerts.NewCA("clients")}, true},
		"alone, and the same leaf":                {first, withChain(first), nil, true},
		"alone, under a new key":                  {first, withChain(rekeyed.Leaf(host)), nil, true},
		"alone, under a new key, with CAs":        {first, withChain(rekeyed.Leaf(host)), cas{root}, true},
		"alone, and verified by the CAs":          {first, withChain(issuing.Leaf(host)), cas{issuing}, false},
		"alone, from another issuer":              {first, withChain(root.Intermediate("other").Leaf(host)), cas{root}, false},
		"alone, after one that came with a root":  {withChain(root.Leaf(host), root), root.Leaf(host), nil, false},
		"alone, after an expired intermediate":    {withChain(root.Leaf(host), expiredCross), root.Leaf(host), nil, false},
		"with the intermediate of the old key":    {first, withChain(rekeyed.Leaf(host), issuing), cas{root}, true},
		"rid of a cross-certificate":              {long, issuing.Leaf(host), nil, false},
		"rid of it, and the same leaf":            {long, first, nil, false},
		"rid of it, with the new root as the CA":  {long, issuing.Leaf(host), cas{root}, false},
		"rid of it, though the CAs need it":       {long, issuing.Leaf(host), cas{older}, true},
		"with a cross-certificate that has ended": {older.Leaf(host), withChain(first, issuing, expiredCross), nil, false},
		"with one that the CAs need":              {older.Leaf(host), withChain(first, issuing, expiredCross), cas{older}, true},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMemory("m", c.old)
			if c.cas != nil {
				m.setCAs(c.cas...)
			}
			p := loaded(t, m)
			m.set(c.renewal)
			if err := p.Reload(t.Context()); !c.held {
				require.NoError(t, err)
				requireChain(t, p, c.renewal)
				return
			}
			assert.Contains(t, reasonsOf(p), provider.ReasonRenewalHeldBack)
			requireChain(t, p, c.old)

			mended := withChain(rekeyed.Leaf(host), rekeyed, cross)
			m.set(mended)
			require.NoError(t, p.Reload(t.Context()))
			requireVerified(t, p, root, mended)
		})
	}

	bubble(t, "is served once the intermediate that it lacks has expired", func(t *testing.T) {
		brief := testcerts.NewCA("root").IntermediateFrom(living("issuing", time.Hour))
		m, alone := newMemory("m", brief.Leaf(host)), withChain(brief.Leaf(host))
		p := unstarted(t, m)
		settled(t, p)
		m.set(alone)
		advance(time.Hour)
		require.ErrorContains(t, p.Snapshot().LoadErr, `comes without its intermediate "CN=issuing"`)
		advance(time.Second)
		requireChain(t, p, alone)
		requireReasons(t, p)
	})
}

func TestRenewalThatDropsAUsage(t *testing.T) {
	issue := func(ca *testcerts.Cert, life time.Duration, usages ...x509.ExtKeyUsage) *testcerts.Cert {
		return ca.Issue(testcerts.Spec{Hosts: []string{host}, Usages: usages, NotAfter: time.Now().Add(life)})
	}
	asClient := func(t *testing.T, p provider.CertificateProvider, want *testcerts.Cert) {
		t.Helper()
		got, err := p.GetClientCertificate(&tls.CertificateRequestInfo{})
		require.NoError(t, err)
		requireSame(t, want, got.Leaf)
	}
	for name, wrap := range map[string]func(*testing.T, *provider.Reloader) provider.CertificateProvider{
		"alone":      func(_ *testing.T, p *provider.Reloader) provider.CertificateProvider { return p },
		"in a chain": func(t *testing.T, p *provider.Reloader) provider.CertificateProvider { return chain(t, p) },
		"in strict mode": func(t *testing.T, p *provider.Reloader) provider.CertificateProvider {
			return selected(t, p, provider.SelectOptions{Strict: true, DefaultName: host})
		},
	} {
		// renew returns a running provider whose certificate was renewed twice with only usage.
		renew := func(t *testing.T, usage x509.ExtKeyUsage) (_ provider.CertificateProvider, old, renewed *testcerts.Cert) {
			ca := testcerts.NewCA("root")
			old = issue(ca, time.Hour)
			m := newMemory("m", old)
			p := wrap(t, unstarted(t, m))
			settled(t, p)
			for range 2 {
				renewed = issue(ca, 12*time.Hour, usage)
				m.set(renewed)
				synctest.Wait()
			}
			return p, old, renewed
		}

		bubble(t, "is kept from a server while its predecessor is good, "+name, func(t *testing.T) {
			p, old, renewed := renew(t, x509.ExtKeyUsageClientAuth)
			newest, err := p.GetCertificate(nil)
			require.NoError(t, err)
			requireSame(t, renewed, newest.Leaf)
			synctest.Wait()
			requireReasons(t, p, provider.ReasonRenewalNarrowed)

			requireAnswer(t, p, old)
			unnamed, err := p.GetCertificate(&tls.ClientHelloInfo{})
			require.NoError(t, err)
			requireSame(t, old, unnamed.Leaf)
			synctest.Wait()
			require.ErrorContains(t, p.Snapshot().LoadErr, "is held back, because it lacks the usage server auth")
			listed := p.Snapshot().Certificates
			require.Len(t, listed, 2)
			requireSame(t, renewed, listed[0].TLS.Leaf)
			requireSame(t, old, listed[1].TLS.Leaf)
			assert.Equal(t, []bool{false, true}, []bool{listed[0].Replaced, listed[1].Replaced})
			require.NoError(t, p.Ready(nil))
			advance(time.Hour + 1)
			requireAnswer(t, p, renewed)
			assert.Len(t, p.Snapshot().Certificates, 1)
			assert.Contains(t, reasonsOf(p), provider.ReasonCertificateUnusable)
		})

		bubble(t, "reaches a client at once, "+name, func(t *testing.T) {
			p, _, renewed := renew(t, x509.ExtKeyUsageClientAuth)
			asClient(t, p, renewed)
			synctest.Wait()
			require.NoError(t, p.Snapshot().LoadErr)
		})

		bubble(t, "reaches a server at once, and is kept from a client, "+name, func(t *testing.T) {
			p, old, renewed := renew(t, x509.ExtKeyUsageServerAuth)
			requireAnswer(t, p, renewed)
			synctest.Wait()
			require.NoError(t, p.Snapshot().LoadErr)
			advance(59 * time.Minute)
			requireReasons(t, p, provider.ReasonRenewalNarrowed)

			asClient(t, p, old)
			synctest.Wait()
			require.ErrorContains(t, p.Snapshot().LoadErr, "lacks the usage client auth")
			assert.Len(t, p.Snapshot().Certificates, 2)
			requireAnswer(t, p, renewed)
		})
	}

	t.Run("fails no real handshake", func(t *testing.T) {
		ca := testcerts.NewCA("root")
		old := ca.Leaf(host)
		m := newMemory("m", old)
		p := loaded(t, m)
		m.set(issue(ca, time.Hour, x509.ExtKeyUsageClientAuth))
		require.NoError(t, p.Reload(t.Context()))
		requireVerified(t, p, ca, old)
	})

	bubble(t, "is a condition for a program that starts on it", func(t *testing.T) {
		for usage, handshake := range map[x509.ExtKeyUsage]func(p provider.CertificateProvider){
			x509.ExtKeyUsageClientAuth: func(p provider.CertificateProvider) { ask(p, host) },
			x509.ExtKeyUsageServerAuth: func(p provider.CertificateProvider) { _, _ = p.GetClientCertificate(&tls.CertificateRequestInfo{}) },
		} {
			p := unstarted(t, newMemory("m", issue(testcerts.NewCA("root"), time.Hour, usage)))
			settled(t, p)
			requireReasons(t, p)
			handshake(p)
			synctest.Wait()
			requireReasons(t, p, provider.ReasonCertificateUnusable)
		}
	})

	bubble(t, "hides neither its own expiry nor a name that it lacks", func(t *testing.T) {
		ca := testcerts.NewCA("root")
		m := newMemory("m", ca.Leaf(host, "dropped.test"))
		p := unstarted(t, m)
		settled(t, p)
		m.set(issue(ca, time.Hour, x509.ExtKeyUsageServerAuth))
		synctest.Wait()
		ask(p, "dropped.test")
		synctest.Wait()
		requireReasons(t, p, provider.ReasonRenewalNarrowed, provider.ReasonNameNotCovered)
		advance(time.Hour + 1)
		require.ErrorContains(t, p.Ready(nil), "expired")
	})
}

func TestTrustDoesNotHangOnThePair(t *testing.T) {
	for name, breakPair := range map[string]func(m *memory, ca *testcerts.Cert){
		"expired": func(m *memory, ca *testcerts.Cert) { m.set(expired(ca, host)) },
		"mismatched": func(m *memory, ca *testcerts.Cert) {
			_ = m.write(0, conformance.Pair{Cert: ca.Leaf(host).CertPEM(), Key: ca.KeyPEM()})
		},
		"empty":  func(m *memory, _ *testcerts.Cert) { _ = m.write(0, conformance.Pair{}) },
		"absent": func(m *memory, _ *testcerts.Cert) { m.set() },
	} {
		bubble(t, "when that is "+name, func(t *testing.T) {
			own, partner, next := testcerts.NewCA("own"), testcerts.NewCA("partner"), testcerts.NewCA("next")
			cert := own.Leaf(host)
			m := newMemory("m", cert).setCAs(own, partner)
			p := loaded(t, m)
			admits := func(ca *testcerts.Cert) bool {
				client := &tls.Config{ServerName: host, RootCAs: testcerts.Pool(own), Certificates: []tls.Certificate{ca.Leaf("client").TLS()}}
				return testtls.Handshake(t, serverConfig(p, provider.WithClientCAs(p)), client).Err() == nil
			}
			require.True(t, admits(partner))

			breakPair(m, next)
			m.setCAs(next)
			require.ErrorContains(t, p.Reload(t.Context()), `has dropped the CA "CN=own", which stays trusted until 2000-01-01T00:03:00Z`)
			assert.False(t, admits(partner))
			assert.True(t, admits(next))
			advance(3*time.Minute - 1)
			requireCAs(t, p, next, own)
			advance(1)
			requireCAs(t, p, next)
			assert.False(t, admits(own))
			requireAnswer(t, p, cert)
			assert.Equal(t, own.X509.NotAfter, p.Snapshot().CANotAfter, "it forgot the CA of what it serves")
			assert.Contains(t, reasonsOf(p), provider.ReasonUnverifiedBySource)
		})
	}

	t.Run("and a CA that has gone does not come back with a bad one", func(t *testing.T) {
		own, next := testcerts.NewCA("own"), testcerts.NewCA("next")
		m := newMemory("m", own.Leaf(host)).setCAs(own)
		p := loaded(t, m)
		m.setCAs(next)
		require.NoError(t, p.Reload(t.Context()))
		m.set(expired(next, host))
		require.Error(t, p.Reload(t.Context()))
		requireCAs(t, p, next)
	})
}
