package provider

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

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
	dates := newcomer.validity()
	// A rotator knows when its old CA goes, and this replica's clock may be the wrong one.
	trustedEarly := selfRenewing && r.now.Before(dates.Chain.NotBefore)
	if newcomer.fitness(r.now) < old.fitness(r.now) && !trustedEarly {
		// The predecessor's own dates are reviewed anyway.
		r.passed(dates.Leaf.NotBefore)
		r.passed(dates.Chain.NotBefore)
		return errors.New(newcomer.about("is held back, because it "+newcomer.problem(r.now)) +
			"; its predecessor stays in service, until " + date(old.chain[0].NotAfter) + " at the latest")
	}
	sl.serving, sl.dropped, sl.enteredAt = newcomer, dropped(&old, &newcomer), r.now
	return nil
}

// bundlesFor keeps a source's parts together: while a pair is stuck on its
// previous certificate, the bundle that verifies that one stays as it is.
func (s *service) bundlesFor(stuck []*slot, now time.Time) (bundles []*parsedBundle, held []error) {
	bundles = slices.Clone(s.offered.bundles)
	for _, sl := range stuck {
		ca := sl.serving.ca()
		if ca == nil || sl.serving.fitness(now) == selector.Unfit || sl.serving.verifiedBy(s.offered.cas).path.verified {
			continue
		}
		for _, old := range s.published.bundles {
			if slices.Contains(bundles, old) || !slices.ContainsFunc(old.cas, ca.Equal) {
				continue
			}
			bundles = append(slices.DeleteFunc(bundles, func(b *parsedBundle) bool { return b.name == old.name }), old)
			held = append(held, fmt.Errorf("%s: its change is held back until %s is up to date, because the certificate in service needs the CA %s", old.name, sl.name, nameOf(ca)))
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
		if len(s.published.cas) > 0 && !c.path.verified && !selfRenewing {
			r.warn(func() string {
				return c.about("is not verified by the CAs of its own source, the first of which is " + nameOf(s.published.cas[0]))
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

// dropped lists what a renewal has lost that clients may need.
func dropped(before, after *Certificate) string {
	var lost []string
	old, renewed := before.chain[0], after.chain[0]
	// This is cert.pem in place of fullchain.pem. It is no loss if that issuer
	// is a root, or if known CAs verify the leaf without it.
	if len(after.chain) == 1 && len(before.chain) > 1 && !after.path.verified {
		if issuer := before.chain[1]; bytes.Equal(renewed.RawIssuer, issuer.RawSubject) && !bytes.Equal(issuer.RawIssuer, issuer.RawSubject) {
			lost = append(lost, "the intermediate "+nameOf(issuer))
		}
	}
	kept := hostsOf(renewed)
	names := slices.DeleteFunc(hostsOf(old), func(host string) bool {
		return slices.Contains(kept, host) || renewed.VerifyHostname(host) == nil
	})
	if len(names) > 0 {
		lost = append(lost, "the names "+quoted(names))
	}
	for _, usage := range []struct {
		x509.ExtKeyUsage
		name string
	}{{x509.ExtKeyUsageServerAuth, "server auth"}, {x509.ExtKeyUsageClientAuth, "client auth"}} {
		if selector.Allows(old, usage.ExtKeyUsage) && !selector.Allows(renewed, usage.ExtKeyUsage) {
			lost = append(lost, "the usage "+usage.name)
		}
	}
	return strings.Join(lost, " or ")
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
	if cas := union(lists...); len(cas) != len(s.cas) || len(union(cas, s.cas)) != len(cas) {
		s.cas = cas
	}
}
