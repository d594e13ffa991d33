package provider_test

import (
	"bytes"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/testing/conformance"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
)

func requireCAs(t *testing.T, p provider.CertificateProvider, want ...*testcerts.Cert) {
	t.Helper()
	var wanted, got []string
	for _, ca := range want {
		wanted = append(wanted, ca.X509.Subject.CommonName)
	}
	for _, ca := range p.Snapshot().CAs {
		got = append(got, ca.Subject.CommonName)
	}
	require.ElementsMatch(t, wanted, got)
}

// crossSigned returns a leaf of root that is served with an expired cross-certificate.
func crossSigned(root *testcerts.Cert) *testcerts.Cert {
	cross := testcerts.NewCA("retired").IntermediateFrom(testcerts.Spec{
		CommonName: root.X509.Subject.CommonName, Key: root.Key, NotAfter: time.Now().Add(-time.Minute),
	})
	leaf := root.Leaf(host)
	leaf.Chain = append(leaf.Chain, cross.X509)
	return leaf
}

func TestHoldingBack(t *testing.T) {
	bubble(t, "ends on time, with no further read", func(t *testing.T) {
		ca := testcerts.NewCA("root")
		old, early := ca.Leaf(host), notYetValid(ca, host)
		m := newMemory("m", old)
		p, reports := reloader(t, m, provider.Options{})
		settled(t, p)
		m.set(early)
		advance(time.Hour - time.Nanosecond)
		requireAnswer(t, p, old)
		require.EqualError(t, p.Snapshot().LoadErr, `m/0.crt: certificate "CN=hook.example.test" is held back, because it is not valid until 2000-01-01T01:00:00Z `+
			`(names: "hook.example.test"; issuer: "CN=root"; expiry: 2000-01-02T00:00:00Z); its predecessor stays in service, until 2000-01-02T00:00:00Z at the latest`)
		advance(time.Nanosecond)
		requireAnswer(t, p, early)
		require.NoError(t, p.Snapshot().LoadErr)
		assert.Equal(t, 2, m.loadCount())
		assert.Equal(t, provider.Counts{Reloads: 2, LoadErrors: 1}, p.Snapshot().Counts)
		assert.Len(t, reports.Errors(), 1)
	})

	bubble(t, "ends for a program that only calls Reload", func(t *testing.T) {
		ca := testcerts.NewCA("root")
		m, early := newMemory("m", ca.Leaf(host)), notYetValid(ca, host)
		p := loaded(t, m)
		m.set(early)
		require.ErrorContains(t, p.Reload(t.Context()), "held back")
		advance(time.Hour)
		requireAnswer(t, p, early)
	})

	t.Run("ends with no change when the renewal is undone", func(t *testing.T) {
		ca := testcerts.NewCA("root")
		old := ca.Leaf(host)
		m := newMemory("m", old)
		p := loaded(t, m)
		m.set(expired(ca, host))
		require.ErrorContains(t, p.Reload(t.Context()), "held back")
		m.set(old)
		require.NoError(t, p.Reload(t.Context()))
		assert.EqualValues(t, 1, p.Snapshot().Counts.Reloads)
	})

	t.Run("spares a rotator's early certificate, since our clock may be the wrong one", func(t *testing.T) {
		ca := testcerts.NewCA("root")
		m, early := newMemory("m", ca.Leaf(host)), notYetValid(ca, host)
		m.edit(func(c *provider.Content) { c.Rotation = &provider.Rotation{} })
		p := loaded(t, m)
		m.set(early)
		require.NoError(t, p.Reload(t.Context()))
		requireAnswer(t, p, early)
	})
}

