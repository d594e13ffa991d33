// Package inject puts CAs into targets, for the rotator and for cabundle.Guard.
// [Merge] says what to write, and a [Writer] says when. Neither needs a leader:
// every write is conditional, and none is made to a bundle that works.
package inject

import (
	"crypto/x509"

	"github.com/livecert/livecert/internal/kube/target"
)

// Merge returns the changes after which each slot holds all of want, and no
// other CA that is obsolete. The rest belong to other signers, and stay, as do CRLs.
func Merge(slots []target.Slot, want []*x509.Certificate, obsolete func(*x509.Certificate) bool) []target.Change {
	return target.Merge(slots, want, obsolete)
}
