package provider_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
)

func TestChain(t *testing.T) {
	bubble(t, "falls back while a source is missing, and returns", func(t *testing.T) {
		m, fallback, absent := newMemory("m"), newLeaf(), errors.New("absent")
		m.fail(absent)
		p := chain(t, unstarted(t, m), static(t, fallback))
		requireAnswer(t, p, fallback)
		settled(t, p)
		requireAnswer(t, p, fallback)
		require.NoError(t, p.Ready(nil))
		require.ErrorIs(t, p.Snapshot().LoadErr, absent)
		require.ErrorContains(t, p.Snapshot().LoadErr, "provider 1 of the chain")

		preferred := newLeaf()
		m.set(preferred)
		m.fail(nil)
		synctest.Wait()
		requireAnswer(t, p, preferred)
		require.NoError(t, p.Snapshot().LoadErr)
		assert.Equal(t, []string{"m/0.crt", "static certificate 1"}, sources(p.Snapshot()))
	})

	bubble(t, "falls back at expiry with no reload, and returns on renewal", func(t *testing.T) {
		brief := testcerts.SelfSigned(testcerts.Spec{Hosts: []string{host}, NotAfter: time.Now().Add(time.Hour)})
		m, fallback := newMemory("m", brief), newLeaf()
		p := chain(t, unstarted(t, m), static(t, fallback))
		settled(t, p)
		before := p.Snapshot()
		advance(time.Hour)
		requireAnswer(t, p, brief)
		advance(time.Second)
		requireAnswer(t, p, fallback)
		assert.Equal(t, before.Counts, p.Snapshot().Counts)

		renewed := newLeaf()
		m.set(renewed)
		synctest.Wait()
		requireAnswer(t, p, renewed)
	})

	bubble(t, "is not ready if no child can serve, and says why for each", func(t *testing.T) {
		a, b, errA, errB := newMemory("a"), newMemory("b"), errors.New("a is absent"), errors.New("b is absent")
		a.fail(errA)
		b.fail(errB)
		p := chain(t, unstarted(t, a), unstarted(t, b))
		settled(t, p)
		for _, want := range []error{provider.ErrNoCertificate, errA, errB} {
			require.ErrorIs(t, p.Ready(nil), want)
		}
		loadErrors := a.loadCount() + b.loadCount()
		assert.Equal(t, provider.Counts{LoadErrors: uint64(loadErrors)}, p.Snapshot().Counts)
	})

	bubble(t, "keeps its order when nested", func(t *testing.T) {
		members := []*memory{newMemory("a"), newMemory("b"), newMemory("c"), newMemory("d")}
		p := chain(t, chain(t, unstarted(t, members[0]), chain(t, unstarted(t, members[1]), unstarted(t, members[2]))), unstarted(t, members[3]))
		settled(t, p)
		for i := len(members) - 1; i >= 0; i-- {
			// Wildcards lose within one source, so only the order can make these win.
			cert := testcerts.SelfSigned(testcerts.Spec{Hosts: []string{[]string{"*.example.test", host}[i%2]}})
			members[i].set(cert)
			synctest.Wait()
			requireAnswer(t, p, cert)
		}
	})

	bubble(t, "is not delayed by a hung child", func(t *testing.T) {
		release := make(chan struct{})
		defer close(release)
		hung, live := newMemory("hung", newLeaf()), newMemory("live")
		hung.afterLoad = func() { <-release }
		p := chain(t, unstarted(t, hung), unstarted(t, live))
		stop := settled(t, p)
		for range 2 {
			cert := newLeaf()
			live.set(cert)
			synctest.Wait()
			requireAnswer(t, p, cert)
		}
		require.NoError(t, p.Ready(nil))
		stop()
	})

	bubble(t, "reports a child that was started elsewhere, and still follows it", func(t *testing.T) {
		m := newMemory("m", newLeaf())
		child := unstarted(t, m)
		settled(t, child)
		p := chain(t, child)
		settled(t, p)
		require.ErrorContains(t, p.Snapshot().WatchErr, "already started")
		renewed := newLeaf()
		m.set(renewed)
		synctest.Wait()
		requireAnswer(t, p, renewed)
	})

	t.Run("prefers any certificate to one whose source is not ready", func(t *testing.T) {
		m, fallback := newMemory("m", newLeaf()), newLeaf()
		m.edit(func(c *provider.Content) { c.NotReady = errors.New("not injected yet") })
		p := chain(t, chain(t, loaded(t, m)), static(t, fallback))
		requireAnswer(t, p, fallback)
		require.NoError(t, p.Ready(nil))
	})
}