func TestExpiredCrossCertificate(t *testing.T) {
	root := testcerts.NewCA("root")

	t.Run("warns, and stops no renewal that has it too", func(t *testing.T) {
		m, renewed := newMemory("m", crossSigned(root)), crossSigned(root)
		p := loaded(t, m)
		m.set(renewed)
		require.NoError(t, p.Reload(t.Context()))
		requireAnswer(t, p, renewed)
		require.NoError(t, p.Ready(nil))
		assert.Len(t, p.Snapshot().Warnings, 1)
		assert.Equal(t, renewed.Chain[1].NotAfter, p.Snapshot().Certificates[0].ChainNotAfter)
	})

	t.Run("counts for nothing where the CAs do not need it", func(t *testing.T) {
		m, renewed := newMemory("m", root.Leaf(host)).setCAs(root), crossSigned(root)
		p := loaded(t, m)
		m.set(renewed)
		require.NoError(t, p.Reload(t.Context()))
		requireAnswer(t, chain(t, p, static(t, newLeaf())), renewed)
		assert.Empty(t, p.Snapshot().Warnings)
		assert.Equal(t, root.X509.NotAfter, p.Snapshot().Certificates[0].ChainNotAfter)
	})

	t.Run("counts for nothing beside its own renewal", func(t *testing.T) {
		current := root.Intermediate("issuing")
		lapsed := root.IntermediateFrom(testcerts.Spec{CommonName: "issuing", Key: current.Key, NotAfter: time.Now().Add(-time.Minute)})
		leaf := current.Leaf(host)
		leaf.Chain = append(leaf.Chain, lapsed.X509)
		assert.Empty(t, loaded(t, newMemory("m", leaf)).Snapshot().Warnings)
	})
}

func TestPartsStayTogether(t *testing.T) {
	for name, change := range map[string]func(m *memory, ca *testcerts.Cert){
		"a broken pair":      func(m *memory, _ *testcerts.Cert) { _ = m.write(0, conformance.Pair{Cert: []byte("junk")}) },
		"an expired renewal": func(m *memory, ca *testcerts.Cert) { m.set(expired(ca, host)) },
	} {
		t.Run("the old CA stays beside "+name, func(t *testing.T) {
			old, next := testcerts.NewCA("old"), testcerts.NewCA("next")
			m := newMemory("m", old.Leaf(host)).setCAs(old)
			p := loaded(t, m)
			change(m, next)
			for _, offer := range []func(){func() { m.setCAs(next) }, func() { m.edit(func(c *provider.Content) { c.CAs = nil }) }} {
				offer()
				require.ErrorContains(t, p.Reload(t.Context()), `m/0.crt: the source has dropped the CA "CN=old", which stays trusted until`)
				assert.Contains(t, p.Snapshot().CAs, old.X509)
			}

			m.setCAs(old, next)
			require.Error(t, p.Reload(t.Context()))
			requireCAs(t, p, old, next)

			m.setCAs(next).set(next.Leaf(host))
			require.NoError(t, p.Reload(t.Context()))
			requireCAs(t, p, next)
		})
	}

	t.Run("CAs that a broken pair does not need follow their source", func(t *testing.T) {
		revoked, kept := testcerts.NewCA("revoked"), testcerts.NewCA("kept")
		m := newMemory("m", newLeaf()).setCAs(revoked, kept)
		p := loaded(t, m)
		require.NoError(t, m.setCAs(kept).delete(0))
		require.Error(t, p.Reload(t.Context()))
		requireCAs(t, p, kept)
	})

	bubble(t, "the old CA has gone by the time that an early certificate enters", func(t *testing.T) {
		old, next := testcerts.NewCA("old"), testcerts.NewCA("next")
		m, early := newMemory("m", old.Leaf(host)).setCAs(old), notYetValid(next, host)
		p := unstarted(t, m)
		settled(t, p)
		m.edit(func(c *provider.Content) {
			c.Pairs[0], c.CAs[0].Data = m.pair(0, early.CertPEM(), early.KeyPEM()), next.CertPEM()
		})
		synctest.Wait()
		requireCAs(t, p, old, next)
		advance(time.Hour)
		requireCAs(t, p, next)
		requireAnswer(t, p, early)
	})

	t.Run("a fetch that lists only a CA is a failed read", func(t *testing.T) {
		old, next := testcerts.NewCA("old"), testcerts.NewCA("next")
		cert := old.Leaf(host)
		m := newMemory("m", cert).setCAs(old)
		p := loaded(t, m)
		m.setCAs(next).set()
		require.ErrorContains(t, p.Reload(t.Context()), "CAs but no certificate")
		requireAnswer(t, p, cert)
		requireCAs(t, p, old, next)
	})
}

