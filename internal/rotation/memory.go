package rotation

import (
	"crypto/x509"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/pki/trust"
)

// Memory is what one replica has seen, and for how long. The zero value is a
// replica that has just started.
type Memory struct {
	// stored is the last sound version of the CA's Secret.
	stored *Stored
	// observed are the CAs with our subject that are known to be no newer than
	// stored, and observedGeneration is the highest that any of them has had.
	observed           []*x509.Certificate
	observedGeneration int
	// sawLoss is set once a sound Secret has been seen to go.
	sawLoss bool
	// ours are the CAs that are known to have been made for this very Secret.
	ours []*x509.Certificate
	// placings are those that the ledger has yet to be told of.
	placings map[placing]bool
	// extras has the last version of each extra Secret that had a certificate.
	extras []*corev1.Secret
	// sawTarget is set once a required target has been seen to exist.
	sawTarget bool
	served    Served
	gate      target.Gate
	opensIn   time.Duration
	// verdicts are those that the last decision needed.
	verdicts trust.Cache

	// held says how long each fact that is true now has been.
	held     map[fact]time.Duration
	lastSeen time.Duration
	// blind is set while the Secret cannot be read. That time is not counted,
	// because the other replicas may have been just as blind.
	blind bool
}

// A fact is something whose duration matters.
type fact struct {
	kind factKind
	// of tells apart facts of one kind, so that a new CA starts a new count.
	of string
	// in names a target or an extra Secret.
	in string
}

type factKind string

const (
	secretLost      factKind = "secretLost"
	secretUnchanged factKind = "secretUnchanged"
	extraAbsent     factKind = "extraAbsent"
	// caPublished is about the CA's Secret, and caHeld about any other object.
	caPublished      factKind = "caPublished"
	caHeld           factKind = "caHeld"
	previousUnused   factKind = "previousUnused"
	orphanSuperseded factKind = "orphanSuperseded"
	targetsVerify    factKind = "targetsVerify"
	nameMissing      factKind = "nameMissing"
	caDropped        factKind = "caDropped"
)

// lasted says whether f is true, and has been for at least that long.
func (m *Memory) lasted(f fact, least time.Duration) bool {
	held, ok := m.held[f]
	return ok && held >= least
}

// observe brings the memory up to date with the view.
func (d *decision) observe() {
	m := d.memory
	elapsed := d.now.Mono - m.lastSeen
	if m.blind {
		elapsed = 0
	}
	m.lastSeen, m.blind = d.now.Mono, d.view.Main.ReadErr != nil
	if m.blind {
		for f := range m.held {
			m.held[f] += elapsed
		}
		_, m.opensIn = m.gate.Update(d.view.Main.ReadErr, d.now.Mono, 0)
		return
	}
	if m.extras == nil {
		m.extras, m.served.Extras = make([]*corev1.Secret, len(d.Extras)), make([]*KeyPair, len(d.Extras))
	}
	m.remember(d)

	held := make(map[fact]time.Duration, len(m.held))
	for _, f := range d.facts() {
		var seen time.Duration
		if before, ok := m.held[f]; ok {
			seen = before + elapsed
		}
		held[f] = seen
	}
	m.held = held
	m.served = d.serve()
	d.awaitReadiness()
}

func (m *Memory) remember(d *decision) {
	if d.state != nil {
		m.ours, m.placings = d.stillOurs(d.state), d.unrecordedPlacings(d.state)
	}
	switch main := d.view.Main; {
	case main.foreign:
		// It may be a mistake, after which a restore is wanted.
	case main.Refusal != nil:
		// It is someone else's now, and so is restoring it.
		m.stored = nil
	case d.state == nil:
		m.sawLoss = m.sawLoss || m.stored != nil
	case d.state.Leaf == nil && m.stored != nil && d.state.sameSigner(m.stored.State):
		// Keep the version that still has the leaf.
	default:
		m.stored = main.Stored
		seen := main.CAs
		if !d.view.Unconfirmed {
			seen = slices.Concat(d.targetCAs, main.CAs)
			if !d.anyUnread() {
				m.observed = nil
			}
		}
		m.observed = trust.Union(m.observed, filter(seen, d.owns))
		m.observedGeneration = max(m.observedGeneration, d.state.Generation, d.newestGeneration(m.observed))
	}
	for i, extra := range d.view.Extras {
		if extra.ReadErr == nil && extra.Refusal == nil && extra.Leaf != nil {
			m.extras[i] = extra.Object
		}
	}
	m.sawTarget = m.sawTarget || d.anyRequired(func(t target.Assessment) bool { return t.Exists })
}

