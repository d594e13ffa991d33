// Package choice is Guard's decision. From a source's certificates, the targets'
// bundles and the time, it decides what is served, whether the server is ready,
// and what to report. It does no I/O and reads no clock.
package choice

import (
	"crypto/tls"
	"crypto/x509"
	"slices"
	"time"

	"github.com/livecert/livecert/internal/engine"
	"github.com/livecert/livecert/internal/engine/serving"
	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/provider"
)

// A Guard is what one replica remembers from step to step.
type Guard struct {
	// Settle is how long it takes every API server to know of a CA, and to agree
	// that a certificate has become valid.
	Settle   time.Duration
	Verifier Verifier

	predecessors serving.Predecessors
	inService    map[*tls.Certificate]bool
	arrivals     arrivals
	// coveredHosts are those that the source has ever had a certificate for. A
	// renewal that drops one is then a fault, and does not hand its entries to
	// another server.
	coveredHosts map[string]bool

	gate target.Gate
	// firstStep is the origin of the gate's clock.
	firstStep time.Time
}

// A Verifier is a [trust.Cache]. The simulation has one that all its runs share.
type Verifier interface {
	Begin()
	Again() time.Time
	Bundle(data []byte) trust.Bundle
	Verify(chain []*x509.Certificate, e trust.Entry, now time.Time) (trust.Paths, error)
}

// A View is what a replica has read.
type View struct {
	Source  *serving.Set
	Objects []*target.Object
	// Inject is nil without Inject.
	Inject *InjectStatus
}

// An InjectStatus is what a step needs to know of Inject.
type InjectStatus struct {
	// WriteErrs says, by object, why writes fail or do not last.
	WriteErrs map[string]error
	// PendingRemoval are the CAs that another replica may be about to remove.
	PendingRemoval []*x509.Certificate
	// Conditions are Inject's own, other than those for WriteErrs.
	Conditions []provider.Condition
}

// An Outcome is what Inject needs to know of a step.
type Outcome struct {
	Targets target.Assessments
	// CAs and Chains are what the source holds now.
	CAs    []*x509.Certificate
	Chains [][]*x509.Certificate
	// Served are the chains in service. ServedCAs are the CAs that the source had
	// for those, even if it has dropped them since.
	Served    [][]*x509.Certificate
	ServedCAs []*x509.Certificate
	// Accepted is set if the targets are known to accept Served. While none of
	// them exists there is no telling, and it is not set.
	Accepted bool
}

// A step holds the inputs of one call of [Guard.Step], and what it has found so far.
type step struct {
	*Guard
	now     time.Time
	targets target.Assessments
	// callers are the bundles that have a say, in the order of their objects.
	callers []caller

	pendingRemoval []*x509.Certificate
	// injectErr is what keeps Inject from writing. injecting is set if Inject is
	// on and nothing does, so that it will soon add what the bundles lack.
	injectErr error
	injecting bool

	conditions []provider.Condition
	// recheck is when time alone could change the step's answer, or zero.
	recheck time.Time
}

// A caller is a bundle that has a say.
type caller struct {
	object *target.Assessment
	bundle *target.Bundle
	// client is what the bundle's callers verify with.
	client trust.Entry
	// ungraded is set, while one certificate is judged, if the bundle refuses every
	// version of it and another bundle accepts one. Its refusal then lowers no grade,
	// because a bundle that nothing satisfies must not cost the others their Settle.
	ungraded bool
}

// Step decides what is served at now. It also returns when it must be called
// again although nothing has changed, or zero.
func (g *Guard) Step(v View, now time.Time) (engine.Result, Outcome, time.Time) {
	s := g.begin(v, now)
	picks := s.pickAll(v.Source.Certs)

	result := engine.Result{Set: serving.Set{Trust: v.Source.Trust, CAOnly: v.Source.CAOnly, NotReady: v.Source.NotReady}}
	outcome := Outcome{Targets: s.targets, CAs: sourceCAs(v.Source), Chains: serving.Chains(v.Source.Certs)}
	for i := range picks {
		result.Certs = append(result.Certs, picks[i].cert)
		if issuer := picks[i].issuer; issuer != nil && !trust.Contains(outcome.ServedCAs, issuer) {
			outcome.ServedCAs = append(outcome.ServedCAs, issuer)
		}
	}
	outcome.Served = serving.Chains(result.Certs)

	picks = byPriority(picks)
	result.Verdicts = s.verdicts(picks)
	outcome.Accepted = s.isAccepted(picks, result.Verdicts)
	if !g.gate.IsOpen() {
		s.holdReadiness(&result, picks)
	}
	result.Conditions = s.conditions
	return result, outcome, trust.Sooner(s.recheck, g.Verifier.Again())
}

