package rotation

import (
	"cmp"
	"crypto/rand"
	"crypto/x509"
	"slices"
	"time"

	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/pki/trust"
)

// A step makes the next State. Steps generate keys, so Decide only chooses one,
// and whoever writes the Secret runs it.
type step func() (*State, error)

func newEpoch() string { return rand.Text()[:8] }

// nextGeneration is above every CA of ours that the Secret or a target knows.
func (d *decision) nextGeneration(h History) int {
	return max(h.Generation, d.newestGeneration(d.view.Main.CAs), d.newestGeneration(d.targetCAs), d.memory.observedGeneration) + 1
}

// mint starts afresh. Requests made so far are met by that.
func (d *decision) mint() (*State, error) {
	s := d.fresh()
	var err error
	if s.Signer, err = d.newCA(s.Generation, newLine(), slices.Concat(d.view.Main.CAs, d.leftBehind()), d.now.Wall); err != nil {
		return nil, err
	}
	subject := d.Main
	if old := d.view.Main.Leaf; old != nil && d.isForUs(old.Cert()) {
		subject = subject.extending(old)
		if !d.outdated {
			// ca.crt may say which clients to admit, too.
			s.crlPEM = d.view.Main.crlPEM
			s.Bystanders = filter(d.view.Main.CAs, func(ca *x509.Certificate) bool {
				return !anchors(ca, old.Chain) && !d.owns(ca) && !slices.Contains(d.view.Main.named, fingerprint(ca))
			})
		}
	}
	s.Leaf, err = d.newLeaf(subject, s.Signer, nil, d.now.Wall)
	return s, err
}

// adoptLeaf keeps serving a certificate whose CA key we lack, and stages a CA.
func (d *decision) adoptLeaf(leaf *KeyPair, cas []*x509.Certificate) (*State, error) {
	stored := d.view.Main
	s := d.fresh()
	s.Leaf, s.crlPEM = leaf, stored.crlPEM
	s.Emergency = stored.history.requests(d.annotations(), RotateEmergencyAnnotation)
	for _, ca := range trust.Union(stored.CAs, cas) {
		if anchors(ca, s.Leaf.Chain) || d.owns(ca) {
			s.Previous = append(s.Previous, ca)
		} else {
			s.Bystanders = append(s.Bystanders, ca)
		}
	}
	if !slices.ContainsFunc(s.Previous, func(ca *x509.Certificate) bool { return anchors(ca, s.Leaf.Chain) }) {
		// Its CA is unknown, but a bundle can name the certificate itself.
		s.Previous = trust.Union(certOf(s.Leaf), s.Previous)
	}
	var err error
	s.Next, err = d.newCA(s.Generation, d.lineAfter(s.Previous[0]), s.Previous, d.now.Wall)
	return s, err
}

func (d *decision) fresh() *State {
	old := d.view.Main.history
	s := &State{History: History{Generation: d.nextGeneration(old), Epoch: newEpoch(), Retired: old.Retired, Handled: old.Handled}}
	s.markHandled(d.annotations())
	s.ledger = d.view.Main.ledger
	s.ledger.Lost = appendMissing(s.ledger.Lost, fingerprints(d.leftBehind()))
	s.ledger.Searching = len(s.ledger.Lost) > 0 || d.anyWithSay(func(t target.Assessment) bool { return t.ReadErr != nil })
	return s
}

// adoptCA records a CA and key that the record does not mention. It leaves
// ca.crt and ca.key byte for byte.
func (d *decision) adoptCA() (*State, error) {
	s := *d.view.Main.State
	s.Epoch = newEpoch()
	s.Generation = d.nextGeneration(s.History) - 1
	if !d.owns(s.Signer.Cert()) {
		s.AdoptedAt = d.now.Wall.UTC().Truncate(time.Second)
	}
	return &s, nil
}

// restore puts back what this replica remembers.
func (d *decision) restore() (*State, error) {
	remembered, stored := d.memory.stored, d.view.Main
	s := *remembered.State
	s.Epoch = newEpoch()
	s.Deleted = s.Deleted || stored.Object == nil || stored.Object.UID != remembered.Object.UID
	// A bundle that has our signer but lost its predecessor shows a prune that we missed.
	showsPrune := func(cas []*x509.Certificate) bool {
		return contains(cas, s.Signer.Cert()) && !slices.ContainsFunc(s.Previous, func(ca *x509.Certificate) bool { return contains(cas, ca) })
	}
	if s.Signer != nil && len(s.Previous) > 0 && d.anySlot(showsPrune) {
		return d.prune(&s)()
	}
	return &s, nil
}

