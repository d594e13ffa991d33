// Package inject puts CAs into targets, for the rotator and for cabundle.Guard.
// [Merge] says what to write, and a [Writer] says when. Neither needs a leader:
// every write is conditional, and none is made to a bundle that works.
package inject

import (
	"crypto/x509"
	"slices"

	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/pki/pemread"
)

// Merge returns the changes after which each slot holds all of want, and no
// other CA that is obsolete. The rest belong to other signers, and stay, as do CRLs.
func Merge(slots []target.Slot, want []*x509.Certificate, obsolete func(*x509.Certificate) bool) []target.Change {
	var changes []target.Change
	for _, slot := range slots {
		others := without(slot.Recovered, want)
		// A bundle that works is left alone, whatever its order or comments, so
		// that we do not fight with whoever else writes it.
		if len(without(want, slot.Trusted)) > 0 || slices.ContainsFunc(others, obsolete) {
			bundle := slices.Concat(want, slices.DeleteFunc(others, obsolete))
			data := append(pemread.EncodeCertificates(bundle...), pemread.SalvageCRLs(slot.Data)...)
			changes = append(changes, target.Change{Slot: slot, Data: data})
		}
	}
	return changes
}

func without(cas, unwanted []*x509.Certificate) []*x509.Certificate {
	return slices.DeleteFunc(slices.Clone(cas), func(ca *x509.Certificate) bool { return slices.ContainsFunc(unwanted, ca.Equal) })
}
