package retention_test

import (
	"crypto/x509"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/livecert/livecert/cabundle/internal/choice"
	"github.com/livecert/livecert/cabundle/internal/retention"
	"github.com/livecert/livecert/internal/engine"
	"github.com/livecert/livecert/internal/pki/pemread"
	"github.com/livecert/livecert/internal/pki/trust"
)

var errMissing = errors.New("it does not exist")

// A guard runs Guard's real choice for a pod, whenever the engine would.
type guard struct {
	choice choice.Guard
	served *leaf
	ready  bool

	// These are what the last step took and gave.
	source  *version
	view    [objects]*revision
	dropped []*x509.Certificate
	again   time.Time
	outcome choice.Outcome
}

func newGuard() *guard { return &guard{choice: choice.Guard{Settle: settle, Verifier: verifier{}}} }

func (g *guard) step(p *pod, targets []int, dropped []*x509.Certificate, now time.Time) retention.Source {
	sameBundles := func(a, b *revision) bool {
		return a == b || a != nil && b != nil && slices.Equal(a.bundles, b.bundles)
	}
	if p.source != g.source || !slices.EqualFunc(p.view[:], g.view[:], sameBundles) || !slices.Equal(dropped, g.dropped) || !g.again.IsZero() && !now.Before(g.again) {
		g.source, g.view, g.dropped = p.source, p.view, dropped
		var result engine.Result
		result, g.outcome, g.again = g.choice.Step(choice.View{Source: resultOf(p.source), Targets: targetsOf(p, targets), Dropped: dropped}, now)
		g.served, g.ready = certs().byCert[result.Certs[0].Chain[0]], result.NotReady == nil
	}
	o := g.outcome
	return retention.Source{CAs: o.CAs, Chains: o.Chains, Served: o.Served, ServedCAs: o.ServedCAs, Accepted: o.ServedAccepted}
}

func targetsOf(p *pod, inUse []int) (targets []choice.Target) {
	for _, object := range inUse {
		t := choice.Target{Name: objectNames[object]}
		if p.view[object] == nil {
			t.Err = errMissing
		}
		for slot := 0; t.Err == nil && slot < len(owners[object]); slot++ {
			entry := choice.Entry{Name: entryName(slot), Bundle: p.view[object].bundles[slot].pem()}
			if owners[object][slot] == p.server {
				entry.Host = hosts[p.server]
			}
			if isFor(p.server, object, slot) {
				t.Entries = append(t.Entries, entry)
			}
		}
		if isTarget(p.server, object) {
			targets = append(targets, t)
		}
	}
	return targets
}

// A memo is shared by all runs, since their certificates are the same and stay in date.
type memo[K comparable, V any] struct{ known sync.Map }

func (m *memo[K, V]) get(key K, compute func() V) V {
	value, ok := m.known.Load(key)
	if !ok {
		value, _ = m.known.LoadOrStore(key, compute())
	}
	return value.(V)
}

type question struct {
	leaf   *x509.Certificate
	host   string
	bundle **x509.Certificate
}

type answer struct {
	paths trust.Paths
	err   error
}

var (
	results  memo[string, *engine.Result]
	contents memo[string, *content]
	parsed   memo[string, trust.Bundle]
	answers  memo[question, answer]
)

// resultOf returns what a provider publishes for v.
func resultOf(v *version) *engine.Result {
	return results.get(string(v.leaf.cert.X509.Signature)+namesOf(v.cas), func() *engine.Result {
		cert := v.leaf.served
		cert.Path = cert.Path.To(v.cas)
		return &engine.Result{Certs: []engine.Cert{cert}, Trust: engine.NewTrust(v.cas)}
	})
}

// A bundle equals another that has the same CAs. The zero value is empty.
type bundle struct{ *content }

type content struct {
	cas  []*x509.Certificate
	data []byte
}

func bundleOf(cas []*x509.Certificate) bundle {
	return bundle{contents.get(namesOf(cas), func() *content {
		c := &content{slices.SortedFunc(slices.Values(cas), byName), nil}
		c.data = pemread.EncodeCertificates(c.cas...)
		parsed.get(string(c.data), func() trust.Bundle { return trust.NewBundle(c.cas) })
		return c
	})}
}

func (b bundle) CAs() []*x509.Certificate {
	if b.content == nil {
		return nil
	}
	return b.cas
}

func (b bundle) pem() []byte {
	if b.content == nil {
		return nil
	}
	return b.data
}

// A verifier checks each signature once.
type verifier struct{}

func (verifier) Begin()           {}
func (verifier) Again() time.Time { return time.Time{} }

func (verifier) Bundle(data []byte) trust.Bundle {
	return parsed.get(string(data), func() trust.Bundle { return trust.ParseBundle(data) })
}

func (verifier) Verify(chain []*x509.Certificate, e trust.Entry, now time.Time) (trust.Paths, error) {
	q := question{leaf: chain[0], host: e.Host}
	if cas := e.Bundle.CAs(); len(cas) > 0 {
		q.bundle = &cas[0]
	} else {
		e.Host = "" // This machine's roots are not part of the world.
	}
	a := answers.get(q, func() answer {
		paths, err := trust.Verify(chain, e, now)
		return answer{paths, err}
	})
	return a.paths, a.err
}