// begin assesses the targets, and notes which CAs have arrived in them.
func (g *Guard) begin(v View, now time.Time) *step {
	if g.firstStep.IsZero() {
		g.firstStep = now
		g.coveredHosts = map[string]bool{}
	}
	g.Verifier.Begin()
	s := &step{Guard: g, now: now}

	server := target.Server{Covers: g.coverage(v.Source)}
	if v.Inject != nil {
		server.WriteErr = func(o *target.Object) error { return v.Inject.WriteErrs[o.Spec.String()] }
	}
	s.targets = target.Assess(v.Objects, server)
	s.conditions = s.targets.Conditions(target.Guard)
	if v.Inject != nil {
		s.conditions = slices.Concat(v.Inject.Conditions, s.conditions)
		s.pendingRemoval = v.Inject.PendingRemoval
		s.injectErr = engine.LoadErr(s.conditions)
		s.injecting = s.injectErr == nil
	}

	s.callers = make([]caller, 0, len(s.targets))
	for i := range s.targets {
		object := &s.targets[i]
		for j := range object.Callers {
			bundle := &object.Callers[j]
			s.callers = append(s.callers, caller{object: object, bundle: bundle, client: s.clientOf(bundle)})
		}
	}
	g.arrivals.observe(s.targets, now.Add(g.Settle))
	return s
}

// coverage returns the function that says whether a host is this server's.
func (g *Guard) coverage(source *serving.Set) func(host string) bool {
	chains := append(serving.Chains(source.Certs), g.predecessors.Chains()...)
	if len(chains) == 0 {
		// With no certificate, nothing shows that an entry is another server's.
		return func(string) bool { return true }
	}
	return func(host string) bool {
		covers := func(chain []*x509.Certificate) bool { return trust.Covers(chain[0], host) }
		if !g.coveredHosts[host] && slices.ContainsFunc(chains, covers) {
			g.coveredHosts[host] = true
		}
		return g.coveredHosts[host]
	}
}

func (s *step) clientOf(b *target.Bundle) trust.Entry {
	return trust.Entry{Host: b.Host, Bundle: s.Verifier.Bundle(b.Data)}
}

func (s *step) recheckAt(t time.Time) { s.recheck = trust.Sooner(s.recheck, t) }

// sourceCAs returns what Inject injects. That includes the issuers which the
// source does not list although it serves their certificates: self-signed ones,
// and those of a Chain's later providers.
func sourceCAs(source *serving.Set) []*x509.Certificate {
	var unlisted []*x509.Certificate
	for i := range source.Certs {
		cert := &source.Certs[i]
		if !cert.CAUnlisted && cert.Path.CA != nil {
			continue
		}
		if issuer := issuerOf(cert); issuer != nil {
			unlisted = append(unlisted, issuer)
		}
	}
	if unlisted == nil {
		return source.Trust.CAs
	}
	return trust.Union(source.Trust.CAs, unlisted)
}

// issuerOf returns the CA that Inject would inject for cert, or nil.
func issuerOf(cert *serving.Cert) *x509.Certificate {
	if leaf := cert.Chain[0]; cert.Path.CA == nil && isSelfSigned(leaf) {
		return leaf
	}
	return cert.Path.CA
}

// isSelfSigned does not use CheckSignatureFrom, which refuses a signer that is no CA.
func isSelfSigned(leaf *x509.Certificate) bool {
	return string(leaf.RawIssuer) == string(leaf.RawSubject) &&
		leaf.CheckSignature(leaf.SignatureAlgorithm, leaf.RawTBSCertificate, leaf.Signature) == nil
}
