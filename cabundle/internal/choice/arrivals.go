package choice

import (
	"crypto/x509"
	"slices"
	"time"
)

// arrivals remembers when each CA that was seen to arrive in an entry will have
// been there for Settle.
type arrivals struct{ entries map[entryID]held }

type entryID struct{ target, entry string }

type held struct {
	cas []*x509.Certificate
	// settlesAt is keyed by DER.
	settlesAt map[string]time.Time
}

// observe takes what the entries hold now. A CA that is new settles at settlesAt.
func (a *arrivals) observe(entries []entry, settlesAt time.Time) {
	past := a.entries
	a.entries = make(map[entryID]held, len(entries))
	for _, e := range entries {
		id := entryID{e.target.Name, e.name}
		a.entries[id] = past[id].then(e.Bundle.CAs(), settlesAt)
	}
}

// then takes an entry's first CAs as settled. Either they were there before we
// looked, or the entry trusted nothing that could be served meanwhile.
func (h held) then(cas []*x509.Certificate, settlesAt time.Time) held {
	if slices.Equal(cas, h.cas) {
		return h
	}
	next := held{cas, map[string]time.Time{}}
	for _, ca := range cas {
		if slices.ContainsFunc(h.cas, ca.Equal) {
			next.settlesAt[string(ca.Raw)] = h.settlesAt[string(ca.Raw)]
		} else if len(h.cas) > 0 {
			next.settlesAt[string(ca.Raw)] = settlesAt
		}
	}
	return next
}

func (a *arrivals) settlesAt(e entry, ca *x509.Certificate) time.Time {
	return a.entries[entryID{e.target.Name, e.name}].settlesAt[string(ca.Raw)]
}

// takeAsSettled is for the CAs that a new replica starts out with. Its next
// certificate then waits like any other, however soon it comes.
func (a *arrivals) takeAsSettled(cas []*x509.Certificate) {
	for _, h := range a.entries {
		for _, ca := range cas {
			delete(h.settlesAt, string(ca.Raw))
		}
	}
}