// facts lists what is true now.
func (d *decision) facts() []fact {
	var facts []fact
	if leaf := d.offeredLeaf(); d.isUnrelated(leaf) && d.targetsVerify(leaf) {
		facts = append(facts, verifyFact(leaf))
	}
	if dropped := d.droppedCAs(); len(dropped) > 0 && d.followsBundle() {
		for _, ca := range dropped {
			facts = append(facts, droppedFact(ca))
		}
	}
	for i, extra := range d.view.Extras {
		if extra.ReadErr == nil && extra.Object == nil {
			facts = append(facts, fact{kind: extraAbsent, in: d.extraName(i)})
		}
	}
	s := d.state
	if s == nil {
		return append(facts, fact{kind: secretLost})
	}
	facts = append(facts, d.unchangedFact())
	for _, ca := range trust.Union(certOf(s.Signer), certOf(s.Next)) {
		facts = append(facts, publishedFact(ca))
		for _, t := range d.targets {
			if holds(t, ca) {
				facts = append(facts, heldFact(ca, t.Spec.String()))
			}
		}
		for i, extra := range d.view.Extras {
			if extra.ReadErr == nil && contains(extra.CAs, ca) {
				facts = append(facts, heldFact(ca, d.extraName(i)))
			}
		}
	}
	if s.Signer == nil {
		return facts
	}
	if s.Leaf != nil && !d.Main.satisfiedBy(s.Leaf.Cert()) {
		facts = append(facts, fact{kind: nameMissing})
	}
	// Without a stored leaf, a replica that missed the promotion keeps its old one.
	if s.Leaf != nil && len(s.Previous) > 0 && len(d.extrasBehind(s, s.Previous...)) == 0 {
		facts = append(facts, unusedFact(s))
	}
	if s.Leaf != nil && !d.anyWithSay(func(t target.Assessment) bool { return !holds(t, s.Signer.Cert()) }) {
		for _, ca := range d.orphans(s) {
			if len(d.extrasBehind(s, ca)) == 0 {
				facts = append(facts, orphanFact(s, ca))
			}
		}
	}
	return facts
}

func (d *decision) unchangedFact() fact {
	return fact{kind: secretUnchanged, of: d.view.Main.Object.ResourceVersion}
}

func publishedFact(ca *x509.Certificate) fact { return fact{kind: caPublished, of: fingerprint(ca)} }

func droppedFact(ca *x509.Certificate) fact { return fact{kind: caDropped, of: fingerprint(ca)} }

func heldFact(ca *x509.Certificate, in string) fact {
	return fact{kind: caHeld, of: fingerprint(ca), in: in}
}

func unusedFact(s *State) fact {
	return fact{kind: previousUnused, of: s.Epoch + fingerprint(s.Signer.Cert())}
}

func orphanFact(s *State, orphan *x509.Certificate) fact {
	return fact{kind: orphanSuperseded, of: s.Epoch + fingerprint(orphan)}
}

// verifyFact is about the leaf's issuer, so that a renewal does not restart the count.
func verifyFact(leaf *KeyPair) fact {
	return fact{kind: targetsVerify, of: fmt.Sprintf("%x/%x", leaf.Cert().RawIssuer, leaf.Cert().AuthorityKeyId)}
}