func TestChainCAs(t *testing.T) {
	bubble(t, "come from the first child that has any", func(t *testing.T) {
		a, b := testcerts.NewCA("a"), testcerts.NewCA("b")
		first := newMemory("first").setCAs()
		p := chain(t, unstarted(t, first), unstarted(t, newMemory("second").setCAs(b)))
		settled(t, p)
		assert.Equal(t, []*x509.Certificate{b.X509}, p.Snapshot().CAs)
		require.NoError(t, p.Ready(nil))

		first.setCAs(a)
		synctest.Wait()
		assert.Equal(t, []*x509.Certificate{a.X509}, p.Snapshot().CAs)
	})

	t.Run("do not make up for a missing certificate", func(t *testing.T) {
		p := chain(t, unstarted(t, newMemory("pair")), loaded(t, newMemory("cas").setCAs(testcerts.NewCA("root"))))
		require.ErrorIs(t, p.Ready(nil), provider.ErrNoCertificate)
	})
}

// foreign implements the interface from outside the package. Its embedded
// provider is nil, so a call to any other method would panic.
type foreign struct {
	provider.CertificateProvider
	snapshot func() *provider.Snapshot
}

func (f foreign) Snapshot() *provider.Snapshot { return f.snapshot() }

func (foreign) Start(ctx context.Context) error {
	<-ctx.Done()
	return nil
}

func TestForeignProvider(t *testing.T) {
	bubble(t, "is followed, checked, and leaves the chain idle while unchanged", func(t *testing.T) {
		var current atomic.Pointer[tls.Certificate]
		fallback := newLeaf()
		p := chain(t, foreign{snapshot: func() *provider.Snapshot {
			return &provider.Snapshot{Certificates: []provider.Certificate{{TLS: current.Load(), Source: "hsm"}}}
		}}, static(t, fallback))
		settled(t, p)
		requireAnswer(t, p, fallback)

		var cert *testcerts.Cert
		for range 2 {
			cert = newLeaf()
			current.Store(&tls.Certificate{Certificate: cert.TLS().Certificate, PrivateKey: cert.Key})
			advance(time.Second)
			requireAnswer(t, p, cert)
		}
		before := p.Snapshot()
		advance(time.Minute)
		assert.Same(t, before, p.Snapshot())

		current.Store(&tls.Certificate{Certificate: newLeaf().TLS().Certificate, PrivateKey: cert.Key})
		advance(time.Second)
		require.ErrorContains(t, p.Snapshot().LoadErr, "hsm: the private key does not match")
		requireAnswer(t, p, cert)
	})

	t.Run("may edit a copy of another's snapshot", func(t *testing.T) {
		ca := testcerts.NewCA("preferred")
		added := ca.Leaf(host)
		pair, inner := added.TLS(), selected(t, static(t, newLeaf()), provider.SelectOptions{Strict: true})
		pair.Leaf = nil
		p := selected(t, foreign{snapshot: func() *provider.Snapshot {
			s := *inner.Snapshot()
			s.Certificates = []provider.Certificate{s.Certificates[0], {TLS: &pair}}
			return &s
		}}, prefer("preferred"))
		requireAnswer(t, p, added)
	})

	t.Run("may have no snapshot", func(t *testing.T) {
		p := chain(t, foreign{snapshot: func() *provider.Snapshot { return nil }})
		require.ErrorIs(t, p.Ready(nil), provider.ErrNoCertificate)
	})
}

func TestStaticServesWithoutStartAndCopies(t *testing.T) {
	cert := newLeaf()
	pair := tls.Certificate{Certificate: [][]byte{append([]byte(nil), cert.X509.Raw...)}, PrivateKey: cert.Key}
	p, err := provider.Static(pair)
	require.NoError(t, err)
	clear(pair.Certificate[0])
	requireServed(t, p, host, tls.VersionTLS13, cert)
	require.NoError(t, p.Ready(nil))
}

func TestConstructorsRefuseImpossibleSettings(t *testing.T) {
	good := newLeaf().TLS()
	p := static(t, newLeaf())
	refusal := func(_ provider.CertificateProvider, err error) error { return err }
	for want, err := range map[string]error{
		"Static needs at least one":      refusal(provider.Static()),
		"2: the chain is empty":          refusal(provider.Static(good, tls.Certificate{})),
		"not a DER certificate":          refusal(provider.Static(tls.Certificate{Certificate: [][]byte{good.Certificate[0], {1}}})),
		"not a crypto.Signer":            refusal(provider.Static(tls.Certificate{Certificate: good.Certificate})),
		"does not match":                 refusal(provider.Static(tls.Certificate{Certificate: good.Certificate, PrivateKey: newLeaf().Key})),
		"Chain needs at least one":       refusal(provider.Chain()),
		"provider 2 of the Chain is nil": refusal(provider.Chain(p, nil)),
		"given a nil provider":           refusal(provider.Select(nil, provider.SelectOptions{})),
		"PreferIssuers[1] has neither":   refusal(provider.Select(p, prefer("a", ""))),
		"not both":                       refusal(provider.Select(p, provider.SelectOptions{TrustedBy: p, PreferIssuers: prefer("a").PreferIssuers})),
	} {
		assert.ErrorContains(t, err, want)
	}
}
