package retention

import (
	"crypto/x509"
	"slices"
	"strings"
	"time"

	"github.com/livecert/livecert/cabundle/internal/record"
	"github.com/livecert/livecert/internal/pki/trust"
)

const (
	// maxRemoved is how many removed CAs a ledger remembers, so that the return of
	// one is an objection, and is reported.
	maxRemoved = 8
	// maxNames keeps a certificate with very many from filling the record.
	maxNames = 8
)

// ledgers are some of a record's, to be edited in place.
type ledgers []*record.Ledger

// A book is a record as one server sees it. Each list includes the one before.
type book struct {
	*record.Record
	// own list what it needs.
	own ledgers
	// droppable are those in which it marks what it does not.
	droppable ledgers
	// binding must all have dropped a CA before it goes.
	binding ledgers
}

// open sorts the ledgers of stored, after adding those that the server lacks:
// one for each host, so that any two replicas which write a bundle share one.
func (r *Replica) open(stored *record.Record, o Object) book {
	leaf := r.source.Chains[0][0]
	for _, slot := range o.Slots {
		if !slices.ContainsFunc(stored.Ledgers, func(l record.Ledger) bool { return r.owns(l, o) && (slot.Host == "" || slot.Host == l.Host) }) {
			l := record.Ledger{Target: o.Name, Entry: slot.Name, Host: slot.Host}
			if l.Host == "" {
				l.Host, l.Names = namesOf(leaf)[0], moreNamesOf(leaf)
			}
			stored.Ledgers = append(stored.Ledgers, l)
		}
	}
	b := book{Record: stored}
	for i := range stored.Ledgers {
		switch l := &stored.Ledgers[i]; {
		case l.Target != o.Name:
		case r.owns(*l, o):
			b.own = append(b.own, l)
		case o.Slots[0].Host != "":
		case l.Host == "" && len(leaf.DNSNames)+len(leaf.IPAddresses) == 0:
			// Releases from before objections gave such a server's ledger no name.
			b.droppable = append(b.droppable, l)
		default:
			// A bundle with no host may serve several servers with the same CA.
			b.binding = append(b.binding, l)
		}
	}
	b.droppable = append(b.droppable, b.own...)
	b.binding = append(b.binding, b.droppable...)
	return b
}

// isAtRisk says whether the CA has a mark that none of the server's own entries outweighs.
func (b book) isAtRisk(id string) bool {
	deciding := b.own
	if len(b.own.entries(id)) == 0 {
		deciding = b.binding
	}
	marks, _ := deciding.marks(id)
	return len(marks) > 0
}

// owns tells our ledgers from those of other servers that share the object.
func (r *Replica) owns(l record.Ledger, o Object) bool {
	sharesName := r.names[l.Host] || slices.ContainsFunc(l.Names, func(name string) bool { return r.names[name] })
	return l.Target == o.Name && l.Host != "" && !slices.Contains(o.OtherEntries, l.Entry) &&
		(sharesName || slices.ContainsFunc(o.Slots, func(slot Slot) bool { return slot.Host == l.Host }))
}

// namesOf returns what tells one server from another. It is never empty.
func namesOf(leaf *x509.Certificate) []string {
	if names := slices.DeleteFunc(trust.AltNames(leaf), func(name string) bool { return name == "" }); len(names) > 0 {
		return names
	}
	return []string{"subject:" + leaf.Subject.String()}
}

// moreNamesOf leaves out what unrelated servers may have in common: short names,
// those of the loopback, and addresses, which pass from pod to pod.
func moreNamesOf(leaf *x509.Certificate) (names []string) {
	for i, name := range leaf.DNSNames {
		if i > 0 && len(names) < maxNames && strings.Contains(name, ".") && !strings.HasPrefix(name, "localhost.") {
			names = append(names, name)
		}
	}
	return names
}

// entries returns those for the CA with the fingerprint id. They are valid until the next list.
func (ls ledgers) entries(id string) (entries []*record.CA) {
	for _, l := range ls {
		for i := range l.CAs {
			if l.CAs[i].SHA256 == id {
				entries = append(entries, &l.CAs[i])
			}
		}
	}
	return entries
}

// marks returns the entries for id that are marked, and whether that is all of them.
func (ls ledgers) marks(id string) (marks []record.CA, all bool) {
	entries := ls.entries(id)
	for _, entry := range entries {
		if entry.IsMarked() {
			marks = append(marks, *entry)
		}
	}
	return marks, len(marks) == len(entries)
}

// list adds an entry for id wherever there is none, and says whether it had to.
func (ls ledgers) list(id string, now time.Time) (added bool) {
	for _, l := range ls {
		if !slices.ContainsFunc(l.CAs, func(ca record.CA) bool { return ca.SHA256 == id }) {
			l.CAs, added = append(l.CAs, record.CA{SHA256: id, Added: now.Truncate(time.Second)}), true
		}
	}
	return added
}

// lastKept returns the stamp of the latest objection for id, or zero.
func (ls ledgers) lastKept(id string) (last time.Time) {
	for _, entry := range ls.entries(id) {
		if entry.Kept.After(last) {
			last = entry.Kept
		}
	}
	return last
}

// object clears the marks on id. With a stamp in whole seconds, that never makes
// the record longer, so there is always room for it.
func (ls ledgers) object(id string, now time.Time) {
	stamp := now.Truncate(time.Second)
	if last := ls.lastKept(id); !stamp.After(last) {
		stamp = last.Add(time.Second)
	}
	for _, entry := range ls.entries(id) {
		if entry.IsMarked() {
			entry.Dropped, entry.Overlap, entry.Kept = time.Time{}, 0, stamp
		}
	}
}

// forgetRemoved keeps the last few entries of CAs that are marked and gone.
func (ls ledgers) forgetRemoved(keep int, present map[string]*x509.Certificate) {
	for _, l := range ls {
		removed := 0
		for i, ca := range slices.Backward(l.CAs) {
			if ca.IsMarked() && present[ca.SHA256] == nil {
				if removed++; removed > keep {
					l.CAs = slices.Delete(l.CAs, i, i+1)
				}
			}
		}
	}
}