// stage adds the next CA, in place of any that is staged.
func (d *decision) stage(from *State, why stageCause) step {
	return func() (*State, error) {
		s := *from
		s.Generation, s.bundlePEM = d.nextGeneration(s.History), nil
		switch why {
		case stageForEmergency:
			s.retire(certOf(s.Next)) // Its key was in the Secret too.
			fallthrough
		case stageOnRequest:
			s.Emergency, s.Deleted = why == stageForEmergency, false
			// A deletion asks for new keys, not for fewer names.
			s.Requested = s.Emergency || s.requests(d.annotations(), RotateAnnotation)
			s.markHandled(d.annotations())
		case stageUnasked:
			s.Requested, s.Emergency = false, false
		case stageAgain:
		}
		var err error
		last := cmp.Or(from.Signer, from.Next)
		s.Next, err = d.newCA(s.Generation, d.lineAfter(last.Cert()), certOf(last), d.now.Wall)
		return &s, err
	}
}

type stageCause int

const (
	stageUnasked stageCause = iota
	stageOnRequest
	stageForEmergency
	// stageAgain replaces a staged CA that grew old while it waited.
	stageAgain
)

// promote makes the staged CA the signer, and issues a leaf from it.
func (d *decision) promote(from *State) step {
	return func() (*State, error) {
		s := *from
		s.Signer, s.Next, s.Cross, s.bundlePEM = from.Next, nil, nil, nil
		s.Epoch, s.AdoptedAt = newEpoch(), time.Time{}
		if from.Signer != nil {
			// What an earlier rotation left goes now if it is useless or may be stolen.
			kept := filter(from.Previous, func(ca *x509.Certificate) bool { return !s.Emergency && !unusable(ca, d.now.Wall) })
			s.retire(filter(from.Previous, func(ca *x509.Certificate) bool { return !contains(kept, ca) }))
			s.Previous = trust.Union(certOf(from.Signer), kept)
		}
		var err error
		if d.willCrossSign(from) {
			if s.Cross, err = crossSign(from.Signer, s.Signer.Cert(), d.now.Wall); err != nil {
				return nil, err
			}
		}
		subject := d.Main
		if !s.Requested {
			subject = subject.extending(from.Leaf)
		}
		s.Leaf, err = d.newLeaf(subject, s.Signer, s.Cross, d.now.Wall)
		return &s, err
	}
}

func (d *decision) willCrossSign(s *State) bool {
	return !s.Emergency && d.canIssue(s) && canCrossSign(s.Signer, d.now.Wall)
}

// prune drops the previous CAs and the cross-certificate.
func (d *decision) prune(from *State) step {
	return func() (*State, error) {
		s := *from
		if s.Emergency {
			s.retire(d.orphans(from))
		}
		strays := d.strayCAs(from)
		if s.Emergency {
			s.ledger = d.revoke(&s, strays)
		}
		s.retire(strays)
		s.Bystanders = filter(s.Bystanders, func(ca *x509.Certificate) bool { return !contains(strays, ca) })
		s.retire(s.Previous)
		s.Previous, s.Cross, s.bundlePEM = nil, nil, nil
		if s.Next == nil {
			s.Requested, s.Emergency = false, false
		}
		if s.Leaf != nil && from.Cross != nil {
			s.Leaf = s.Leaf.withCross(nil)
		}
		return &s, nil
	}
}

// renew replaces the leaf, with a new key.
func (d *decision) renew(from *State) step {
	return func() (*State, error) {
		s := *from
		old := from.Leaf
		if old == nil {
			old = d.memory.served.Leaf
		}
		var err error
		s.Leaf, err = d.replacing(old, s.Signer).newLeaf(d.Main.extending(old), s.Signer, s.Cross, d.now.Wall)
		return &s, err
	}
}

// withLeaf changes nothing but the leaf.
func withLeaf(from *State, leaf *KeyPair) step {
	return func() (*State, error) {
		s := *from
		s.Leaf = leaf
		return &s, nil
	}
}