func TestDamageIsNotRemoval(t *testing.T) {
	a, b, c := testcerts.NewCA("a"), testcerts.NewCA("b"), testcerts.NewCA("c")
	damaged := func(ca *testcerts.Cert) []byte { return bytes.Replace(ca.CertPEM(), []byte("\nM"), []byte("\n*"), 1) }
	for name, always := range map[string][]byte{"in a clean bundle": nil, "beside a root that never loaded": damaged(testcerts.NewCA("unusable"))} {
		t.Run(name, func(t *testing.T) {
			m := newMemory("m").setCAs()
			p := unstarted(t, m)
			load := func(blocks ...[]byte) error {
				m.edit(func(content *provider.Content) { content.CAs[0].Data = slices.Concat(append(blocks, always)...) })
				return p.Reload(t.Context())
			}
			require.NoError(t, load(a.CertPEM(), b.CertPEM()))
			require.ErrorContains(t, load(a.CertPEM(), damaged(b)), `CA "CN=b" stays trusted until the bundle reads cleanly`)
			requireCAs(t, p, a, b)
			require.Error(t, load(a.CertPEM(), damaged(b), c.CertPEM()))
			requireCAs(t, p, a, b, c)
			require.NoError(t, load(a.CertPEM(), c.CertPEM()))
			requireCAs(t, p, a, c)
			require.NoError(t, load(a.CertPEM(), append([]byte("# revoked "), c.CertPEM()...)))
			requireCAs(t, p, a)
		})
	}
}

func TestWarningsOfWhatMayBeDeliberate(t *testing.T) {
	t.Run("CAs that do not verify their source's certificate", func(t *testing.T) {
		cert := newLeaf()
		m := newMemory("m", cert).setCAs(testcerts.NewCA("other"))
		p := loaded(t, m)
		require.Len(t, p.Snapshot().Warnings, 1)
		assert.Contains(t, p.Snapshot().Warnings[0], `is not verified by the CAs of its own source, the first of which is "CN=other"`)
		m.setCAs(cert)
		require.NoError(t, p.Reload(t.Context()))
		assert.Empty(t, p.Snapshot().Warnings)
	})

	t.Run("but not a renewal without a cross-certificate that its CA has outgrown", func(t *testing.T) {
		root := testcerts.NewCA("root")
		m := newMemory("m", crossSigned(root)).setCAs(root)
		p := loaded(t, m)
		m.set(root.Leaf(host))
		require.NoError(t, p.Reload(t.Context()))
		assert.Empty(t, p.Snapshot().Warnings)
	})

	bubble(t, "a dropped name lapses after a day, and a wildcard drops none", func(t *testing.T) {
		issue := func(hosts ...string) *testcerts.Cert {
			return testcerts.SelfSigned(testcerts.Spec{Hosts: hosts, NotAfter: time.Now().AddDate(1, 0, 0)})
		}
		m := newMemory("m", issue(host, "10.0.0.1"))
		p := unstarted(t, m)
		settled(t, p)
		m.set(issue("*.example.test"))
		advance(23 * time.Hour)
		require.Len(t, p.Snapshot().Warnings, 1)
		assert.Contains(t, p.Snapshot().Warnings[0], `no longer has the names "10.0.0.1" (`)
		advance(time.Hour)
		assert.Empty(t, p.Snapshot().Warnings)
	})
}
