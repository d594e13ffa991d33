package rotation

import (
	"crypto/x509"
	"fmt"
	"slices"
	"time"

	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/provider"
)

// recover handles a Secret that is absent, empty, damaged or not ours yet.
func (d *decision) recover() {
	main := d.view.Main
	if main.Object == nil && d.uninstalled() {
		d.problem(provider.ReasonSecretLost, d.Main.name(), fmt.Errorf("secret %s is gone and is not recreated, because every required target is gone too", d.Main.Secret))
		return
	}
	stray, strayCAs := d.strayPair(main.Object)
	switch {
	case d.holdsNewForeignCA():
		d.write(d.adoptCA, ReasonAdopted, "Took over the CA "+main.State.Signer.Cert().Subject.String())
	case d.memory.stored != nil && !d.memoryIsStale():
		d.planRestore()
	case !d.memory.lasted(fact{kind: secretLost}, d.restoreGracePeriod()):
		if d.secretLeftTraces() {
			d.problem(provider.ReasonSecretLost, d.Main.name(), fmt.Errorf("secret %s is missing, damaged or outdated: waiting for a replica that remembers it", d.Main.Secret))
		}
	case main.State != nil && !d.outdated:
		d.write(d.adoptCA, ReasonRestored, "Rebuilt the damaged Secret around its CA")
	case d.view.skewed():
	case main.State == nil && !d.outdated && main.Leaf != nil && d.worthKeeping(main.Leaf):
		d.write(func() (*State, error) { return d.adoptLeaf(main.Leaf, nil) }, ReasonAdopted, "Took over a certificate that has no CA key, and staged a CA to replace it")
	case stray != nil && !d.secretLeftTraces() && d.worthKeeping(stray):
		d.write(func() (*State, error) { return d.adoptLeaf(stray, strayCAs) }, ReasonAdopted, "Took over a certificate that has no CA key, and staged a CA to replace it")
	default:
		d.write(d.mint, ReasonCreated, "Created a CA and a certificate")
	}
}

// holdsNewForeignCA is true if someone has put a CA and its key into the Secret,
// as cert-controller does.
func (d *decision) holdsNewForeignCA() bool {
	found := d.view.Main.State
	if found == nil || found.Signer == nil || d.outdated {
		return false
	}
	known := d.memory.stored != nil && found.sameSigner(d.memory.stored.State)
	return !known && !d.owns(found.Signer.Cert())
}

func (d *decision) planRestore() {
	deleted := d.view.Main.Object == nil
	switch {
	case d.targetsUnknown():
		d.problem(provider.ReasonSecretLost, d.Main.name(), fmt.Errorf("secret %s is not restored: no required target can be read, so a newer CA cannot be ruled out", d.Main.Secret))
	case !deleted:
		d.write(d.restore, ReasonRestored, "Restored the emptied or damaged Secret from memory")
	case d.memory.lasted(fact{kind: secretLost}, deletionPause):
		d.write(d.restore, ReasonRestored, "Restored the deleted Secret from memory; its keys will be rotated next")
	}
}

// uninstalled is true once the required targets have been seen and are all gone.
func (d *decision) uninstalled() bool {
	return d.memory.sawTarget && !d.anyRequired(func(t target.Assessment) bool { return t.Exists || t.ReadErr != nil })
}

// targetsUnknown is true if only unreadable targets could tell of a newer CA.
// One readable target is enough, since no CA is promoted before all have it.
func (d *decision) targetsUnknown() bool {
	return d.anyWithSay(func(t target.Assessment) bool { return t.ReadErr != nil }) && !d.anyWithSay(hasCallers)
}

func (d *decision) anyRequired(is func(target.Assessment) bool) bool {
	return slices.ContainsFunc(d.targets, func(t target.Assessment) bool { return !t.Spec.Optional() && is(t) })
}

func (d *decision) anyWithSay(is func(target.Assessment) bool) bool {
	return slices.ContainsFunc(d.targets, func(t target.Assessment) bool { return t.HasSay() && is(t) })
}

// anySlot says whether any bundle that is ours to write passes.
func (d *decision) anySlot(pass func(cas []*x509.Certificate) bool) bool {
	for _, t := range d.targets {
		for _, slot := range t.Ours {
			if pass(slot.Recovered) {
				return true
			}
		}
	}
	return false
}

// isOldCopy says whether stored publishes a retired CA, as when a backup is
// applied. A replica that remembers nothing can tell only from the targets.
func (d *decision) isOldCopy(stored *Stored) bool {
	s := stored.State
	switch {
	case slices.ContainsFunc(filter(d.casInUse(stored), d.owns), stored.history.isRetired):
		return true
	case s == nil:
		return false
	case d.memory.stored != nil:
		remembered := d.memory.stored.State
		return slices.ContainsFunc(s.Published(), func(ca *x509.Certificate) bool {
			return remembered.isRetired(ca) && !contains(remembered.Published(), ca)
		})
	default:
		hasNewerCA := func(cas []*x509.Certificate) bool {
			return d.newestGeneration(filter(cas, func(ca *x509.Certificate) bool { return d.mayFollow(ca, s.Published()) })) > s.Generation
		}
		hasStoredCA := func(cas []*x509.Certificate) bool { return contains(cas, s.Published()[0]) }
		return stored.Recorded && d.anySlot(hasNewerCA) && !d.anySlot(hasStoredCA)
	}
}

// memoryIsStale says whether the others have moved on from what we remember.
// Restoring it could then bring back a revoked CA.
func (d *decision) memoryIsStale() bool {
	remembered, main := d.memory.stored.State, d.view.Main
	unseen := filter(slices.Concat(d.targetCAs, main.CAs), func(ca *x509.Certificate) bool { return !contains(d.memory.observed, ca) })
	if max(d.newestGeneration(unseen), main.history.Generation) > remembered.Generation {
		return true
	}
	if remembered.Next == nil {
		return false
	}
	// The CA that we remember as staged may have been promoted since, and its
	// predecessor pruned.
	current := trust.Union(certOf(remembered.Signer), remembered.Previous)
	showsPrune := func(cas []*x509.Certificate) bool {
		return contains(cas, remembered.Next.Cert()) && !contains(cas, current[0])
	}
	return len(current) > 0 && (main.history.isRetired(current[0]) || d.anySlot(showsPrune))
}

// restoreGracePeriod is how long to leave a lost Secret to a replica that remembers it.
func (d *decision) restoreGracePeriod() time.Duration {
	switch {
	case d.secretLeftTraces(), d.targetsUnknown():
		return restoreWait
	case d.view.Main.Leaf == nil && d.anySlot(func(cas []*x509.Certificate) bool { return len(cas) > 0 }):
		return adoptedRestoreWait
	default:
		return 0
	}
}

// secretLeftTraces tells a lost Secret from a first install.
func (d *decision) secretLeftTraces() bool {
	main := d.view.Main
	return d.memory.stored != nil || main.history.Epoch != "" ||
		slices.ContainsFunc(main.CAs, d.owns) || slices.ContainsFunc(d.targetCAs, d.owns) ||
		slices.ContainsFunc(d.view.Extras, func(extra SecretView) bool { return extra.ReadErr == nil && slices.ContainsFunc(extra.CAs, d.owns) })
}
