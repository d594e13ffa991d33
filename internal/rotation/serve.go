package rotation

import (
	"crypto/x509"
	"slices"

	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/pki/trust"
)

// Served is what a replica serves. All of it was read from a Secret.
type Served struct {
	// Leaf and the elements of Extras are nil until there is one to serve.
	Leaf   *KeyPair
	Extras []*KeyPair
	// CAs verify what this replica and its peers serve.
	CAs []*x509.Certificate
	// CRLs has the content of each key of the CA's Secret that is meant to hold some.
	CRLs map[string][]byte
	// NotReady says what the first readiness waits for. Once nil with a Leaf,
	// it stays nil.
	NotReady error
}

// leafFor returns the server certificate for host, or nil.
func (s Served) leafFor(host string) *KeyPair {
	wanted := Subject{Hosts: []string{host}, Usages: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}}
	for _, leaf := range append([]*KeyPair{s.Leaf}, s.Extras...) {
		if leaf != nil && wanted.satisfiedBy(leaf.Cert()) {
			return leaf
		}
	}
	return nil
}

// Served returns what to serve, as of the last call of Decide.
func (m *Memory) Served() Served { return m.served }

// offeredLeaf returns the stored leaf, unless it is part of some damage.
func (d *decision) offeredLeaf() *KeyPair {
	switch main := d.view.Main; {
	case d.state != nil:
		return d.state.Leaf
	case main.foreign && (main.Leaf == nil || !d.ofUse(main.Leaf) || !d.targetsVerify(main.Leaf)):
		return nil
	case main.Refusal != nil:
		return main.Leaf
	case d.memory.stored != nil, d.outdated:
		return nil // A restore or a new CA is coming.
	case main.State != nil:
		return main.State.Leaf
	case main.Leaf != nil && !d.isForUs(main.Leaf.Cert()) && !d.ofUse(main.Leaf):
		return nil // It has been handed over, and is about to be replaced.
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
	return !slices.ContainsFunc(trust.Union(served.CAs, d.view.Main.CAs), func(ca *x509.Certificate) bool {
		known := contains(d.view.Main.CAs, ca) || d.state != nil && d.state.isRetired(ca)
		return known && anchors(ca, served.Leaf.Chain)
	})
}

// targetsVerify passes over required targets that nobody can be calling us through.
func (d *decision) targetsVerify(leaf *KeyPair) bool {
	return !d.anyWithSay(func(t target.Assessment) bool {
		return !every(t, func(slot target.Bundle) bool { return d.verifyCall(leaf, "", slot) == nil })
	})
}

func (d *decision) serve() Served {
	served := d.memory.served
	switch leaf := d.offeredLeaf(); {
	case leaf != nil && (!d.isUnrelated(leaf) || d.mayServeUnrelated(leaf)):
		if !d.namesWereReset() {
			served.Leaf = leaf
		}
		served.CAs, served.CRLs = d.view.Main.CAs, d.crlsToServe()
		served.Extras = d.extrasToServe()
	case d.followsBundle():
		kept := filter(d.droppedCAs(), func(ca *x509.Certificate) bool { return !d.memory.lasted(droppedFact(ca), trust.Grace) })
		served.CAs, served.CRLs = trust.Union(d.view.Main.CAs, kept), d.crlsToServe()
	}
	return served
}

// followsBundle says whether ca.crt decides whom we trust, whatever becomes of the
// pair beside it. It does not in a Secret that is a stranger's, or about to be restored.
func (d *decision) followsBundle() bool {
	main := d.view.Main
	stands := d.state != nil || main.Refusal != nil && !main.foreign
	return d.memory.served.Leaf != nil && (stands && len(main.CAs) > 0 || d.offeredLeaf() != nil)
}

// droppedCAs are trusted, and verify what we serve, but have left ca.crt.
func (d *decision) droppedCAs() []*x509.Certificate {
	served := d.memory.served
	return filter(served.CAs, func(ca *x509.Certificate) bool {
		return !contains(d.view.Main.CAs, ca) && anchors(ca, served.Leaf.Chain)
	})
}

// crlsToServe includes what is damaged or emptied, which must un-revoke nobody.
func (d *decision) crlsToServe() map[string][]byte {
	data, crls := d.view.Main.Object.Data, map[string][]byte{}
	if len(d.view.Main.crlPEM) > 0 {
		crls[keyCAs] = data[keyCAs]
	}
	if crl, exists := data[keyCRLs]; exists {
		crls[keyCRLs] = crl
	}
	return crls
}

func (d *decision) mayServeUnrelated(leaf *KeyPair) bool {
	mine := d.memory.served.Leaf
	return unusable(mine.Cert(), d.now.Wall) || !d.ofUse(mine) ||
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
