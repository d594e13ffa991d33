package protocol

import (
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Served is what a replica serves. All of it was read from a Secret.
type Served struct {
	// Leaf and the elements of Extras are nil until there is one to serve.
	Leaf   *KeyPair
	Extras []*KeyPair
	// CAs verify what this replica and its peers serve.
	CAs []*x509.Certificate
	// NotReady says what the first readiness waits for. Once nil with a Leaf,
	// it stays nil.
	NotReady error
}

// Served returns what to serve, as of the last call of Decide.
func (m *Memory) Served() Served { return m.served }

// offeredLeaf returns the stored leaf, unless it is part of some damage.
func (d *decision) offeredLeaf() *KeyPair {
	switch main := d.view.Main; {
	case d.state != nil:
		return d.state.Leaf
	case main.Refusal != nil:
		return main.Leaf
	case d.memory.stored != nil, d.outdated:
		return nil // A restore or a new CA is coming.
	case main.State != nil:
		return main.State.Leaf
	default:
		return main.Leaf
	}
}

// isUnrelated says whether leaf, which may be nil, comes from a Secret that has
// no connection with the one behind what we serve. Nobody has then made sure
// that the targets are ready for it.
func (d *decision) isUnrelated(leaf *KeyPair) bool {
	served := d.memory.served
	if leaf == nil || served.Leaf == nil || leaf.Cert().Equal(served.Leaf.Cert()) {
		return false
	}
	return !slices.ContainsFunc(union(served.CAs, d.view.Main.CAs), func(ca *x509.Certificate) bool {
		known := contains(d.view.Main.CAs, ca) || d.state != nil && d.state.isRetired(ca)
		return known && anchors(ca, served.Leaf.Chain)
	})
}

// targetsVerify passes over required targets that nobody can be calling us through.
func (d *decision) targetsVerify(leaf *KeyPair) bool {
	return !d.anyRequired(func(t resolvedTarget) bool {
		inUse := t.ReadErr != nil || len(t.slots) > 0 && t.unusable == nil
		return inUse && !t.verifies(leaf, d.now.Wall)
	})
}

func (d *decision) serve() Served {
	served := d.memory.served
	wasReady := served.Leaf != nil && served.NotReady == nil
	switch leaf := d.offeredLeaf(); {
	case leaf == nil:
	case d.isUnrelated(leaf) && !d.mayServeUnrelated(leaf):
		mine := filter(served.CAs, func(ca *x509.Certificate) bool { return anchors(ca, served.Leaf.Chain) })
		served.CAs = union(d.view.Main.CAs, mine)
	default:
		if !d.namesWereReset() {
			served.Leaf = leaf
		}
		served.CAs = d.view.Main.CAs
		served.Extras = d.extrasToServe()
	}
	if served.Leaf != nil && !wasReady {
		served.NotReady = d.whyNotReady(served)
	}
	return served
}

func (d *decision) mayServeUnrelated(leaf *KeyPair) bool {
	mine := d.memory.served.Leaf
	return unusable(mine.Cert(), d.now.Wall) ||
		d.memory.lasted(verifyFact(leaf), d.Settle) ||
		d.memory.lasted(verifyFact(leaf), 0) && !d.targetsVerify(mine)
}

// namesWereReset is true while a replica with other settings has dropped a name
// of ours, which we are about to add back, and our own leaf is still good. It
// lasts only briefly, since that leaf's CA may be on its way out.
func (d *decision) namesWereReset() bool {
	mine, missing := d.memory.served.Leaf, fact{kind: nameMissing}
	justDropped := d.memory.lasted(missing, 0) && !d.memory.lasted(missing, min(d.Settle, d.Overlap/2))
	if mine == nil || !justDropped || d.state.Emergency {
		return false
	}
	return d.Main.satisfiedBy(mine.Cert()) && verifies(d.state.Published(), mine.Chain, d.now.Wall)
}

func (d *decision) extrasToServe() []*KeyPair {
	extras := slices.Clone(d.memory.served.Extras)
	for i, extra := range d.view.Extras {
		if extra.ReadErr == nil && slices.ContainsFunc(d.view.Main.CAs, extra.issuedBy) {
			extras[i] = extra.Leaf
		}
	}
	return extras
}

func (d *decision) whyNotReady(served Served) error {
	// A certificate that we cannot reissue must do, if it has any of the names.
	fixed := d.view.Main.Refusal != nil || d.state != nil && d.state.Signer == nil
	if leaf := served.Leaf.Cert(); !d.Main.satisfiedBy(leaf) && (!fixed || !d.Main.partlyCoveredBy(leaf)) {
		return errors.New("the stored certificate does not have this replica's names yet")
	}
	var waiting []string
	for _, t := range d.targets {
		if !t.Spec.Optional() && d.blockingWebhook(t) == "" && !t.verifies(served.Leaf, d.now.Wall) {
			waiting = append(waiting, t.Spec.String())
		}
	}
	if waiting != nil {
		return fmt.Errorf("the certificate is not trusted yet by %s", strings.Join(waiting, ", "))
	}
	for i, extra := range d.view.Extras {
		// One that cannot be written is reported, but must not keep the server down.
		coming := !extra.stuck() && !d.view.skewed() && (d.state != nil || !d.view.Main.stuck())
		if served.Extras[i] == nil && coming {
			return fmt.Errorf("secret %s has no certificate from this CA yet", d.Extras[i].Secret)
		}
	}
	return nil
}
