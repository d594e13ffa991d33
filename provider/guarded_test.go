package provider_test

import (
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	testcerts "github.com/livecert/livecert/internal/testing/certs"
	"github.com/livecert/livecert/internal/trust"
	"github.com/livecert/livecert/provider"
)

const settle = 10 * time.Second

// fakeClients stands in for the targets of cabundle.Guard, so that the rules
// of time can be tested on a fake clock. test/guard has the real ones.
type fakeClients struct {
	provider.CertificateProvider
	changed func()
	mu      sync.Mutex
	targets []trust.Target
}

func (c *fakeClients) Follow(changed func()) time.Duration {
	c.changed = changed
	return settle
}

func (c *fakeClients) Chose(trust.Outcome) {}

func (c *fakeClients) Targets([][]*x509.Certificate) []trust.Target {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.targets)
}

func (c *fakeClients) set(targets ...trust.Target) {
	c.mu.Lock()
	c.targets = targets
	for i := range targets {
		targets[i].Name = fmt.Sprint("target ", i)
	}
	c.mu.Unlock()
	c.changed()
	synctest.Wait()
}

func holding(cas ...*testcerts.Cert) trust.Target {
	return trust.Target{Entries: []trust.NamedEntry{{Entry: trust.Entry{Host: host, Bundle: trust.ParseBundle(testcerts.Bundle(cas...))}}}}
}

func optional(t trust.Target) trust.Target {
	t.Optional = true
	return t
}

// guarded returns a moment after the start.
func guarded(t *testing.T, certs *memory, targets ...trust.Target) (provider.CertificateProvider, *fakeClients) {
	t.Helper()
	clients := &fakeClients{CertificateProvider: unstarted(t, newMemory("unused").setCAs(testcerts.NewCA("unused")))}
	p := selected(t, unstarted(t, certs), provider.SelectOptions{TrustedBy: clients})
	settled(t, p)
	clients.set(targets...)
	advance(trust.Moment)
	return p, clients
}

type generation struct{ ca, leaf *testcerts.Cert }

func generations() (a, b, c generation) {
	next := func() generation {
		ca := testcerts.NewCA("same name")
		return generation{ca, ca.Leaf(host)}
	}
	return next(), next(), next()
}

func TestGuardedChoice(t *testing.T) {
	bubble(t, "waits until the last target has held the CA for Settle", func(t *testing.T) {
		a, b, _ := generations()
		certs := newMemory("certs", a.leaf)
		p, clients := guarded(t, certs, holding(a.ca), holding(a.ca), optional(holding(a.ca)))
		certs.set(b.leaf)
		clients.set(holding(a.ca, b.ca), holding(a.ca), optional(holding(a.ca)))
		advance(time.Minute)
		clients.set(holding(a.ca, b.ca), holding(b.ca, a.ca), optional(holding(a.ca)))
		advance(settle - 1)
		requireAnswer(t, p, a.leaf)
		advance(1)
		requireAnswer(t, p, b.leaf)
		assert.Len(t, p.Snapshot().Certificates, 1)
		assert.Equal(t, provider.Verdict{Target: "target 2", Optional: true}, p.Snapshot().Verdicts[2])
	})

	bubble(t, "starts Settle again for a CA that went and came back", func(t *testing.T) {
		a, b, _ := generations()
		certs := newMemory("certs", a.leaf)
		p, clients := guarded(t, certs, holding(a.ca))
		certs.set(b.leaf)
		for _, target := range []trust.Target{holding(a.ca, b.ca), holding(a.ca), holding(a.ca, b.ca)} {
			clients.set(target)
			advance(settle - 1)
			requireAnswer(t, p, a.leaf)
		}
	})

	bubble(t, "waits even if its first CA has only just come", func(t *testing.T) {
		a, b, other := generations()
		certs := newMemory("certs", a.leaf)
		p, clients := guarded(t, certs, holding(other.ca))
		clients.set(holding(other.ca, a.ca))
		advance(trust.Moment)
		certs.set(b.leaf)
		clients.set(holding(other.ca, a.ca, b.ca))
		requireAnswer(t, p, a.leaf)
	})

	bubble(t, "follows a replaced bundle at once, both ways", func(t *testing.T) {
		a, b, _ := generations()
		certs := newMemory("certs", a.leaf)
		p, clients := guarded(t, certs, holding(a.ca))
		certs.set(b.leaf)
		clients.set(holding(b.ca))
		requireAnswer(t, p, b.leaf)
		advance(time.Hour)
		clients.set(holding(a.ca))
		requireAnswer(t, p, a.leaf)
	})

	bubble(t, "goes by the most targets, then by age", func(t *testing.T) {
		a, b, c := generations()
		certs := newMemory("certs", a.leaf)
		p, clients := guarded(t, certs, holding(a.ca))
		for _, leaf := range []*testcerts.Cert{b.leaf, c.leaf} {
			certs.set(leaf)
			synctest.Wait()
		}
		clients.set(holding(a.ca), holding(a.ca), holding(b.ca))
		requireAnswer(t, p, a.leaf)
		clients.set(holding(a.ca), holding(), holding(b.ca))
		requireAnswer(t, p, b.leaf)
		clients.set(holding())
		requireAnswer(t, p, c.leaf)
	})

	bubble(t, "still waits while another target is missing", func(t *testing.T) {
		a, b, _ := generations()
		certs := newMemory("certs", a.leaf)
		p, clients := guarded(t, certs, holding(a.ca))
		certs.set(b.leaf)
		clients.set(holding(a.ca, b.ca), trust.Target{Err: errors.New("deleted")})
		requireAnswer(t, p, a.leaf)
	})

	bubble(t, "judges each certificate by the entries for its own host", func(t *testing.T) {
		a, b, _ := generations()
		second := holding(b.ca)
		second.Entries[0].Host = "second.test"
		certs := newMemory("certs", b.leaf, a.leaf, b.ca.Leaf("second.test"))
		p, _ := guarded(t, certs, holding(a.ca), second)
		requireAnswer(t, p, a.leaf)
		require.NoError(t, p.Ready(nil))
		assert.Empty(t, p.Snapshot().Warnings)
	})

	bubble(t, "notices with no event that a CA has expired", func(t *testing.T) {
		ca := testcerts.NewCAFrom(testcerts.Spec{CommonName: "brief", NotAfter: time.Now().Add(time.Hour)})
		p, _ := guarded(t, newMemory("certs", ca.Leaf(host)), holding(ca))
		advance(time.Until(ca.X509.NotAfter))
		assert.True(t, p.Snapshot().Verdicts[0].Accepts)
		advance(1)
		assert.False(t, p.Snapshot().Verdicts[0].Accepts)
		assert.Contains(t, fmt.Sprint(p.Snapshot().Warnings), `target 0 would refuse what is being served: the bundle's CA "CN=brief" expired`)
		require.NoError(t, p.Ready(nil))
	})
}

func TestGuardedReadinessNeedsMoreThanAGlimpse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b, _ := generations()
		p, clients := guarded(t, newMemory("certs", a.leaf), holding(b.ca))
		require.ErrorContains(t, p.Ready(nil), "unknown authority")
		for _, target := range []trust.Target{holding(a.ca), holding(b.ca), holding(a.ca)} {
			clients.set(target, optional(holding()))
			advance(trust.Moment - 1)
			require.Error(t, p.Ready(nil))
		}
		advance(1)
		require.NoError(t, p.Ready(nil))
		clients.set(holding(b.ca))
		require.NoError(t, p.Ready(nil))
	})
}
