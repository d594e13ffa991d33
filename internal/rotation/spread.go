package rotation

import (
	"crypto/x509"
	"slices"
	"time"

	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/internal/rotation/adopt"
	"github.com/livecert/livecert/internal/rotation/phase"
	"github.com/livecert/livecert/internal/rotation/stopwatch"
)

// spread measures the waits of a rotation, from what this replica has seen.
type spread struct {
	// held measures how long the signer and the staged CA have been in each object.
	held stopwatch.Set[caInObject]
	// previousUnused runs while no stored certificate needs a previous CA. Its key is
	// the Secret's epoch and signer, so that a promotion or a restore starts it again.
	previousUnused stopwatch.Set[string]
}

// A caInObject is a CA, by its fingerprint, in a Secret or a target, by its name.
type caInObject struct{ ca, object string }

func (sp *spread) update(in *input, elapsed time.Duration) {
	s := in.state
	if s == nil {
		*sp = spread{}
		return
	}

	var held []caInObject
	for _, ca := range trust.Union(s.Signer.Certs(), s.Next.Certs()) {
		id := trust.Fingerprint(ca)
		held = append(held, caInObject{id, in.main.name()})
		for i := range in.targets.all {
			if t := &in.targets.all[i]; holds(t, ca) {
				held = append(held, caInObject{id, t.Spec.String()})
			}
		}
		for _, extra := range in.extras {
			if extra.Status != adopt.Unreadable && trust.Contains(extra.CAs, ca) {
				held = append(held, caInObject{id, extra.name()})
			}
		}
	}
	sp.held = sp.held.Advance(held, elapsed)

	// While no leaf is stored, a replica that missed the promotion keeps its old one.
	var unused []string
	isPromoted := s.Signer != nil && len(s.Previous) > 0
	if isPromoted && s.Leaf != nil && len(extrasNeeding(in, s.Previous)) == 0 {
		unused = append(unused, promotionID(in))
	}
	sp.previousUnused = sp.previousUnused.Advance(unused, elapsed)
}

func promotionID(in *input) string {
	return in.state.Epoch + trust.Fingerprint(in.state.Signer.Cert())
}

// describe fills in the waits that the next step of a rotation depends on.
func (sp *spread) describe(in *input, question *phase.Input) {
	s := in.state
	if s.Next != nil {
		question.Next = sp.of(in, s.Next.Cert())
	}
	if s.Signer == nil || len(s.Previous) == 0 {
		return
	}
	question.Signer = sp.of(in, s.Signer.Cert())
	question.PreviousUnused = sp.previousUnused[promotionID(in)]
	for _, extra := range extrasNeeding(in, s.Previous) {
		if extra.isStuck() {
			question.StuckExtras = append(question.StuckExtras, extra.name())
		}
	}
}

// of returns how far ca has spread. An extra Secret that cannot be written is left out:
// it holds up the prune if it needs the old CA, but no promotion.
func (sp *spread) of(in *input, ca *x509.Certificate) phase.Spread {
	id := trust.Fingerprint(ca)
	copies := sp.inTargets(in, ca)
	for _, extra := range in.extras {
		if !extra.isStuck() {
			copies = append(copies, phase.Copy{Name: extra.name(), Held: sp.held[caInObject{id, extra.name()}], MayBeMounted: true})
		}
	}
	return phase.Spread{Published: sp.held[caInObject{id, in.main.name()}], Copies: copies}
}

// inTargets returns how long ca has been in each target that has a say.
func (sp *spread) inTargets(in *input, ca *x509.Certificate) []phase.Copy {
	id := trust.Fingerprint(ca)
	var copies []phase.Copy
	for i := range in.targets.all {
		t := &in.targets.all[i]
		if !t.HasSay() {
			continue
		}
		name := t.Spec.String()
		// A bundle without a host, as in a ConfigMap, may be read by pods that mount it.
		copies = append(copies, phase.Copy{
			Name:         name,
			Held:         sp.held[caInObject{id, name}],
			MayBeMounted: slices.ContainsFunc(t.Callers, func(bundle target.Bundle) bool { return bundle.Host == "" }),
			IsStuck:      t.IsStuck(),
		})
	}
	return copies
}
