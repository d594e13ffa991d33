package protocol

import (
	"crypto/x509"
	"fmt"

	"github.com/livecert/livecert/internal/inject"
)

func (d *decision) planBundles(s *State) {
	obsolete := func(ca *x509.Certificate) bool { return d.obsolete(s, ca) }
	for i, t := range d.targets {
		if changes := inject.Merge(t.slots, s.Published(), obsolete); changes != nil {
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
