package provider_test

import (
	"crypto/tls"
	"slices"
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

func trustedBy(t *testing.T, certs, bundle *memory) provider.CertificateProvider {
	t.Helper()
	return selected(t, unstarted(t, certs), provider.SelectOptions{TrustedBy: unstarted(t, bundle)})
}

func TestTrustedByNeverServesAheadOfTheBundle(t *testing.T) {
	testtls.EachVersion(t, func(t *testing.T, version uint16) {
		oldCA, newCA := testcerts.NewCA("old"), testcerts.NewCA("new")
		old, renewed := oldCA.Leaf(host), newCA.Intermediate("intermediate").Leaf(host)
		certs, bundle := newMemory("certs", old), newMemory("bundle").setCAs(oldCA)
		p := trustedBy(t, certs, bundle)
		conformance.Start(t, p)
		requireVerified := func(reloads uint64, ca, want *testcerts.Cert) *provider.Snapshot {
			t.Helper()
			s := conformance.Await(t, p, "the reload", func(s *provider.Snapshot) bool { return s.Counts.Reloads == reloads })
			result := testtls.Handshake(t, serverConfig(p), &tls.Config{ServerName: host, RootCAs: testcerts.Pool(ca), MaxVersion: version})
			require.NoError(t, result.Err())
			requireSame(t, want, result.ServerLeaf())
			return s
		}
		requireVerified(2, oldCA, old)

		certs.set(renewed)
		s := requireVerified(3, oldCA, old)
		require.Len(t, s.Warnings, 1)
		assert.Regexp(t, "^certs/0.crt: .*not verified by the CAs of TrustedBy", s.Warnings[0])

		bundle.setCAs(oldCA, newCA)
		s = requireVerified(4, newCA, renewed)
		assert.Len(t, s.Certificates, 1, "the predecessor is let go")
		assert.Empty(t, s.Warnings)
		assert.Empty(t, s.CAs, "the bundle is not the source's to publish")
	})
}

func TestTrustedBy(t *testing.T) {
	bubble(t, "follows the bundle among several certificates", func(t *testing.T) {
		// Only the signature tells these CAs apart.
		a, b := testcerts.NewCA("same"), testcerts.NewCA("same")
		ofA, ofB, bundle := a.Leaf(host), b.Leaf(host), newMemory("bundle")
		p := trustedBy(t, newMemory("certs", ofA, ofB), bundle)
		settled(t, p)
		requireAnswer(t, p, ofA)
		require.NoError(t, p.Ready(nil))
		require.ErrorContains(t, p.Snapshot().LoadErr, "TrustedBy")
		for ca, want := range map[*testcerts.Cert]*testcerts.Cert{a: ofA, b: ofB} {
			bundle.setCAs(ca)
			synctest.Wait()
			requireAnswer(t, p, want)
		}
	})

	bubble(t, "keeps up with a bundle that lags by several renewals", func(t *testing.T) {
		var cas, leaves []*testcerts.Cert
		for i := range 10 {
			cas = append(cas, testcerts.NewCA("generation"))
			leaves = append(leaves, cas[i].Leaf(host))
		}
		certs, bundle := newMemory("certs", leaves[0]), newMemory("bundle").setCAs(cas[0])
		p := trustedBy(t, certs, bundle)
		settled(t, p)
		for _, leaf := range leaves[1:] {
			certs.set(leaf)
			synctest.Wait()
			requireAnswer(t, p, leaves[0])
			assert.Len(t, p.Snapshot().Certificates, 2)
		}
		for i := 5; i < len(cas); i++ {
			bundle.setCAs(cas[i])
			synctest.Wait()
			requireAnswer(t, p, leaves[i])
		}
	})

	bubble(t, "serves the successor once its predecessor has expired", func(t *testing.T) {
		ca, successor := testcerts.NewCA("root"), newLeaf()
		brief := ca.Issue(testcerts.Spec{Hosts: []string{host}, NotAfter: time.Now().Add(time.Hour)})
		certs := newMemory("certs", brief)
		p := trustedBy(t, certs, newMemory("bundle").setCAs(ca))
		settled(t, p)
		certs.set(successor)
		advance(time.Hour)
		requireAnswer(t, p, brief)
		advance(time.Second)
		requireAnswer(t, p, successor)
	})

	bubble(t, "follows the dates of the CAs with no reload", func(t *testing.T) {
		now := time.Now()
		window := testcerts.NewCAFrom(testcerts.Spec{CommonName: "window", NotBefore: now.Add(time.Hour), NotAfter: now.Add(2 * time.Hour)})
		lasting := testcerts.NewCA("lasting")
		first, second := window.Leaf(host), lasting.Leaf(host)
		p := trustedBy(t, newMemory("certs", first, second), newMemory("bundle").setCAs(window, lasting))
		settled(t, p)
		requireAnswer(t, p, second)
		advance(time.Hour)
		requireAnswer(t, p, first)
		advance(time.Hour + time.Second)
		requireAnswer(t, p, second)
	})

	bubble(t, "has no warning before the bundle is read", func(t *testing.T) {
		leaf := newLeaf()
		source, err := provider.Static(leaf.TLS())
		require.NoError(t, err)
		p := selected(t, source, provider.SelectOptions{TrustedBy: unstarted(t, newMemory("bundle").setCAs(testcerts.NewCA("other")))})
		assert.Empty(t, p.Snapshot().Warnings)
		settled(t, p)
		assert.Len(t, p.Snapshot().Warnings, 1)
	})

	bubble(t, "may be the provider itself", func(t *testing.T) {
		ca := testcerts.NewCA("root")
		trusted := ca.Leaf(host)
		source := unstarted(t, newMemory("m", newLeaf(), trusted).setCAs(ca))
		p := selected(t, source, provider.SelectOptions{TrustedBy: source})
		settled(t, p)
		requireAnswer(t, p, trusted)
		require.NoError(t, p.Snapshot().WatchErr)
	})

	bubble(t, "forgets a certificate that was withdrawn, not replaced", func(t *testing.T) {
		ca, kept := testcerts.NewCA("root"), newLeaf()
		withdrawn := ca.Leaf(host)
		certs := newMemory("certs", kept, withdrawn)
		p := trustedBy(t, certs, newMemory("bundle").setCAs(ca))
		settled(t, p)
		requireAnswer(t, p, withdrawn)
		certs.edit(func(c *provider.Content) { c.Pairs = slices.Delete(c.Pairs, 1, 2) })
		synctest.Wait()
		requireAnswer(t, p, kept)
	})
}
