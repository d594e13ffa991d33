package rotation

import (
	"bytes"
	"crypto/x509"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/livecert/livecert/internal/pki/trust"
)

func (c *Config) extraName(i int) string { return c.Extras[i].name() }

func (d *decision) planExtras(s *State) {
	for i, extra := range d.view.Extras {
		d.reportAccess(d.Extras[i], extra)
		switch {
		case extra.ReadErr != nil, extra.Refusal != nil:
		case extra.Object == nil && d.uninstalled():
		case extra.Object == nil && d.memory.extras[i] != nil && !d.memory.lasted(fact{kind: extraAbsent, in: d.extraName(i)}, deletionPause):
		default:
			d.plan.Extras[i] = d.planExtra(s, i)
		}
	}
}

func (d *decision) planExtra(s *State, i int) *SecretWrite {
	subject, extra, ca := d.Extras[i], d.view.Extras[i], d.issuer(s)
	base := extra.Object
	if base == nil {
		base = recreated(d.memory.extras[i])
	}
	write := func(reason Reason, message string, leaf func() (*KeyPair, error)) *SecretWrite {
		return &SecretWrite{Notice: Notice{reason, message}, FirstFill: extra.Leaf == nil, Build: func() (*corev1.Secret, error) {
			pair, err := leaf()
			if err != nil {
				return nil, err
			}
			return d.secretWith(subject.Secret, base, leafData(pair, s.Bundle())), nil
		}}
	}

	var current *KeyPair
	adopted := d.keepsAdopted(s, subject, extra)
	if adopted || extra.issuedBy(ca.Cert()) {
		current = extra.Leaf
	} else if d.keepsUnrelated(s, extra) {
		return nil
	}
	if cause := d.renewalCause(subject, current, ca); cause != "" && !adopted && !d.view.skewed() {
		if current != nil || !s.Requested {
			subject = subject.extending(d.vouchedExtra(s, i))
		}
		return write(ReasonIssued, fmt.Sprintf("Issued the certificate in secret %s, because %s", subject.Secret, cause),
			func() (*KeyPair, error) { return d.newLeaf(subject, ca, s.Cross, d.now.Wall) })
	}
	if current == nil {
		return nil
	}
	chained := d.chained(s, current)
	if chained == current && bytes.Equal(base.Data[keyCAs], s.Bundle()) && !d.lacksMetadata(base) {
		return nil
	}
	return write(ReasonSecretUpdated, fmt.Sprintf("Updated secret %s (generation %d, %s)", subject.Secret, s.Generation, s.Phase()),
		func() (*KeyPair, error) { return chained, nil })
}

// issuer returns the CA for new extra certificates.
func (d *decision) issuer(s *State) *KeyPair {
	if s.Next != nil && !d.canIssue(s) {
		return s.Next
	}
	return s.Signer
}

// vouchedExtra returns the certificate whose names its successor keeps, or nil.
// It must be from a CA of ours, or whoever may write the extra Secret could
// have any name signed.
func (d *decision) vouchedExtra(s *State, i int) *KeyPair {
	for _, leaf := range []*KeyPair{d.view.Extras[i].Leaf, d.memory.served.Extras[i]} {
		if leaf != nil && slices.ContainsFunc(s.Published(), func(ca *x509.Certificate) bool { return signed(ca, leaf.Cert()) }) {
			return leaf
		}
	}
	return nil
}

// keepsAdopted is true while a certificate from an adopted CA that cannot issue
// must stay, because whoever mounts ca.crt may not have the staged CA yet.
func (d *decision) keepsAdopted(s *State, subject Subject, extra SecretView) bool {
	adopted := trust.Union(certOf(s.Signer), s.Previous)
	if d.canIssue(s) || !slices.ContainsFunc(adopted, extra.issuedBy) {
		return false
	}
	return subject.satisfiedBy(extra.Leaf.Cert()) && verifies(adopted, extra.Leaf.Chain, d.now.Wall)
}

// keepsUnrelated is true while a certificate that the targets trust, from a CA
// that we do not publish, must stay because they have not settled on ours.
func (d *decision) keepsUnrelated(s *State, extra SecretView) bool {
	related := d.canIssue(s) && slices.ContainsFunc(s.Published(), extra.issuedBy)
	trusts := func(cas []*x509.Certificate) bool { return verifies(cas, extra.Leaf.Chain, d.now.Wall) }
	if extra.Leaf == nil || related || !d.anySlot(trusts) {
		return false
	}
	pending, stuck := d.unsettledTargets(d.issuer(s).Cert(), d.Settle)
	return pending != nil || stuck != nil
}

// extrasBehind lists the extra certificates that may still need one of old.
func (d *decision) extrasBehind(s *State, old ...*x509.Certificate) []int {
	alive := filter(old, func(ca *x509.Certificate) bool { return !unusable(ca, d.now.Wall) || d.view.skewed() })
	var behind []int
	for i, extra := range d.view.Extras {
		needsOld := slices.ContainsFunc(alive, extra.issuedBy)
		if extra.ReadErr != nil || extra.Leaf == nil && extra.Refusal == nil {
			// Whoever loaded it earlier still uses it, whichever CA that was from.
			// That guess is not worth keeping a stolen CA for.
			needsOld = len(alive) > 0 && !s.Emergency
		}
		if needsOld {
			behind = append(behind, i)
		}
	}
	return behind
}
