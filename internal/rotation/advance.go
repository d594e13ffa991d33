package rotation

import (
	"crypto/x509"
	"fmt"
	"slices"
	"time"

	"github.com/livecert/livecert/provider"
)

// advance chooses the next write to a sound Secret, if it needs one.
func (d *decision) advance(s *State) {
	mayIssue := !d.view.skewed()
	remembered := d.memory.stored.State
	remembersLeaf := remembered.Leaf != nil && s.sameSigner(remembered) && s.Epoch == remembered.Epoch
	switch {
	case slices.ContainsFunc(s.Published(), s.isRetired):
		d.write(withLeaf(s, s.Leaf), ReasonSecretUpdated, "Took the adopted CA off the list of retired ones")
	case s.Leaf == nil && remembersLeaf:
		d.write(withLeaf(s, d.chained(s, remembered.Leaf)), ReasonRestored, "Restored the damaged certificate from memory")
	case mayIssue && s.requests(d.annotations(), RotateEmergencyAnnotation):
		d.write(d.stage(s, stageForEmergency), ReasonStaged, "Staged a new CA for an emergency rotation")
	case mayIssue && s.Next != nil && d.caIsDue(s.Next.Cert()):
		d.write(d.stage(s, stageAgain), ReasonStaged, "Replaced the staged CA, which grew old while it waited")
	case mayIssue && d.planPromotion(s):
	case d.planPrune(s):
	case mayIssue && d.planStaging(s):
	case mayIssue && s.Signer != nil && d.renewalCause(d.Main, s.Leaf, s.Signer) != "":
		d.write(d.renew(s), ReasonIssued, "Issued a certificate, because "+d.renewalCause(d.Main, s.Leaf, s.Signer))
	case s.Leaf != nil && d.chained(s, s.Leaf) != s.Leaf:
		d.write(withLeaf(s, d.chained(s, s.Leaf)), ReasonSecretUpdated, "Repaired the certificate's chain")
	case d.lacksMetadata(d.view.Main.Object):
		d.write(withLeaf(s, s.Leaf), ReasonSecretUpdated, "Added missing labels or annotations")
	}
}

// chained returns leaf with the cross-certificate that s has now, or leaf
// itself if nothing changes. An adopted CA's chains are left as they are.
func (d *decision) chained(s *State, leaf *KeyPair) *KeyPair {
	adopted := s.Signer == nil || !d.owns(s.Signer.Cert())
	if adopted || slices.EqualFunc(leaf.Chain, leaf.chainWith(s.Cross), (*x509.Certificate).Equal) {
		return leaf
	}
	return leaf.withCross(s.Cross)
}

// renewalCause says why ca should replace leaf, or is empty if it should not.
func (d *decision) renewalCause(subject Subject, leaf, ca *KeyPair) string {
	adopted := !d.owns(ca.Cert())
	switch {
	case unusable(ca.Cert(), d.now.Wall), adopted && d.view.Main.signerErr != nil:
		return ""
	case leaf == nil:
		return "there was none from the current CA"
	case !subject.satisfiedBy(leaf.Cert()):
		return "a name or usage was missing"
	case dueForRenewal(leaf.Cert(), d.now.Wall, d.leafExpiry(ca.Cert(), d.now.Wall)):
		return "the old one was past two thirds of its life"
	case adopted && !verifies(certOf(ca), leaf.Chain, d.now.Wall):
		return "clients refuse the old one"
	default:
		return ""
	}
}

func (d *decision) caIsDue(ca *x509.Certificate) bool {
	return dueForRenewal(ca, d.now.Wall, expiry(d.now.Wall, d.CALifetime))
}

