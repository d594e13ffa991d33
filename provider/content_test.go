package provider_test

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io/fs"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/testing/conformance"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
)

func sources(s *provider.Snapshot) []string {
	var names []string
	for _, cert := range s.Certificates {
		names = append(names, cert.Source)
	}
	return names
}

func TestNothingToServe(t *testing.T) {
	m := newMemory("m")
	p := unstarted(t, m)
	requireRefusal := func(cause string) {
		t.Helper()
		_, serverErr := p.GetCertificate(nil)
		_, clientErr := p.GetClientCertificate(nil)
		for _, err := range []error{serverErr, clientErr, p.Ready(nil)} {
			require.ErrorIs(t, err, provider.ErrNoCertificate)
			require.ErrorContains(t, err, cause)
		}
	}
	requireRefusal("has not been read yet")
	require.Error(t, p.Reload(t.Context()))
	requireRefusal("no certificate and no CA")
	m.fail(fs.ErrPermission)
	require.Error(t, p.Reload(t.Context()))
	requireRefusal("permission denied")
	require.ErrorIs(t, p.Ready(nil), fs.ErrPermission)
}

func TestListing(t *testing.T) {
	t.Run("a pair that is no longer listed leaves, but empty content is a failed read", func(t *testing.T) {
		kept := newLeaf()
		m := newMemory("m", kept, newLeaf())
		p := loaded(t, m)
		m.set(kept)
		require.NoError(t, p.Reload(t.Context()))
		assert.Equal(t, []string{"m/0.crt"}, sources(p.Snapshot()))
		m.set()
		require.Error(t, p.Reload(t.Context()))
		requireAnswer(t, p, kept)
	})

	t.Run("every pair gets a name of its own", func(t *testing.T) {
		m := newMemory("m", newLeaf(), newLeaf(), newLeaf(), newLeaf())
		m.edit(func(c *provider.Content) {
			for i, name := range []string{"a", "a", "a (2)", ""} {
				c.Pairs[i].Cert.Name = name
			}
		})
		assert.Equal(t, []string{"a", "a (2)", "a (2) (2)", "certificate 4"}, sources(loaded(t, m).Snapshot()))
	})

	t.Run("bundles are united, and a broken one keeps its last good CAs", func(t *testing.T) {
		a, b := testcerts.NewCA("a"), testcerts.NewCA("b")
		m := newMemory("m")
		m.edit(func(c *provider.Content) {
			c.CAs = []provider.Blob{{Data: testcerts.Bundle(a)}, {Data: testcerts.Bundle(a, b)}}
		})
		p := loaded(t, m)
		m.edit(func(c *provider.Content) { c.CAs[1].Data = []byte("garbage") })
		require.ErrorContains(t, p.Reload(t.Context()), "CA bundle 2")
		assert.Equal(t, []*x509.Certificate{a.X509, b.X509}, p.Snapshot().CAs)
	})
}

func TestReady(t *testing.T) {
	bubble(t, "follows the dates with no reload", func(t *testing.T) {
		ca := testcerts.NewCA("root")
		p := loaded(t, newMemory("m", notYetValid(ca, host), expired(ca, host)))
		require.ErrorContains(t, p.Ready(nil), "is not valid until")
		advance(time.Hour)
		require.NoError(t, p.Ready(nil))
		advance(24 * time.Hour)
		require.ErrorIs(t, p.Ready(nil), provider.ErrNoCertificate)
		require.ErrorContains(t, p.Ready(nil), "expired at")
	})

	t.Run("a source of CAs alone is ready once it has some", func(t *testing.T) {
		m := newMemory("m").setCAs()
		p := unstarted(t, m)
		require.Error(t, p.Reload(t.Context()))
		require.Error(t, p.Ready(nil))

		m.setCAs(testcerts.NewCA("root"))
		require.NoError(t, p.Reload(t.Context()))
		require.NoError(t, p.Ready(nil))
		_, err := p.GetCertificate(nil)
		require.ErrorIs(t, err, provider.ErrNoCertificate)
		none, err := p.GetClientCertificate(nil)
		require.NoError(t, err)
		assert.Equal(t, &tls.Certificate{}, none)
	})

	t.Run("CAs do not make up for a pair that does not load", func(t *testing.T) {
		m := newMemory("m").setCAs(testcerts.NewCA("root"))
		require.NoError(t, m.write(0, conformance.Pair{}))
		p := unstarted(t, m)
		require.Error(t, p.Reload(t.Context()))
		require.Len(t, p.Snapshot().CAs, 1)
		require.ErrorIs(t, p.Ready(nil), provider.ErrNoCertificate)
	})
}

