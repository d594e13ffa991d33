package adopt

import (
	"crypto/x509"
	"fmt"
	"slices"

	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/internal/rotation/format"
)

// This file keeps a retired CA from coming back by accident. One of the rotator's own
// never comes back. An adopted one may be adopted again, as when its issuer returns,
// but if an emergency retired it, only by a hand-over.

// casInUse returns the CAs that would be published if s were taken as it is.
func (j Judge) casInUse(s *format.Secret) []*x509.Certificate {
	if s.State != nil {
		return s.State.Published()
	}
	if s.Leaf == nil {
		return nil
	}
	return trust.Filter(trust.Union(s.Leaf.Certs(), s.CAs), func(ca *x509.Certificate) bool {
		return j.Naming.IsOwn(ca) || trust.Anchors(ca, s.Leaf.Chain)
	})
}

// isOldCopy says whether cas, which s would publish, are known to have been replaced.
func (j Judge) isOldCopy(s *format.Secret, cas []*x509.Certificate, remembered *format.Secret, objects []*target.Object) bool {
	if slices.ContainsFunc(trust.Filter(cas, j.Naming.IsOwn), s.History.IsRetired) {
		return true
	}
	if remembered != nil {
		return slices.ContainsFunc(trust.Without(cas, remembered.State.Published()), remembered.State.IsRetired)
	}
	return s.Recorded && j.targetsHaveMovedOn(s.State, objects)
}

// targetsHaveMovedOn is all that a replica can go by when it remembers nothing: some
// bundle has a successor of the stored CAs, and none has the first of them any more.
func (j Judge) targetsHaveMovedOn(s *format.State, objects []*target.Object) bool {
	published := s.Published()
	hasSuccessor := false
	for _, object := range objects {
		bundles, _ := object.Chosen() // The error is reported with the target.
		for _, bundle := range bundles {
			if trust.Contains(bundle.Recovered, published[0]) {
				return false
			}
			successors := trust.Filter(bundle.Recovered, func(ca *x509.Certificate) bool { return j.Naming.MayFollow(ca, published) })
			hasSuccessor = hasSuccessor || j.Naming.Newest(successors) > s.Generation
		}
	}
	return hasSuccessor
}

// checkNotRevoked fails if an emergency has retired one of cas, whose key may be stolen.
func checkNotRevoked(s *format.Secret, cas []*x509.Certificate) error {
	if isHandedOver(s.Object) {
		return nil
	}
	for _, ca := range cas {
		if s.History.IsRetired(ca) && s.Ledger.IsRevoked(ca) {
			return fmt.Errorf("it holds %s, which an emergency rotation retired: delete the Secret to get a new CA, or, if that key is safe, hand it over with: %s",
				describe(ca), handOverCommand(s.Object))
		}
	}
	return nil
}
