package retention

import (
	"crypto/x509"
	"slices"
	"strings"
	"time"

	"github.com/livecert/livecert/cabundle/internal/record"
	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/pki/trust"
)

const (
	// maxRemoved is how many removed CAs a server's list remembers, so that the
	// return of one counts as a veto, and is reported.
	maxRemoved = 8
	// maxNames keeps a certificate with very many names from filling the record.
	maxNames = 8
)

// servers are some of the lists in a record, to be edited in place.
type servers []*record.Server

// findServers returns this server's lists in stored, and all the lists that must
// agree before a CA leaves its bundles. It first adds those that the server lacks:
// one for each host, so that any two replicas which write a bundle share a list.
func (r *Replica) findServers(stored *record.Record, object *target.Assessment) (own, sharing servers) {
	for _, b := range object.Ours {
		isListed := slices.ContainsFunc(stored.Ledgers, func(s record.Server) bool {
			return r.isOwn(s, object) && (b.Host == "" || b.Host == s.Host)
		})
		if !isListed {
			stored.Ledgers = append(stored.Ledgers, r.newServer(object, b))
		}
	}
	// A bundle that names no host may serve several servers with the same CA.
	isShared := object.Ours[0].Host == ""
	for i := range stored.Ledgers {
		s := &stored.Ledgers[i]
		if r.isOwn(*s, object) {
			own = append(own, s)
		} else if isShared && s.Target == object.Spec.String() {
			sharing = append(sharing, s)
		}
	}
	return own, append(sharing, own...)
}

func (r *Replica) newServer(object *target.Assessment, b target.Bundle) record.Server {
	s := record.Server{Target: object.Spec.String(), Entry: b.Name, Host: b.Host}
	if b.Host == "" {
		leaf := r.outcome.Chains[0][0]
		s.Host = namesOf(leaf)[0]
		s.Names = moreNamesOf(leaf)
	}
	return s
}

// isOwn tells this server's lists from those of other servers that share the object.
func (r *Replica) isOwn(s record.Server, object *target.Assessment) bool {
	if s.Target != object.Spec.String() || s.Host == "" {
		return false
	}
	isItsEntry := func(b target.Bundle) bool { return b.Name == s.Entry }
	if slices.ContainsFunc(object.Bundles, isItsEntry) && !slices.ContainsFunc(object.Ours, isItsEntry) {
		return false // The entry calls another server now.
	}
	return r.names[s.Host] ||
		slices.ContainsFunc(s.Names, func(name string) bool { return r.names[name] }) ||
		slices.ContainsFunc(object.Ours, func(b target.Bundle) bool { return b.Host == s.Host })
}

// namesOf returns what tells one server from another. It is never empty.
func namesOf(leaf *x509.Certificate) []string {
	names := slices.DeleteFunc(trust.AltNames(leaf), func(name string) bool { return name == "" })
	if len(names) == 0 {
		return []string{"subject:" + leaf.Subject.String()}
	}
	return names
}

// moreNamesOf leaves out what unrelated servers may have in common: short names,
// those of the loopback, and addresses, which pass from pod to pod.
func moreNamesOf(leaf *x509.Certificate) []string {
	var names []string
	for i, name := range leaf.DNSNames {
		isDistinctive := strings.Contains(name, ".") && !strings.HasPrefix(name, "localhost.")
		if i > 0 && isDistinctive && len(names) < maxNames {
			names = append(names, name)
		}
	}
	return names
}

// entries returns those for one CA. They are valid until the next call of add.
func (list servers) entries(fingerprint string) []*record.CA {
	var entries []*record.CA
	for _, s := range list {
		for i := range s.CAs {
			if s.CAs[i].SHA256 == fingerprint {
				entries = append(entries, &s.CAs[i])
			}
		}
	}
	return entries
}

// proposals returns the entries that propose a CA's removal, and whether all its entries do.
func (list servers) proposals(fingerprint string) (proposals []record.CA, unanimous bool) {
	entries := list.entries(fingerprint)
	for _, entry := range entries {
		if entry.IsDropped() {
			proposals = append(proposals, *entry)
		}
	}
	return proposals, len(proposals) == len(entries)
}

// add lists a CA wherever it is not listed, and says whether it had to.
func (list servers) add(fingerprint string, now time.Time) (added bool) {
	for _, s := range list {
		if !slices.ContainsFunc(s.CAs, func(ca record.CA) bool { return ca.SHA256 == fingerprint }) {
			s.CAs = append(s.CAs, record.CA{SHA256: fingerprint, Added: now.Truncate(time.Second)})
			added = true
		}
	}
	return added
}

// lastVeto returns the stamp of the latest veto for a CA, or zero.
func (list servers) lastVeto(fingerprint string) time.Time {
	var last time.Time
	for _, entry := range list.entries(fingerprint) {
		if entry.Kept.After(last) {
			last = entry.Kept
		}
	}
	return last
}

// veto cancels the pending removal of a CA. With a stamp in whole seconds, that
// never makes the record longer, so there is always room for it.
func (list servers) veto(fingerprint string, now time.Time) {
	stamp := now.Truncate(time.Second)
	if last := list.lastVeto(fingerprint); !stamp.After(last) {
		stamp = last.Add(time.Second) // The others know a new veto by a new stamp.
	}
	for _, entry := range list.entries(fingerprint) {
		if entry.IsDropped() {
			entry.Dropped = time.Time{}
			entry.Overlap = 0
			entry.Kept = stamp
		}
	}
}

// forgetRemoved deletes all but the last keep entries of CAs that have been removed.
func (list servers) forgetRemoved(keep int, present map[string]*x509.Certificate) {
	for _, s := range list {
		removed := 0
		for i, ca := range slices.Backward(s.CAs) {
			if !ca.IsDropped() || present[ca.SHA256] != nil {
				continue
			}
			removed++
			if removed > keep {
				s.CAs = slices.Delete(s.CAs, i, i+1)
			}
		}
	}
}
