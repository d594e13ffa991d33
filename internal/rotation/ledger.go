package rotation

import (
	"crypto/x509"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/internal/rotation/format"
	"github.com/livecert/livecert/internal/rotation/issue"
	"github.com/livecert/livecert/internal/rotation/stopwatch"
)

const (
	// maxLedgerBundles keeps a selector's objects from filling the Secret. An adopted CA
	// stays in a bundle that is not listed.
	maxLedgerBundles = 4096
	// ledgerPause keeps a burst of new objects from looking like a fight over the Secret.
	ledgerPause = time.Second
)

// A bookkeeper keeps the Secret's [format.Ledger], so that an adopted CA is later removed
// from the shared bundles that the rotator put it in, and from no other.
type bookkeeper struct {
	// unrecorded are the additions that this replica has seen to be needed, and that the
	// ledger does not have yet. A patch does not wait for the ledger, so another replica
	// may have taken the CA for one that was always there.
	unrecorded map[addition]bool
	// unchanged runs for the present resourceVersion of the CA's Secret.
	unchanged stopwatch.Set[string]
}

// An addition is an adopted CA, by its fingerprint, in a shared bundle, by its ID.
type addition struct{ ca, bundle string }

func (k *bookkeeper) update(in *input, elapsed time.Duration) {
	if in.state == nil {
		k.unchanged = nil
		return
	}
	k.unrecorded = k.unrecordedIn(in, in.state)
	k.unchanged = k.unchanged.Advance([]string{in.main.Object.ResourceVersion}, elapsed)
}

// decide gives the ledger a write of its own, for when no other is due.
func (k *bookkeeper) decide(in *input, o *orphans) decision {
	s := in.state
	if k.ledgerFor(in, s, o).Equal(s.Ledger) {
		return decision{}
	}
	if unchanged := k.unchanged[in.main.Object.ResourceVersion]; !unchanged.Reached(ledgerPause) {
		return decision{requeueAfter: unchanged.Until(ledgerPause)}
	}
	return store(withLeaf(s, s.Leaf), ReasonLedger, "Saved which CAs are ours to remove")
}

// ledgerFor returns the ledger of s, brought up to date with the bundles.
func (k *bookkeeper) ledgerFor(in *input, s *format.State, o *orphans) format.Ledger {
	adopted := trust.Filter(s.Published(), in.naming.IsAdopted)
	stored := s.Ledger
	if s.Emergency {
		stored = revoke(in, s, adopted)
	}

	ledger := format.Ledger{Added: map[string]map[string]bool{}, Revoked: stored.Revoked}
	for id, bundles := range stored.Added {
		if slices.Contains(s.Retired, id) {
			ledger.Added[id] = stillToRemove(in, id, bundles)
		}
	}
	unrecorded := k.unrecordedIn(in, s)
	for _, id := range trust.Fingerprints(adopted) {
		ledger.Added[id] = withNewBundles(in, id, stored.Added[id], unrecorded)
	}
	maps.DeleteFunc(ledger.Added, func(_ string, bundles map[string]bool) bool { return len(bundles) == 0 })
	ledger.Lost, ledger.Searching = o.lostFor(in, s)
	return ledger
}

// unrecordedIn goes by the first sight of each bundle, so that to repair a wiped one
// does not make its CAs ours.
func (k *bookkeeper) unrecordedIn(in *input, s *format.State) map[addition]bool {
	unrecorded := map[addition]bool{}
	for _, ca := range trust.Filter(s.Published(), in.naming.IsAdopted) {
		id := trust.Fingerprint(ca)
		for bundle, cas := range sharedBundles(in) {
			isRecorded, isListed := s.Ledger.Added[id][bundle]
			isNeeded := !isListed && !trust.Contains(cas, ca)
			wasNeeded := k.unrecorded[addition{id, bundle}]
			if !isRecorded && (isNeeded || wasNeeded) {
				unrecorded[addition{id, bundle}] = true
			}
		}
	}
	return unrecorded
}

// withNewBundles returns the ledger's entry for an adopted CA that is published.
func withNewBundles(in *input, id string, stored map[string]bool, unrecorded map[addition]bool) map[string]bool {
	bundles := map[string]bool{}
	maps.Copy(bundles, stored)
	for bundle := range sharedBundles(in) {
		added, isListed := bundles[bundle]
		if isListed || len(bundles) < maxLedgerBundles {
			bundles[bundle] = added || unrecorded[addition{id, bundle}]
		}
	}
	return bundles
}

// stillToRemove returns the ledger's entry for an adopted CA that is retired. It is nil
// once the CA has left the shared bundles, which also ends the ban of an emergency.
func stillToRemove(in *input, id string, stored map[string]bool) map[string]bool {
	bundles := maps.Clone(stored)
	mayRemain := in.targets.anyUnread()
	for bundle, cas := range sharedBundles(in) {
		if slices.Contains(trust.Fingerprints(cas), id) {
			mayRemain = true
		} else if bundles[bundle] {
			// The CA has been removed there, so whoever puts it back has a use for it.
			bundles[bundle] = false
		}
	}
	if !mayRemain {
		return nil
	}
	return bundles
}

// revoke returns the ledger of s with cas to go from every shared bundle. So are the
// adopted CAs that were retired earlier, since nobody knows when a key was stolen.
func revoke(in *input, s *format.State, cas []*x509.Certificate) format.Ledger {
	ledger := s.Ledger
	ledger.Added = map[string]map[string]bool{}
	maps.Copy(ledger.Added, s.Ledger.Added)
	for bundle, held := range sharedBundles(in) {
		for _, ca := range trust.Filter(held, in.naming.IsAdopted) {
			id := trust.Fingerprint(ca)
			mustGo := trust.Contains(cas, ca) || s.IsRetired(ca)
			if mustGo && len(ledger.Added[id]) == 0 {
				ledger.Added[id] = map[string]bool{bundle: false}
			}
		}
	}
	ledger.Revoked = issue.AppendMissing(ledger.Revoked, trust.Fingerprints(cas)...)
	ledger.Revoked = issue.AppendMissing(ledger.Revoked, slices.Sorted(maps.Keys(ledger.Added))...)
	return ledger
}

// sharedBundles yields the ID and the CAs of each.
func sharedBundles(in *input) iter.Seq2[string, []*x509.Certificate] {
	return func(yield func(string, []*x509.Certificate) bool) {
		for t, bundle := range in.targets.ourBundles() {
			if !in.targets.isShared(bundle) {
				continue
			}
			if !yield(format.BundleID(t.Spec, bundle), bundle.Recovered) {
				return
			}
		}
	}
}
