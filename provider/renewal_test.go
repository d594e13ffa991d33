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

func cutTo(cert *testcerts.Cert, length int) *testcerts.Cert {
	short := *cert
	short.Chain = cert.Chain[:length]
	return &short
}

func TestRenewalWithoutItsIntermediate(t *testing.T) {
	root := testcerts.NewCA("root")
	issuing := root.Intermediate("policy").Intermediate("issuing")
	for name, source := range map[string]func(*testcerts.Cert) *memory{
		"with CAs":  func(cert *testcerts.Cert) *memory { return newMemory("m", cert).setCAs(root) },
		"with none": func(cert *testcerts.Cert) *memory { return newMemory("m", cert) },
	} {
		t.Run("is completed, "+name, func(t *testing.T) {
			first := issuing.Leaf(host)
			m := source(first)
			p := loaded(t, m)
			for _, short := range []*testcerts.Cert{cutTo(first, 1), cutTo(issuing.Leaf(host), 1), cutTo(issuing.Leaf(host), 2)} {
				m.set(short)
				require.NoError(t, p.Reload(t.Context()))
				requireVerified(t, p, root, short)
				requireReasons(t, p, provider.ReasonChainCompleted)
			}
			mended := issuing.Leaf(host)
			for _, cert := range []*testcerts.Cert{cutTo(mended, 1), mended} {
				m.set(cert)
				require.NoError(t, p.Reload(t.Context()))
			}
			requireVerified(t, p, root, mended)
			requireReasons(t, p)
		})
	}

	t.Run("is held back if that has a new key", func(t *testing.T) {
		old, renewed := root.Intermediate("issuing").Leaf(host), root.Intermediate("issuing").Leaf(host)
		m := newMemory("m", old).setCAs(root)
		p := loaded(t, m)
		m.set(cutTo(renewed, 1))
		require.ErrorContains(t, p.Reload(t.Context()), "comes without its intermediate")
		requireVerified(t, p, root, old)
		m.set(renewed)
		require.NoError(t, p.Reload(t.Context()))
		requireVerified(t, p, root, renewed)
	})

	t.Run("gets in if it is from another issuer", func(t *testing.T) {
		other := testcerts.NewCA("other")
		m, moved := newMemory("m", issuing.Leaf(host)).setCAs(root), other.Leaf(host)
		p := loaded(t, m)
		m.set(moved)
		require.NoError(t, p.Reload(t.Context()))
		requireVerified(t, p, other, moved)
		assert.Len(t, p.Snapshot().Certificates[0].TLS.Certificate, 1)
	})

	bubble(t, "is warned of for a day if it may only have shed a cross-certificate", func(t *testing.T) {
		year := time.Now().AddDate(1, 0, 0)
		next := testcerts.NewCAFrom(testcerts.Spec{CommonName: "next", NotAfter: year})
		leaf := next.Issue(testcerts.Spec{Hosts: []string{host}, NotAfter: year})
		leaf.Chain = append(leaf.Chain, testcerts.NewCA("old").IntermediateFrom(testcerts.Spec{CommonName: "next", Key: next.Key, NotAfter: year}).X509)
		m := newMemory("m", leaf)
		p := unstarted(t, m)
		settled(t, p)
		m.set(cutTo(leaf, 1))
		advance(23 * time.Hour)
		requireReasons(t, p, provider.ReasonChainCompleted)
		advance(time.Hour)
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
	} {
		// renew returns a running provider whose certificate was renewed twice with only usage.
		renew := func(t *testing.T, usage x509.ExtKeyUsage) (_ provider.CertificateProvider, _ *conformance.Reports, old, renewed *testcerts.Cert) {
			ca := testcerts.NewCA("root")
			old = issue(ca, time.Hour)
			m := newMemory("m", old)
			source, reports := reloader(t, m, provider.Options{})
			p := wrap(t, source)
			settled(t, p)
			for range 2 {
				renewed = issue(ca, 12*time.Hour, usage)
				m.set(renewed)
				synctest.Wait()
			}
			return p, reports, old, renewed
		}

		bubble(t, "is kept from a server while its predecessor is good, "+name, func(t *testing.T) {
			p, reports, old, renewed := renew(t, x509.ExtKeyUsageClientAuth)
			requireAnswer(t, p, old)
			require.ErrorContains(t, p.Snapshot().LoadErr, "is held back, because it lacks the usage server auth")
			require.Len(t, p.Snapshot().Certificates, 1)
			requireSame(t, old, p.Snapshot().Certificates[0].TLS.Leaf)
			assert.Empty(t, reports.Lines(renewed.X509.SerialNumber.Text(16)), "the log names what is not served")
			require.NoError(t, p.Ready(nil))
			advance(time.Hour + 1)
			requireAnswer(t, p, renewed)
		})

		bubble(t, "reaches a client at once, "+name, func(t *testing.T) {
			p, _, _, renewed := renew(t, x509.ExtKeyUsageClientAuth)
			asClient(t, p, renewed)
			synctest.Wait()
			require.NoError(t, p.Snapshot().LoadErr)
		})

		bubble(t, "reaches a server at once, and is kept from a client, "+name, func(t *testing.T) {
			p, _, old, renewed := renew(t, x509.ExtKeyUsageServerAuth)
			requireAnswer(t, p, renewed)
			synctest.Wait()
			require.NoError(t, p.Snapshot().LoadErr)
			require.Len(t, p.Snapshot().Certificates, 1)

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
		require.Error(t, p.Reload(t.Context()))
		requireVerified(t, p, ca, old)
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
