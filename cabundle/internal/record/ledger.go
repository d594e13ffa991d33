package record

import (
	"crypto/x509"
	"slices"
	"time"
)

// maxRemoved is how many removed CAs a ledger remembers.
const maxRemoved = 8

// A Source is what one replica knows of its source.
type Source struct {
	CAs []*x509.Certificate
	// Previous is what this replica had before CAs. It is empty in a new one.
	Previous []*x509.Certificate
	// Proven is what it had when the targets last accepted its source's certificate.
	Proven []*x509.Certificate
	// Seen is when this replica first had CAs.
	Seen time.Time
	// Issued is when its certificate became valid.
	Issued time.Time
}

// Leads says whether s is newer than what the ledger goes by, so that the CAs
// which s lacks have been dropped. Otherwise s is the same, or late. Since
// leading moves the ledger's Seen or Issued up to its own, no source leads twice.
// The CAs in bundle are those of the target.
func (l Ledger) Leads(s Source, bundle []*x509.Certificate) bool {
	if len(l.CAs) == 0 {
		return true
	}
	if l.IsCurrent(s.CAs) {
		return false
	}
	var bringsNew, bringsOld bool
	var latest time.Time
	for _, ca := range s.CAs {
		switch entry := l.find(ca); {
		case entry == nil && !slices.ContainsFunc(bundle, ca.Equal):
			bringsNew = true
		case entry == nil || !entry.Dropped.IsZero():
			bringsOld = true
		default:
			latest = later(latest, entry.Added)
		}
	}
	switch {
	case bringsNew && !bringsOld && s.Issued.After(l.Issued):
		return true
	case !s.Seen.After(l.Seen):
		return false
	case l.IsCurrent(s.Previous):
		return true // It saw the change happen, so even a step back is news.
	case bringsOld || s.Issued.Before(l.Issued):
		return false
	default:
		// A source that only lacks the latest CA may not have got it yet.
		return bringsNew || !slices.ContainsFunc(l.CAs, func(ca CA) bool { return ca.Dropped.IsZero() && ca.Added.After(latest) })
	}
}

// Lead returns the ledger that goes by s.
func (l Ledger) Lead(s Source, now time.Time, overlap time.Duration) Ledger {
	l.Seen, l.Issued, l.CAs = later(l.Seen, s.Seen), s.Issued, slices.Clone(l.CAs)
	for i, ca := range l.CAs {
		if ca.Dropped.IsZero() || holds(s.Previous, ca) || holds(s.Proven, ca) {
			l.CAs[i].Dropped = now
		}
	}
	for _, ca := range s.CAs {
		if entry := l.find(ca); entry != nil {
			entry.Dropped = time.Time{}
		} else {
			l.CAs = append(l.CAs, CA{SHA256: fingerprint(ca), Added: l.Seen})
		}
	}
	removed := 0
	for i, ca := range slices.Backward(l.CAs) {
		if ca.isDue(now, overlap) {
			if removed++; removed > maxRemoved {
				l.CAs = slices.Delete(l.CAs, i, i+1)
			}
		}
	}
	return l.Follow(s)
}

// Follow returns the ledger in which the CAs of s, which does not lead, count
// as dropped no earlier than s got them. So every replica has one overlap, and
// no more, in which to catch up. Whatever s may inject gets listed.
func (l Ledger) Follow(s Source) Ledger {
	l.CAs = slices.Clone(l.CAs)
	for i, ca := range slices.Concat(s.CAs, s.Proven) {
		if entry := l.find(ca); entry == nil {
			l.CAs = append(l.CAs, CA{SHA256: fingerprint(ca), Added: s.Seen, Dropped: later(l.Seen, s.Seen)})
		} else if i < len(s.CAs) && !entry.Dropped.IsZero() {
			entry.Dropped = later(entry.Dropped, s.Seen)
		}
	}
	return l
}

// IsDue says whether ca is one of the ledger's, and was dropped at least overlap ago.
func (l Ledger) IsDue(ca *x509.Certificate, now time.Time, overlap time.Duration) bool {
	entry := l.find(ca)
	return entry != nil && entry.isDue(now, overlap)
}

// Wants says whether ca is one of the ledger's, and not due.
func (l Ledger) Wants(ca *x509.Certificate, now time.Time, overlap time.Duration) bool {
	return l.find(ca) != nil && !l.IsDue(ca, now, overlap)
}

// IsIn says whether bundle holds any CA that has not been dropped.
func (l Ledger) IsIn(bundle []*x509.Certificate) bool {
	return slices.ContainsFunc(l.CAs, func(ca CA) bool { return ca.Dropped.IsZero() && holds(bundle, ca) })
}

// NextDue returns when IsDue next changes, or zero.
func (l Ledger) NextDue(now time.Time, overlap time.Duration) (next time.Time) {
	for _, ca := range l.CAs {
		if due := ca.Dropped.Add(overlap); due.After(now) && (next.IsZero() || due.Before(next)) {
			next = due
		}
	}
	return next
}

func (ca CA) isDue(now time.Time, overlap time.Duration) bool {
	return !ca.Dropped.IsZero() && !now.Before(ca.Dropped.Add(overlap))
}

// IsCurrent says whether cas are exactly those that have not been dropped.
func (l Ledger) IsCurrent(cas []*x509.Certificate) bool {
	return !slices.ContainsFunc(cas, func(ca *x509.Certificate) bool { return l.find(ca) == nil }) &&
		!slices.ContainsFunc(l.CAs, func(ca CA) bool { return ca.Dropped.IsZero() != holds(cas, ca) })
}

func (l Ledger) find(ca *x509.Certificate) *CA {
	want := fingerprint(ca)
	if i := slices.IndexFunc(l.CAs, func(entry CA) bool { return entry.SHA256 == want }); i >= 0 {
		return &l.CAs[i]
	}
	return nil
}

func holds(cas []*x509.Certificate, entry CA) bool {
	return slices.ContainsFunc(cas, func(ca *x509.Certificate) bool { return fingerprint(ca) == entry.SHA256 })
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
