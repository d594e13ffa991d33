package retention_test

import (
	"context"
	"crypto/x509"
	"slices"
	"sync"
	"time"

	apivalidation "k8s.io/apimachinery/pkg/api/validation"

	"github.com/livecert/livecert/cabundle/internal/choice"
	"github.com/livecert/livecert/cabundle/internal/record"
	"github.com/livecert/livecert/internal/engine"
	"github.com/livecert/livecert/internal/engine/serving"
	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/pki/pemread"
	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/provider"
)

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

func (g *guard) step(p *pod, targets []int, dropped []*x509.Certificate, now time.Time) choice.Outcome {
	sameBundles := func(a, b *revision) bool {
		return a == b || a != nil && b != nil && slices.Equal(a.bundles, b.bundles)
	}
	if p.source != g.source || !slices.EqualFunc(p.view[:], g.view[:], sameBundles) || !slices.Equal(dropped, g.dropped) || !g.again.IsZero() && !now.Before(g.again) {
		g.source, g.view, g.dropped = p.source, p.view, dropped
		view := choice.View{Source: resultOf(p.source), Objects: objectsOf(p, targets), Inject: &choice.InjectStatus{PendingRemoval: dropped, Conditions: slowInject}}
		var result engine.Result
		result, g.outcome, g.again = g.choice.Step(view, now)
		g.served, g.ready = certs().byCert[result.Certs[0].Chain[0]], result.NotReady == nil
	}
	return g.outcome
}

// slowInject keeps the choice from asking what Inject will cure, which only affects its warnings.
var slowInject = []provider.Condition{engine.Failure(provider.ReasonTargetFailed, "simulation", context.DeadlineExceeded)}

func objectsOf(p *pod, inUse []int) (objects []*target.Object) {
	for _, object := range inUse {
		if isTarget(p.server, object) {
			objects = append(objects, p.view[object].readBy(p.server, object))
		}
	}
	return objects
}

// readBy returns the revision as a replica of server reads it.
func (r *revision) readBy(server, object int) *target.Object {
	if r == nil {
		return specs[object].Absent()
	}
	o := objectWith(specs[object], r.annotation, room)
	if object == webhooks {
		// Servers that share a CA must name their entries, or each takes the other's for its own lost host.
		o.Spec = o.Spec.WithEntries(entriesOfServer[server])
	}
	for slot, bundle := range r.bundles {
		b := target.Bundle{Data: bundle.pem(), Trusted: bundle.CAs(), Recovered: bundle.CAs()}
		if owner := owners[object][slot]; owner != everyone {
			b.Name, b.Host = entryName(slot), hosts[owner]
		}
		o.Bundles = append(o.Bundles, b)
	}
	return o
}

// objectWith returns an object in which the record may take that many bytes.
func objectWith(spec target.Spec, annotation string, room int) *target.Object {
	return &target.Object{
		Spec: spec, Exists: true, Annotations: map[string]string{record.Annotation: annotation},
		AnnotationBytes: apivalidation.TotalAnnotationSizeLimitB - room + len(annotation),
	}
}

// parsedSpec returns spec as an object has it, which is quicker to name.
func parsedSpec(spec target.Spec) target.Spec { return must(spec.Decode([]byte("{}"))).Spec }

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
	results  memo[string, *serving.Set]
	contents memo[string, *content]
	parsed   memo[string, trust.Bundle]
	answers  memo[question, answer]
)

// resultOf returns what a provider publishes for v.
func resultOf(v *version) *serving.Set {
	return results.get(string(v.leaf.cert.X509.Signature)+namesOf(v.cas), func() *serving.Set {
		cert := v.leaf.served
		cert.Path = cert.Path.To(v.cas)
		return &serving.Set{Certs: []serving.Cert{cert}, Trust: serving.NewTrust(v.cas)}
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
