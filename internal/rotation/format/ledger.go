package format

import (
	"crypto/x509"
	"maps"
	"slices"

	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/pki/trust"
)

// A Ledger is the evidence for removing a CA from a bundle, where the list of retired
// CAs is not enough. Without it such a CA stays. It names CAs by fingerprint.
//
// A bundle is shared if it names no host, or a host that is not this server's. Others
// may rely on an adopted CA there, as they do on a company's root.
type Ledger struct {
	// Added says, for each adopted CA and each shared bundle, whether the rotator put
	// that CA there. A retired CA is listed until it has left the shared bundles.
	Added map[string]map[string]bool `json:"added,omitempty"`
	// Revoked are the adopted CAs that an emergency retired. Such a CA goes from every
	// shared bundle for as long as Added lists it, and is not adopted again unasked.
	Revoked []string `json:"revoked,omitempty"`
	// Lost are the CAs that a lost Secret left in the bundles.
	Lost []string `json:"lost,omitempty"`
	// Searching is set from the loss of a Secret until Lost is complete.
	Searching bool `json:"searching,omitempty"`
}

// BundleID is the name of a bundle in [Ledger.Added].
func BundleID(spec target.Spec, bundle target.Bundle) string {
	return shortDigest(spec.String() + " " + bundle.Name)
}

// Equal takes an empty list or map for a missing one.
func (l Ledger) Equal(other Ledger) bool {
	return maps.EqualFunc(l.Added, other.Added, maps.Equal) &&
		slices.Equal(l.Revoked, other.Revoked) &&
		slices.Equal(l.Lost, other.Lost) &&
		l.Searching == other.Searching
}

// IsRevoked says whether an emergency has retired ca, or is about to.
func (l Ledger) IsRevoked(ca *x509.Certificate) bool {
	return slices.Contains(l.Revoked, trust.Fingerprint(ca))
}

// MayRemove says whether ca, which is adopted and retired, is to go from a shared bundle.
func (l Ledger) MayRemove(ca *x509.Certificate, bundleID string) bool {
	added := l.Added[trust.Fingerprint(ca)]
	if len(added) == 0 {
		// The CA has left the bundles, and whoever puts it back has a use for it.
		return false
	}
	return added[bundleID] || l.IsRevoked(ca)
}