func TestWarnings(t *testing.T) {
	ca := testcerts.NewCA("root")
	oldCA := testcerts.NewCAFrom(testcerts.Spec{CommonName: "old", NotAfter: time.Now().Add(-time.Minute)})
	for name, c := range map[string]struct {
		source *memory
		want   string
	}{
		"expired":         {newMemory("m", expired(ca, host)), `m/0.crt: certificate "CN=` + host + `" expired at`},
		"not yet valid":   {newMemory("m", notYetValid(ca, host)), `m/0.crt: certificate "CN=` + host + `" is not valid until`},
		"all CAs expired": {newMemory("m").setCAs(oldCA), `m/ca.crt: certificate "CN=old" expired at`},
	} {
		t.Run(name, func(t *testing.T) {
			p, reports := reloader(t, c.source, provider.Options{})
			require.NoError(t, p.Reload(t.Context()))
			require.NoError(t, p.Reload(t.Context()))
			require.Len(t, p.Snapshot().Warnings, 1)
			assert.Contains(t, p.Snapshot().Warnings[0], c.want)
			assert.Len(t, reports.Lines("need attention"), 1)
		})
	}
	assert.Empty(t, loaded(t, newMemory("m").setCAs(oldCA, ca)).Snapshot().Warnings, "one expired root among others is usual")
}

func TestWriteGrace(t *testing.T) {
	const grace = time.Second
	start := func(t *testing.T, m *memory) (*provider.Reloader, *conformance.Reports) {
		t.Helper()
		p, reports := reloader(t, m, provider.Options{WriteGrace: grace})
		settled(t, p)
		return p, reports
	}
	withIntermediate := func() *testcerts.Cert { return testcerts.NewCA("root").Intermediate("intermediate").Leaf(host) }

	bubble(t, "hides the steps of a write", func(t *testing.T) {
		old, renewed := withIntermediate(), withIntermediate()
		m := newMemory("m", old)
		p, reports := start(t, m)
		leafOnly := &testcerts.Cert{Key: renewed.Key, Chain: renewed.Chain[:1]}
		for _, step := range []conformance.Pair{{}, {Cert: leafOnly.CertPEM(), Key: renewed.KeyPEM()}} {
			require.NoError(t, m.write(0, step))
			advance(grace / 3)
			requireAnswer(t, p, old)
		}
		m.set(renewed)
		synctest.Wait()
		requireAnswer(t, p, renewed)
		advance(time.Hour)
		assert.Equal(t, provider.Counts{Reloads: 2}, p.Snapshot().Counts)
		assert.Empty(t, reports.Errors())
	})

	for name, change := range map[string]func(*memory){
		"a shorter chain":  func(m *memory) { m.set(newLeaf()) },
		"a shorter bundle": func(m *memory) { m.setCAs(testcerts.NewCA("c")) },
		"a broken pair":    func(m *memory) { _ = m.delete(0) },
		"a failed read":    func(m *memory) { m.fail(errors.New("gone")) },
	} {
		bubble(t, "believes "+name+" when it is over", func(t *testing.T) {
			m := newMemory("m", withIntermediate()).setCAs(testcerts.NewCA("a"), testcerts.NewCA("b"))
			p, _ := start(t, m)
			before := p.Snapshot()
			change(m)
			advance(grace - time.Nanosecond)
			assert.Same(t, before, p.Snapshot())
			advance(time.Nanosecond)
			assert.NotEqual(t, before.Counts, p.Snapshot().Counts)
		})
	}

	bubble(t, "does not delay a repair while another pair stays broken", func(t *testing.T) {
		m := newMemory("m", newLeaf(), newLeaf())
		p, _ := start(t, m)
		require.NoError(t, errors.Join(m.delete(0), m.delete(1)))
		advance(grace)
		repaired := newLeaf()
		require.NoError(t, m.write(0, conformance.Pair{Cert: repaired.CertPEM(), Key: repaired.KeyPEM()}))
		synctest.Wait()
		requireAnswer(t, p, repaired)
	})

	bubble(t, "starts afresh for a cut chain that follows its key", func(t *testing.T) {
		old, renewed := withIntermediate(), withIntermediate()
		m := newMemory("m", old)
		require.NoError(t, m.write(1, conformance.Pair{})) // stays broken throughout
		p, _ := start(t, m)
		advance(grace)
		leafOnly := &testcerts.Cert{Chain: renewed.Chain[:1]}
		for _, cert := range []*testcerts.Cert{old, leafOnly} {
			require.NoError(t, m.write(0, conformance.Pair{Cert: cert.CertPEM(), Key: renewed.KeyPEM()}))
			advance(grace * 3 / 4)
			requireAnswer(t, p, old)
		}
	})

	bubble(t, "does not apply to Reload", func(t *testing.T) {
		m := newMemory("m", newLeaf())
		p, _ := start(t, m)
		require.NoError(t, m.delete(0))
		require.ErrorIs(t, p.Reload(t.Context()), fs.ErrNotExist)
	})
}

