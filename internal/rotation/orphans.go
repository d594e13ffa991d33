package rotation

import (
	"crypto/x509"
	"slices"
	"time"

	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/internal/rotation/format"
	"github.com/livecert/livecert/internal/rotation/issue"
	"github.com/livecert/livecert/internal/rotation/stopwatch"
)

// orphans finds the CAs that were made for this Secret, and that it neither publishes
// nor has retired, as the loss of a Secret leaves behind in the bundles.
//
// A CA's subject is not enough to tell. Another cluster may run the same operator
// under the same names, and its CA must stay wherever someone has copied it.
type orphans struct {
	// ours are the CAs that this replica knows to have been made for this very Secret.
	ours []*x509.Certificate
	// unused runs for an orphan while no stored certificate needs it, and every target
	// has the signer. Its key has the Secret's epoch, so that a restore starts it again.
	unused stopwatch.Set[string]
}

func (o *orphans) update(in *input, sawLoss bool, elapsed time.Duration) {
	s := in.state
	if s == nil {
		o.unused = nil
		return
	}
	o.ours = o.stillOurs(in, sawLoss)

	var unused []string
	if s.Signer != nil && s.Leaf != nil && in.targets.allHold(s.Signer.Cert()) {
		for _, ca := range o.inBundles(in, s) {
			if len(extrasNeeding(in, []*x509.Certificate{ca})) == 0 {
				unused = append(unused, s.Epoch+trust.Fingerprint(ca))
			}
		}
	}
	o.unused = o.unused.Advance(unused, elapsed)
}

// orphanWait allows for a replica that is Overlap behind, and that switches from an
// orphan's certificate only Settle after it has caught up.
func orphanWait(in *input) time.Duration { return in.config.Overlap + in.config.Settle }

// isRemovable says whether ca is an orphan that no replica can be serving under.
func (o *orphans) isRemovable(in *input, ca *x509.Certificate) bool {
	return o.unused[in.state.Epoch+trust.Fingerprint(ca)].Reached(orphanWait(in))
}

func (o *orphans) untilRemovable(in *input) time.Duration { return o.unused.Until(orphanWait(in)) }

// inBundles returns the orphans of s that some target holds.
func (o *orphans) inBundles(in *input, s *format.State) []*x509.Certificate {
	known := o.ours
	if s.Ledger.Searching {
		known = trust.Union(known, ownCAsInOwnBundles(in))
	}
	unpublished := trust.Without(trust.Filter(in.targets.cas, in.naming.IsOwn), s.Published())
	return trust.Filter(unpublished, func(ca *x509.Certificate) bool {
		return trust.Contains(known, ca) || slices.Contains(s.Ledger.Lost, trust.Fingerprint(ca))
	})
}

// stillOurs forgets a CA once it has left the Secret and the bundles.
func (o *orphans) stillOurs(in *input, sawLoss bool) []*x509.Certificate {
	published := trust.Filter(in.state.Published(), in.naming.IsOwn)
	ours := trust.Union(published, o.inBundles(in, in.state))
	if in.targets.anyUnread() {
		ours = trust.Union(ours, o.ours)
	}
	if !sawLoss {
		return ours
	}

	// A restore may have missed a CA that had just been staged, which its lineage gives
	// away. That is evidence only after a loss, because a cluster that was made from our
	// backup has our lineage too. An orphan's lineage is none: it may be another cluster's.
	sharesLineage := func(ca *x509.Certificate) bool {
		lineage := in.naming.Lineage(ca)
		hasIt := func(known *x509.Certificate) bool { return in.naming.Lineage(known) == lineage }
		return lineage != "" && slices.ContainsFunc(published, hasIt)
	}
	return trust.Union(ours, trust.Filter(ownCAsInOwnBundles(in), sharesLineage))
}

// ownCAsInOwnBundles returns the CAs with our subject in the bundles that are not shared.
func ownCAsInOwnBundles(in *input) []*x509.Certificate {
	var cas []*x509.Certificate
	for _, bundle := range in.targets.ourBundles() {
		unseen := trust.Filter(trust.Without(bundle.Recovered, cas), in.naming.IsOwn)
		if len(unseen) > 0 && !in.targets.isShared(bundle) {
			cas = append(cas, unseen...)
		}
	}
	return cas
}

// leftBehind returns the CAs that are taken for those of a Secret which cannot be restored.
func (o *orphans) leftBehind(in *input) []*x509.Certificate {
	cas := trust.Union(o.ours, ownCAsInOwnBundles(in), trust.Filter(in.main.CAs, in.naming.IsOwn))
	for _, extra := range in.extras {
		if extra.IsWritable() {
			cas = trust.Union(cas, trust.Filter(extra.CAs, in.naming.IsOwn))
		}
	}
	if len(cas) > 0 {
		return cas
	}

	// Shared bundles are the last resort. In one that no rotator here has written, a CA
	// with our subject is another cluster's.
	for t, bundle := range in.targets.ourBundles() {
		if t.WrittenByUs() {
			cas = trust.Union(cas, trust.Filter(bundle.Recovered, in.naming.IsOwn))
		}
	}
	return cas
}

// lostFor returns [format.Ledger.Lost] and Searching for s, which is about to be stored.
// A CA leaves that list when it has left the bundles: if it comes back, it was another cluster's.
func (o *orphans) lostFor(in *input, s *format.State) (lost []string, searching bool) {
	published := s.Published()
	lost = s.Ledger.Lost
	if in.state == nil {
		lost = issue.AppendMissing(lost, slices.Concat(in.main.Named, trust.Fingerprints(o.ours))...)
	}
	if s.Ledger.Searching {
		lost = issue.AppendMissing(lost, trust.Fingerprints(ownCAsInOwnBundles(in))...)
		// Until a target has our newest CA, a patch from before the loss may still land.
		searching = !in.targets.allHold(published[len(published)-1])
	}
	if len(lost) == 0 {
		return nil, searching
	}

	publishedIDs := trust.Fingerprints(published)
	heldIDs := trust.Fingerprints(trust.Filter(in.targets.cas, in.naming.IsOwn))
	anyUnread := in.targets.anyUnread()
	return slices.DeleteFunc(slices.Clone(lost), func(id string) bool {
		mayBeHeld := anyUnread || slices.Contains(heldIDs, id)
		return !mayBeHeld || slices.Contains(publishedIDs, id)
	}), searching
}
