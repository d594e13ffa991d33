package provider

import (
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/livecert/livecert/internal/trust"
	"github.com/livecert/livecert/provider/internal/selector"
)

// dropNotice is how long a renewal that dropped a name or a usage is warned of.
const dropNotice = 24 * time.Hour

// A service decides which of a source's parsed content is served. Its rule is
// never to trade a certificate for one that is less fit.
type service struct {
	slots []*slot
	// offered are the CAs that the source lists, and published those in service.
	offered, published caSet
}

// A slot is the place of one of the source's pairs.
type slot struct {
	*parsedPair
	// serving has a nil TLS until the pair has parsed once.
	serving Certificate
	// dropped says what serving lacks that its predecessor had.
	dropped   string
	enteredAt time.Time
}

// admit brings the service up to date with content and the time. It returns
// what it holds back, and why.
func (s *service) admit(content *parsed, selfRenewing bool, r *review) (held []error) {
	s.offered.set(content.bundles)
	previous := finder(s.slots, func(sl *slot) string { return sl.name }, nil)
	s.slots = make([]*slot, len(content.pairs))
	var stuck []*slot
	for i, pair := range content.pairs {
		sl := previous(i, pair.name)
		if sl == nil {
			sl = &slot{}
		}
		sl.parsedPair, s.slots[i] = pair, sl
		err := sl.admit(s.offered.cas, selfRenewing, r)
		if err != nil {
			held = append(held, err)
		}
		if (err != nil || pair.err != nil) && sl.serving.TLS != nil {
			stuck = append(stuck, sl)
		}
	}

	bundles, errs := s.bundlesFor(stuck, r.now)
	s.published.set(bundles)
	for _, sl := range s.slots {
		if sl.serving.TLS != nil {
			sl.serving = sl.serving.verifiedBy(s.published.cas)
		}
	}
	return append(held, errs...)
}

func (sl *slot) admit(cas []*x509.Certificate, selfRenewing bool, r *review) (held error) {
	newcomer, old := sl.cert, sl.serving
	switch {
	case newcomer.TLS == old.TLS:
		return nil
	case old.TLS == nil:
		sl.serving = newcomer
		return nil
	case slices.EqualFunc(newcomer.chain, old.chain, (*x509.Certificate).Equal):
		return nil // A renewal that was held back has been undone.
	}
	newcomer = newcomer.verifiedBy(cas)
	dates := newcomer.path.Validity()
	// A rotator knows when its old CA goes, and this replica's clock may be the wrong one.
	trustedEarly := selfRenewing && r.now.Before(dates.Chain.NotBefore)
	if newcomer.path.Fitness(r.now) < old.path.Fitness(r.now) && !trustedEarly {
		// The predecessor's own dates are reviewed anyway.
		r.passed(dates.Leaf.NotBefore)
		r.passed(dates.Chain.NotBefore)
		return errors.New(newcomer.about("is held back, because it "+newcomer.path.Problem(r.now)) +
			"; its predecessor stays in service, until " + trust.Date(old.chain[0].NotAfter) + " at the latest")
	}
	sl.serving, sl.dropped, sl.enteredAt = newcomer, newcomer.path.Dropped(old.path), r.now
	return nil
}

// bundlesFor keeps a source's parts together: while a pair is stuck on its
// previous certificate, the bundle that verifies that one stays as it is.
func (s *service) bundlesFor(stuck []*slot, now time.Time) (bundles []*parsedBundle, held []error) {
	bundles = slices.Clone(s.offered.bundles)
	for _, sl := range stuck {
		ca := sl.serving.path.CA
		if ca == nil || sl.serving.path.Fitness(now) == selector.Unfit || sl.serving.path.To(s.offered.cas).CA != nil {
			continue
		}
		for _, old := range s.published.bundles {
			if slices.Contains(bundles, old) || !slices.ContainsFunc(old.cas, ca.Equal) {
				continue
			}
			bundles = append(slices.DeleteFunc(bundles, func(b *parsedBundle) bool { return b.name == old.name }), old)
			held = append(held, fmt.Errorf("%s: its change is held back until %s is up to date, because the certificate in service needs the CA %s", old.name, sl.name, trust.Name(ca)))
		}
	}
	return bundles, held
}

func (s *service) warn(selfRenewing bool, r *review) {
	for _, sl := range s.slots {
		c := &sl.serving
		if c.TLS == nil {
			continue
		}
		r.certificate(c, selfRenewing)
		if sl.dropped != "" && !r.passed(sl.enteredAt.Add(dropNotice)) {
			r.warn(func() string { return c.about("no longer has " + sl.dropped) })
		}
		// A rotator answers to its targets, and reports on those.
		if len(s.published.cas) > 0 && c.path.CA == nil && !selfRenewing {
			r.warn(func() string {
				return c.about("is not verified by the CAs of its own source, the first of which is " + trust.Name(s.published.cas[0]))
			})
		}
		for _, skipped := range sl.skipped {
			r.warn(skipped.Error)
		}
	}
	for _, bundle := range s.published.bundles {
		for _, skipped := range bundle.skipped {
			r.warn(skipped.Error)
		}
		r.bundle(bundle.name, bundle.cas, selfRenewing)
	}
}

// A caSet is the union of some bundles.
type caSet struct {
	bundles []*parsedBundle
	cas     []*x509.Certificate
}

// set leaves cas alone if they are equal as sets, because the kubelet shuffles
// trust bundles.
func (s *caSet) set(bundles []*parsedBundle) {
	if slices.Equal(s.bundles, bundles) {
		return
	}
	s.bundles = bundles
	var lists [][]*x509.Certificate
	for _, bundle := range bundles {
		lists = append(lists, bundle.cas)
	}
	if cas := trust.Union(lists...); len(cas) != len(s.cas) || len(trust.Union(cas, s.cas)) != len(cas) {
		s.cas = cas
	}
}
