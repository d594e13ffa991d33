package protocol

import (
	"crypto/x509"
	"fmt"
	"slices"

	"github.com/livecert/livecert/internal/pemread"
	"github.com/livecert/livecert/internal/target"
)

func (d *decision) planBundles(s *State) {
	published := s.Published()
	obsolete := func(ca *x509.Certificate) bool { return !contains(published, ca) && d.obsolete(s, ca) }
	for i, t := range d.targets {
		var changes []target.Change
		for _, slot := range t.slots {
			// A bundle that works is left alone, whatever its order or comments,
			// so that we do not fight with whoever else writes it.
			complete := !slices.ContainsFunc(published, func(ca *x509.Certificate) bool { return !contains(slot.Trusted, ca) })
			if complete && !slices.ContainsFunc(slot.Recovered, obsolete) {
				continue
			}
			others := filter(slot.Recovered, func(ca *x509.Certificate) bool { return !contains(published, ca) && !obsolete(ca) })
			changes = append(changes, target.Change{Slot: slot, Data: pemread.EncodeCertificates(slices.Concat(published, others)...)})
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

// obsolete says whether a CA that the Secret does not publish is ours to remove.
func (d *decision) obsolete(s *State, ca *x509.Certificate) bool {
	switch {
	case s.isRetired(ca):
		return true
	case !d.owns(ca):
		return false
	case d.now.Wall.After(ca.NotAfter) && !d.view.skewed():
		return true
	default:
		// A replica that still serves it switches Settle after it catches up.
		return d.waited(orphanFact(s, ca), d.Overlap+d.Settle)
	}
}
