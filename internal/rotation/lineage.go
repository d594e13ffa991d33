package rotation

import (
	"crypto/rand"
	"crypto/x509"
	"slices"
	"strings"

	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/pki/trust"
)

// Another cluster may run the same operator under the same names, so a CA's
// subject says only that it may be ours. This file finds out which ones are.

// A line is the mark that a CA hands on to its successors. Adopted CAs, and those
// of earlier releases, have none.
type line string

// continued begins a line that follows a CA with no mark.
const continued = "_"

func newLine() line { return line(rand.Text()[:8]) }

func (c *Config) lineOf(ca *x509.Certificate) line {
	if words := strings.Fields(ca.Subject.CommonName); c.owns(ca) && len(words) == 5 {
		return line(words[4])
	}
	return ""
}

func (c *Config) lineAfter(ca *x509.Certificate) line {
	if l := c.lineOf(ca); l != "" {
		return l
	}
	return continued + newLine()
}

// mayFollow is false if ca cannot be a successor of any of cas.
func (c *Config) mayFollow(ca *x509.Certificate, cas []*x509.Certificate) bool {
	l := c.lineOf(ca)
	return slices.ContainsFunc(cas, func(earlier *x509.Certificate) bool {
		return c.lineOf(earlier) == l || c.lineOf(earlier) == "" && strings.HasPrefix(string(l), continued)
	})
}

// orphans are the CAs in the bundles that are known to be ours and that s does
// not publish, as the loss of a Secret leaves behind.
func (d *decision) orphans(s *State) []*x509.Certificate {
	published, searched := s.Published(), []*x509.Certificate(nil)
	if s.ledger.Searching {
		searched = d.ownBundleCAs()
	}
	return filter(d.targetCAs, func(ca *x509.Certificate) bool {
		return d.owns(ca) && !contains(published, ca) &&
			(contains(d.memory.ours, ca) || contains(searched, ca) || slices.Contains(s.ledger.Lost, fingerprint(ca)))
	})
}

// stillOurs returns the CAs that this replica knows to be ours, while they matter.
func (d *decision) stillOurs(s *State) []*x509.Certificate {
	published := filter(s.Published(), d.owns)
	ours := trust.Union(published, d.orphans(s))
	if d.anyUnread() {
		ours = trust.Union(ours, d.memory.ours)
	}
	// A restore may have missed a staged CA. Without one our line is no evidence,
	// since a cluster that was made from our backup has it too. Nor is an orphan's,
	// which may be another cluster's.
	if !d.memory.sawLoss {
		return ours
	}
	return trust.Union(ours, filter(d.ownBundleCAs(), func(ca *x509.Certificate) bool {
		l := d.lineOf(ca)
		return l != "" && slices.ContainsFunc(published, func(known *x509.Certificate) bool { return d.lineOf(known) == l })
	}))
}

// ownBundleCAs are the CAs with our subject in the bundles of our own hosts.
func (d *decision) ownBundleCAs() []*x509.Certificate {
	var cas []*x509.Certificate
	for _, t := range d.targets {
		for _, slot := range t.Ours {
			if unseen := filter(slot.Recovered, func(ca *x509.Certificate) bool { return d.owns(ca) && !contains(cas, ca) }); len(unseen) > 0 && !d.isShared(slot) {
				cas = append(cas, unseen...)
			}
		}
	}
	return cas
}

// leftBehind returns the CAs to take for those of a Secret of which nothing is left.
func (d *decision) leftBehind() []*x509.Certificate {
	cas := trust.Union(d.memory.ours, d.ownBundleCAs(), filter(d.view.Main.CAs, d.owns))
	for _, extra := range d.view.Extras {
		if extra.ReadErr == nil && extra.Refusal == nil {
			cas = trust.Union(cas, filter(extra.CAs, d.owns))
		}
	}
	if len(cas) > 0 {
		return cas
	}
	// A shared bundle that no rotator here has written has another cluster's.
	for _, t := range d.targets {
		for _, slot := range t.Ours {
			if t.Object.WrittenByUs() {
				cas = trust.Union(cas, filter(slot.Recovered, d.owns))
			}
		}
	}
	return cas
}

// lostFor returns the ledger's list of lost CAs. A CA leaves it when it has left
// the bundles: if it comes back, it was another cluster's.
func (d *decision) lostFor(s *State) (lost []string, searching bool) {
	lost = s.ledger.Lost
	if d.state == nil {
		lost = appendMissing(lost, slices.Concat(d.view.Main.named, fingerprints(d.memory.ours)))
	}
	if s.ledger.Searching {
		lost = appendMissing(lost, fingerprints(d.ownBundleCAs()))
		// Until a target has our CA, a patch from before the loss may still land.
		newest := s.Published()[len(s.Published())-1]
		searching = d.anyWithSay(func(t target.Assessment) bool { return !holds(t, newest) })
	}
	if len(lost) == 0 {
		return nil, searching
	}
	published, held := fingerprints(s.Published()), fingerprints(filter(d.targetCAs, d.owns))
	return slices.DeleteFunc(slices.Clone(lost), func(id string) bool {
		return slices.Contains(published, id) || !slices.Contains(held, id) && !d.anyUnread()
	}), searching
}

func (d *decision) anyUnread() bool {
	return slices.ContainsFunc(d.targets, func(t target.Assessment) bool { return t.ReadErr != nil })
}