func (d *decision) planStaging(s *State) bool {
	requested := s.Deleted || s.requests(d.annotations(), RotateAnnotation)
	switch {
	case s.Next != nil:
	case requested && len(s.Previous) == 0:
		d.write(d.stage(s, stageOnRequest), ReasonStaged, "Staged a new CA on request")
		return true
	case !d.canIssue(s):
		d.write(d.stage(s, stageUnasked), ReasonStaged, fmt.Sprintf("Staged a new CA, because the adopted one cannot issue what is needed: %v", d.view.Main.signerErr))
		return true
	case d.caIsDue(s.Signer.Cert()) && !d.inAdoptionQuiet(s):
		d.write(d.stage(s, stageUnasked), ReasonStaged, "Staged a new CA, because the old one is past two thirds of its life")
		return true
	}
	if requested {
		// One at a time, or a stream of requests would grow the bundles without bound.
		d.warn(provider.ReasonRotationWaiting, d.Main.name(), "a requested rotation starts when the one in progress has pruned its old CA")
	}
	return false
}

func (d *decision) inAdoptionQuiet(s *State) bool {
	quietUntil := s.AdoptedAt.Add(adoptionQuiet)
	canWait := s.Signer.Cert().NotAfter.After(quietUntil.Add(day + d.Settle + d.Overlap))
	return !s.AdoptedAt.IsZero() && d.now.Wall.Before(quietUntil) && canWait && !unusable(s.Signer.Cert(), d.now.Wall)
}

func (d *decision) planPromotion(s *State) bool {
	if s.Next == nil {
		return false
	}
	old := s.expiring()
	remaining := old.NotAfter.Sub(d.now.Wall)
	lastChance := max(time.Second, min(d.Settle+d.Overlap, life(old)/10))
	hurry := remaining <= lastChance

	someWork, allWork := d.servedWorks(s)
	wait := d.promotionWait(s)
	if hurry || !allWork {
		wait = d.Settle
	}
	settled, stuck := d.settled(s.Next.Cert(), wait)
	switch {
	case settled && stuck == nil:
		d.write(d.promote(s), ReasonPromoted, "Promoted the new CA")
	case settled && hurry, remaining <= lastChance/2, unusable(old, d.now.Wall):
		d.write(d.promote(s), ReasonPromoted, "Promoted the new CA without waiting for every target, because the old one is expiring")
	case !someWork:
		d.write(d.promote(s), ReasonPromoted, "Promoted the new CA at once, because no caller accepts the adopted certificate")
	default:
		for _, name := range stuck {
			d.problem(provider.ReasonRotationWaiting, name, fmt.Errorf("the rotation waits until %s can be given the new CA; the old one expires at %s",
				name, old.NotAfter.Format(time.RFC3339)))
		}
		if d.memory.lasted(publishedFact(s.Next.Cert()), wait+overdue) {
			d.reportUnsettled(s.Next.Cert(), wait)
		}
		if !d.canIssue(s) && !d.Main.satisfiedBy(s.Leaf.Cert()) {
			d.warn(provider.ReasonHostNotCovered, d.Main.name(), "the adopted certificate lacks a configured name, which it gets when the new CA is promoted")
		}
		return false
	}
	return true
}

func (d *decision) pruneWait(s *State) time.Duration {
	if s.Emergency {
		return d.emergencyWait()
	}
	return d.Overlap
}

func (d *decision) planPrune(s *State) bool {
	// In a staged emergency, promotion does the pruning.
	if s.Signer == nil || len(s.Previous) == 0 || s.Emergency && s.Next != nil {
		return false
	}
	wait := d.pruneWait(s)
	// A target without the new CA depends on the cross-certificate.
	settled, waitingFor := d.settled(s.Signer.Cert(), d.Settle)
	for _, i := range d.extrasBehind(s, s.Previous...) {
		if d.view.Extras[i].stuck() {
			waitingFor = append(waitingFor, d.extraName(i))
		}
	}
	for _, name := range waitingFor {
		d.problem(provider.ReasonRotationWaiting, name, fmt.Errorf("the old CA is kept until %s can be brought up to date", name))
	}
	if d.memory.lasted(unusedFact(s), wait+overdue) {
		d.reportUnsettled(s.Signer.Cert(), d.Settle)
	}
	if !d.memory.lasted(unusedFact(s), wait) || !settled || waitingFor != nil {
		return false
	}
	d.write(d.prune(s), ReasonPruned, "Pruned the old CA")
	return true
}
