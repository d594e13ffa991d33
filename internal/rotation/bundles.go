package rotation

import (
	"crypto/x509"
	"fmt"

	"github.com/livecert/livecert/internal/kube/target"
)

func (d *decision) planBundles(s *State) {
	published := s.Published()
	for i, t := range d.targets {
		var changes []target.Change
		for j, slot := range t.Ours {
			obsolete := func(ca *x509.Certificate) bool { return d.obsolete(s, ca, t.Spec, slot) }
			changes = append(changes, target.Merge(t.Ours[j:j+1], published, obsolete)...)
		}
		if changes != nil {
			d.plan.Bundles[i] = &BundleWrite{
				Notice:          Notice{ReasonInjected, fmt.Sprintf("Updated the CA bundle of %s (generation %d, %s)", t.Spec, s.Generation, s.Phase())},
				ResourceVersion: t.Object.ResourceVersion,
				Changes:         changes,
			}
		}
	}
}

// obsolete says whether a CA that the Secret does not publish is ours to remove from slot.
func (d *decision) obsolete(s *State, ca *x509.Certificate, spec target.Spec, slot target.Bundle) bool {
	switch {
	case s.isRetired(ca):
		// An adopted CA may sign for other servers too, as a company's root does.
		return d.owns(ca) || !d.isShared(slot) || s.ledger.mayRemove(ca, bundleID(spec, slot))
	case !d.owns(ca):
		return false
	case d.now.Wall.After(ca.NotAfter) && !d.view.skewed() && !d.isShared(slot):
		return true
	default:
		// This holds only of an orphan. A replica that still serves one switches
		// Settle after it catches up.
		return d.memory.lasted(orphanFact(s, ca), d.Overlap+d.Settle)
	}
}
