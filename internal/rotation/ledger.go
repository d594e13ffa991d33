package rotation

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/livecert/livecert/internal/kube/target"
)

const (
	// maxLedgerBundles keeps a selector's members from filling the Secret. In a
	// bundle that is not listed, an adopted CA stays.
	maxLedgerBundles = 4096
	// ledgerPause keeps a burst of new members from looking like a fight over the Secret.
	ledgerPause = time.Second
)

// A ledger is the evidence for removing a CA from a bundle, where the record
// alone is none. It names CAs by fingerprint. Without it, such a CA stays.
type ledger struct {
	// Added says of each adopted CA, for each shared bundle, whether we put it there.
	Added map[string]map[string]bool `json:"added,omitempty"`
	// Revoked are the adopted CAs that an emergency takes out of shared bundles too.
	Revoked []string `json:"revoked,omitempty"`
	// Lost are the CAs that a lost Secret left in the bundles.
	Lost []string `json:"lost,omitempty"`
	// Searching is set from a loss until Lost is complete.
	Searching bool `json:"searching,omitempty"`
}

// encode returns nil for an empty ledger.
func (l ledger) encode() ([]byte, error) {
	if l.equal(ledger{}) {
		return nil, nil
	}
	data, err := json.Marshal(l)
	if err != nil {
		return nil, fmt.Errorf("encode %s: %w", keyLedger, err)
	}
	return data, nil
}

func (l ledger) equal(other ledger) bool {
	return maps.EqualFunc(l.Added, other.Added, maps.Equal) && slices.Equal(l.Revoked, other.Revoked) &&
		slices.Equal(l.Lost, other.Lost) && l.Searching == other.Searching
}

// mayRemove says whether a retired, adopted CA is to go from a shared bundle.
func (l ledger) mayRemove(ca *x509.Certificate, bundle string) bool {
	id := fingerprint(ca)
	return l.Added[id][bundle] || slices.Contains(l.Revoked, id) && len(l.Added[id]) > 0
}

// MustGo says whether the rotator is to remove ca from one bundle of a target.
// A retired CA that was adopted may stay where other servers rely on it.
func (in *Inspection) MustGo(ca *x509.Certificate, spec target.Spec, slot target.Bundle) bool {
	callsUs := slot.Host != "" && in.Leaf != nil && covers(in.Leaf.Cert(), slot.Host)
	return in.isRetired(ca) && !contains(in.Published(), ca) && (in.Issued(ca) || callsUs || in.ledger.mayRemove(ca, bundleID(spec, slot)))
}

// OtherCAs returns the CAs that an entry which calls this server trusts, and that
// the rotator neither publishes nor is about to remove. It is nil for any other entry.
func (in *Inspection) OtherCAs(slot target.Bundle) []*x509.Certificate {
	if slot.Host == "" || in.Leaf == nil || !covers(in.Leaf.Cert(), slot.Host) {
		return nil
	}
	return filter(slot.Trusted, func(ca *x509.Certificate) bool { return !in.Knows(ca) })
}

// isShared says whether other servers may rely on a bundle: it names no host, or none of ours.
func (d *decision) isShared(slot target.Bundle) bool { return slot.Host == "" || !d.covered(slot.Host) }

func bundleID(spec target.Spec, slot target.Bundle) string {
	sum := sha256.Sum256([]byte(spec.String() + " " + slot.Name))
	return hex.EncodeToString(sum[:8])
}

// sharedBundles yields the ID and the CAs of each.
func (d *decision) sharedBundles() iter.Seq2[string, []*x509.Certificate] {
	return func(yield func(string, []*x509.Certificate) bool) {
		for _, t := range d.targets {
			for _, slot := range t.Ours {
				if d.isShared(slot) && !yield(bundleID(t.Spec, slot), slot.Recovered) {
					return
				}
			}
		}
	}
}

func (d *decision) adoptedCAs(s *State) []*x509.Certificate {
	return filter(s.Published(), func(ca *x509.Certificate) bool { return !d.owns(ca) })
}

// A placing is an adopted CA in a shared bundle.
type placing struct{ ca, bundle string }

// unrecordedPlacings returns those that this replica has seen to be needed, and
// the ledger does not have yet. The patch does not wait for the ledger, so
// another replica may take the CA for one that was always there.
func (d *decision) unrecordedPlacings(s *State) map[placing]bool {
	placings := map[placing]bool{}
	for _, ca := range d.adoptedCAs(s) {
		id := fingerprint(ca)
		for bundle, cas := range d.sharedBundles() {
			p := placing{id, bundle}
			if added, listed := s.ledger.Added[id][bundle]; !added && (d.memory.placings[p] || !listed && !contains(cas, ca)) {
				placings[p] = true
			}
		}
	}
	return placings
}

// ledgerFor brings the ledger of s up to date with the bundles.
func (d *decision) ledgerFor(s *State) ledger {
	next := *s
	if s.Emergency {
		next.ledger = d.revoke(s, d.adoptedCAs(s))
	}
	l := ledger{Added: d.addedFor(&next), Revoked: next.ledger.Revoked}
	l.Lost, l.Searching = d.lostFor(s)
	return l
}

// addedFor goes by the first sight of each bundle, so that to repair a wiped one
// does not make its CAs ours.
func (d *decision) addedFor(s *State) map[string]map[string]bool {
	added := map[string]map[string]bool{}
	for id, bundles := range s.ledger.Added {
		if !slices.Contains(s.Retired, id) || len(bundles) == 0 {
			continue
		}
		added[id] = maps.Clone(bundles)
		remains := d.anyUnread()
		for bundle, cas := range d.sharedBundles() {
			// Once it has been removed, whoever puts it back has a use for it.
			if slices.ContainsFunc(cas, func(ca *x509.Certificate) bool { return fingerprint(ca) == id }) {
				remains = true
			} else if bundles[bundle] {
				added[id][bundle] = false
			}
		}
		if !remains {
			delete(added, id)
		}
	}
	placings := d.unrecordedPlacings(s)
	for _, ca := range d.adoptedCAs(s) {
		id, bundles := fingerprint(ca), map[string]bool{}
		maps.Copy(bundles, s.ledger.Added[id])
		for bundle := range d.sharedBundles() {
			if was, listed := bundles[bundle]; listed || len(bundles) < maxLedgerBundles {
				bundles[bundle] = was || placings[placing{id, bundle}]
			}
		}
		if len(bundles) > 0 {
			added[id] = bundles
		}
	}
	return added
}

// revoke includes CAs that were replaced earlier: nobody knows when a key was stolen.
func (d *decision) revoke(s *State, cas []*x509.Certificate) ledger {
	l := s.ledger
	l.Added = map[string]map[string]bool{}
	maps.Copy(l.Added, s.ledger.Added)
	for bundle, held := range d.sharedBundles() {
		for _, ca := range held {
			if isRevoked := contains(cas, ca) || !d.owns(ca) && s.isRetired(ca); isRevoked && len(l.Added[fingerprint(ca)]) == 0 {
				l.Added[fingerprint(ca)] = map[string]bool{bundle: false}
			}
		}
	}
	l.Revoked = appendMissing(l.Revoked, slices.Concat(fingerprints(cas), slices.Sorted(maps.Keys(l.Added))))
	return l
}

// planLedger gives the ledger a write of its own, if no other is planned.
func (d *decision) planLedger(s *State) {
	if d.plan.Main == nil && d.memory.lasted(d.unchangedFact(), ledgerPause) && !d.ledgerFor(s).equal(s.ledger) {
		d.write(withLeaf(s, s.Leaf), ReasonCheckpoint, "Saved which CAs are ours to remove")
	}
}
