package choice

import (
	"crypto/x509"
	"slices"
	"time"

	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/pki/trust"
)

// arrivals remembers, for each CA that was seen to arrive in a bundle, when it
// will have been there for Settle.
type arrivals map[bundleID]contents

type bundleID struct{ object, bundle string }

// contents are the CAs of one bundle.
type contents struct {
	cas []*x509.Certificate
	// settlesAt is keyed by DER. A CA that it lacks has settled.
	settlesAt map[string]time.Time
}

// observe takes what our bundles hold now. A CA that is new settles at settlesAt.
// It follows the bundles that have no say too, since they may come to have one.
func (a *arrivals) observe(targets target.Assessments, settlesAt time.Time) {
	next := make(arrivals, len(*a))
	for i := range targets {
		object := &targets[i]
		for j := range object.Ours {
			bundle := &object.Ours[j]
			id := bundleID{object.Spec.String(), bundle.Name}
			next[id] = (*a)[id].followedBy(bundle.Trusted, settlesAt)
		}
	}
	*a = next
}

// followedBy counts a bundle's first CAs as settled. Either they were there before
// we looked, or the bundle trusted nothing that could be served meanwhile.
func (c contents) followedBy(cas []*x509.Certificate, settlesAt time.Time) contents {
	if slices.Equal(cas, c.cas) {
		return c
	}
	next := contents{cas: cas, settlesAt: map[string]time.Time{}}
	for _, ca := range cas {
		if trust.Contains(c.cas, ca) {
			next.settlesAt[string(ca.Raw)] = c.settlesAt[string(ca.Raw)]
		} else if len(c.cas) > 0 {
			next.settlesAt[string(ca.Raw)] = settlesAt
		}
	}
	return next
}

// firstToSettle returns when the first of cas settles in the bundle of c. That is
// zero if one of them has been there all along, or if there are none.
func (a *arrivals) firstToSettle(c caller, cas []*x509.Certificate) time.Time {
	settlesAt := (*a)[bundleID{c.object.Spec.String(), c.bundle.Name}].settlesAt
	var first time.Time
	for i, ca := range cas {
		if at := settlesAt[string(ca.Raw)]; i == 0 || at.Before(first) {
			first = at
		}
	}
	return first
}

// countAsSettled is for the CAs that a new replica starts out with. Its next
// certificate then waits like any other, however soon it comes.
func (a *arrivals) countAsSettled(cas []*x509.Certificate) {
	for _, c := range *a {
		for _, ca := range cas {
			delete(c.settlesAt, string(ca.Raw))
		}
	}
}
