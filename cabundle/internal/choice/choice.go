// Package choice is Guard's step. From a source's certificates, the targets'
// bundles and the time, it decides what is served, whether the server is ready,
// and what to report. It does no I/O and reads no clock.
package choice

import (
	"crypto/tls"
	"crypto/x509"
	"slices"
	"time"

	"github.com/livecert/livecert/internal/engine"
	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/provider"
)

// A Guard is what one replica remembers from step to step.
type Guard struct {
	// Settle is how long it takes every API server to know of a CA, and to agree
	// that a certificate has become valid.
	Settle   time.Duration
	Verifier Verifier

	predecessors engine.Predecessors
	arrivals     arrivals
	inService    map[*tls.Certificate]bool
	// acceptedAt is since when nothing has stood in the way of its first readiness.
	acceptedAt time.Time
	ready      bool
}

// A Verifier is a [trust.Cache].
type Verifier interface {
	Begin()
	Again() time.Time
	Bundle(data []byte) trust.Bundle
	Verify(chain []*x509.Certificate, e trust.Entry, now time.Time) (trust.Paths, error)
}

// A View is what a replica has read.
type View struct {
	Source  *engine.Result
	Targets []Target
	// Dropped are the CAs that Inject has marked for removal.
	Dropped []*x509.Certificate
	// Problem is what keeps Inject from writing, if anything.
	Problem error
}

// A Target is one object whose bundles a server must satisfy.
type Target struct {
	Name     string
	Optional bool
	// Deferred says why it cannot be put right until the server is ready, if that is
	// so. Then readiness does not wait for it.
	Deferred string
	// Injected is set while Inject can be relied on to add what the bundles lack.
	Injected bool
	Entries  []Entry
	// Others are the entries for hosts that the source has never covered, and
	// Disown is how a user says that they are another server's.
	Others []Entry
	Disown string
	// Err says what is wrong besides the entries, as when the object is missing.
	Err error
}

// An Entry is one bundle of a target. Its name is empty if there is only one.
type Entry struct {
	Name, Host string
	Bundle     []byte
}

// An Outcome is what Inject needs to know of a step.
type Outcome struct {
	// CAs and Chains are what the source holds now.
	CAs    []*x509.Certificate
	Chains [][]*x509.Certificate
	// Served are the chains in service. ServedCAs are the CAs that the source had
	// for those, even if it has dropped them since.
	Served    [][]*x509.Certificate
	ServedCAs []*x509.Certificate
	// ServedAccepted is set if every required target that exists accepts Served.
	// While none of them exists there is no telling, and it is not.
	ServedAccepted bool
}

// A round is one step.
type round struct {
	*Guard
	View
	engine.Review
	entries []entry
}

// An entry is an Entry, parsed.
type entry struct {
	target *Target
	name   string
	trust.Entry
}

// Known returns the chains that source holds, or held.
func (g *Guard) Known(source *engine.Result) [][]*x509.Certificate {
	return append(engine.Chains(source.Certs), g.predecessors.Chains()...)
}

// Step also returns when time alone could change its answer, or zero.
func (g *Guard) Step(v View, now time.Time) (next engine.Result, out Outcome, again time.Time) {
	g.Verifier.Begin()
	r := &round{Guard: g, View: v, Review: engine.Review{Now: now}}
	for i := range v.Targets {
		for _, e := range v.Targets[i].Entries {
			r.entries = append(r.entries, entry{&v.Targets[i], e.Name, trust.Entry{Host: e.Host, Bundle: g.Verifier.Bundle(e.Bundle)}})
		}
	}
	g.arrivals.observe(r.entries, now.Add(g.Settle))

	next = engine.Result{Trust: v.Source.Trust, CAOnly: v.Source.CAOnly, NotReady: v.Source.NotReady}
	out = Outcome{CAs: sourceCAs(v.Source), Chains: engine.Chains(v.Source.Certs)}
	var picks []pick
	inService := map[*tls.Certificate]bool{}
	g.predecessors.Choose(v.Source.Certs, now, func(versions []engine.Cert) (served int, forget bool) {
		p := r.choose(versions)
		picks, next.Certs, inService[p.cert.TLS] = append(picks, p), append(next.Certs, p.cert), true
		if p.issuer != nil {
			out.ServedCAs = trust.Union(out.ServedCAs, []*x509.Certificate{p.issuer})
		}
		if p.index > 0 {
			r.warnHeldBack(&versions[0], p.newest)
		}
		return p.index, false
	})
	g.inService, out.Served = inService, engine.Chains(next.Certs)
	for i := range picks {
		if p := &picks[i]; p.index == 0 && r.yields(p, picks) {
			r.warnHeldBack(&p.cert, p.score)
		}
	}

	j := r.judge(picks)
	next.Verdicts = j.verdicts
	isRequired := func(t Target) bool { return !t.Optional }
	hasJudge := slices.ContainsFunc(r.entries, func(e entry) bool { return isRequired(*e.target) }) || !slices.ContainsFunc(v.Targets, isRequired)
	out.ServedAccepted = len(picks) > 0 && !j.refused && hasJudge
	r.holdReadiness(&next, picks, j)
	next.Conditions = r.Conditions
	return next, out, trust.Sooner(r.Again, g.Verifier.Again())
}

// yields says whether, for some entry, a fallback such as a Chain's later child
// is served because the targets do not take p yet.
func (r *round) yields(p *pick, picks []pick) bool {
	return p.waitsFor != nil && slices.ContainsFunc(picks, func(fallback pick) bool {
		ours, theirs := p.cert.Priority, fallback.cert.Priority
		return ours.Order < theirs.Order && ours.Preference > theirs.Preference && slices.ContainsFunc(r.entries, func(e entry) bool {
			return trust.Covers(p.cert.Chain[0], e.Host) && trust.Covers(fallback.cert.Chain[0], e.Host)
		})
	})
}

// warnHeldBack is silent if Inject and time will let the certificate in.
func (r *round) warnHeldBack(newest *engine.Cert, s score) {
	if s.blocked || !slices.ContainsFunc(r.Targets, func(t Target) bool { return t.Injected }) {
		r.Warn(provider.ReasonAwaitingTrust, newest.Source, newest.About("is held back")+": "+s.waitsFor.Error())
	}
}

// sourceCAs has the issuers that the source does not list too, since their
// certificates are served: self-signed ones, and those of a Chain's later children.
func sourceCAs(source *engine.Result) []*x509.Certificate {
	var unlisted []*x509.Certificate
	for i := range source.Certs {
		if cert := &source.Certs[i]; cert.CAUnlisted || cert.Path.CA == nil {
			if issuer := issuerOf(cert); issuer != nil {
				unlisted = append(unlisted, issuer)
			}
		}
	}
	if unlisted == nil {
		return source.Trust.CAs
	}
	return trust.Union(source.Trust.CAs, unlisted)
}

// issuerOf returns what Inject would inject for cert, or nil.
func issuerOf(cert *engine.Cert) *x509.Certificate {
	leaf := cert.Chain[0]
	if cert.Path.CA == nil && string(leaf.RawIssuer) == string(leaf.RawSubject) && leaf.CheckSignature(leaf.SignatureAlgorithm, leaf.RawTBSCertificate, leaf.Signature) == nil {
		return leaf
	}
	return cert.Path.CA
}