func TestNewsFromAManagingSource(t *testing.T) {
	trouble := errors.New("target is missing")

	t.Run("Problem is reported while the content is served", func(t *testing.T) {
		cert := newLeaf()
		m := newMemory("m", cert)
		m.edit(func(c *provider.Content) { c.Problem = trouble })
		p := unstarted(t, m)
		require.ErrorIs(t, p.Reload(t.Context()), trouble)
		require.ErrorIs(t, p.Snapshot().LoadErr, trouble)
		require.NoError(t, p.Ready(nil))

		m.set()
		require.Equal(t, trouble, p.Reload(t.Context()))
		requireAnswer(t, p, cert)
	})

	for name, m := range map[string]*memory{
		"pairs": newMemory("m", newLeaf()),
		"CAs":   newMemory("m").setCAs(testcerts.NewCA("root")),
	} {
		t.Run("NotReady fails readiness alone for "+name, func(t *testing.T) {
			p := loaded(t, m)
			for _, reason := range []error{trouble, errors.New("another reason"), nil} {
				m.edit(func(c *provider.Content) { c.NotReady = reason })
				require.NoError(t, p.Reload(t.Context()))
				for _, p := range (providers{p, chain(t, p), selected(t, p, provider.SelectOptions{})}) {
					require.ErrorIs(t, p.Ready(nil), reason)
					_, err := p.GetClientCertificate(nil)
					require.NoError(t, err)
				}
			}
			assert.Equal(t, provider.Counts{Reloads: 1}, p.Snapshot().Counts)
		})
	}

	t.Run("Warnings come and go", func(t *testing.T) {
		m := newMemory("m", newLeaf())
		p := loaded(t, m)
		for _, warnings := range [][]string{{"the CA expires soon"}, nil} {
			m.edit(func(c *provider.Content) { c.Warnings = warnings })
			require.NoError(t, p.Reload(t.Context()))
			assert.Equal(t, warnings, p.Snapshot().Warnings)
		}
	})

	t.Run("Rotation is published as a copy, even with nothing to serve", func(t *testing.T) {
		rotation := &provider.Rotation{Secret: "ns/tls", Targets: []provider.TargetStatus{{Name: "hooks", State: provider.TargetPending}}}
		m := newMemory("m")
		m.edit(func(c *provider.Content) { c.Rotation = rotation })
		p := unstarted(t, m)
		require.Error(t, p.Reload(t.Context()))
		assert.Equal(t, []provider.Rotation{*rotation}, p.Snapshot().Rotations)

		m.set(newLeaf())
		require.NoError(t, p.Reload(t.Context()))
		before := p.Snapshot()
		rotation.Targets[0].State = provider.TargetInjected
		require.NoError(t, p.Reload(t.Context()))
		assert.Equal(t, provider.TargetPending, before.Rotations[0].Targets[0].State)
		assert.Equal(t, []provider.Rotation{*rotation}, chain(t, p).Snapshot().Rotations)
	})
}
