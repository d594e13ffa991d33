package provider

import (
	"crypto/x509"
	"fmt"
	"slices"

	"github.com/livecert/livecert/internal/engine/serving"
	"github.com/livecert/livecert/internal/pki/revocation"
	"github.com/livecert/livecert/internal/pki/trust"
)

// parsedTrust is what the bundles of a source say together. It is not modified
// once built.
type parsedTrust struct {
	bundles []*parsedBundle
	// listed are the CAs of all bundles, and cas those of them that no damaged
	// CRL withholds. The source's own chains are judged by the first, and its
	// peers by the second.
	listed, cas []*x509.Certificate
	// offered are the CRLs of all bundles, and crls those that are in force.
	offered []*revocation.List
	crls    *revocation.Set
	// latest are the CRLs in force that have no newer version, so their dates matter.
	latest             []*revocation.List
	failures, warnings []Condition
}

// parseBundles sets p.trust to the version of before that has the content raws. It
// also notes in p any sign that a writer is still at work.
func (p *parsedContent) parseBundles(before *parsedTrust, raws []Blob) {
	bundles := make([]*parsedBundle, len(raws))
	names := make(serving.UniqueNames, len(raws))
	previous := findByName(before.bundles, func(b *parsedBundle) string { return b.name }, &parsedBundle{trustFile: &trustFile{}})
	for i, raw := range raws {
		name := names.Take(raw.Name, "CA bundle", i)
		old := previous(i, name)
		bundles[i] = old.next(name, raw)
		if bundles[i] != old && bundles[i].newlyFails(old) {
			p.newlyFailed = true
		}
	}
	if slices.Equal(bundles, before.bundles) {
		p.trust = *before
		return
	}
	p.trust = before.next(bundles)
	if p.trust.lacksPartOf(before) {
		p.shrank = true
	}
}

// lacksPartOf reports whether a CA, or a CA's CRL, has gone since before. Counting
// them is not enough: a bundle that is half rewritten can have as many as the old one.
func (t *parsedTrust) lacksPartOf(before *parsedTrust) bool {
	return len(trust.Union(t.cas, before.cas)) > len(t.cas) ||
		len(t.offered) < len(before.offered) ||
		len(revocation.Gone(before.offered, t.offered)) > 0 ||
		t.crls.ReleasesWithoutCRL(before.crls)
}

// next returns the version of t that has bundles.
func (t *parsedTrust) next(bundles []*parsedBundle) parsedTrust {
	next := parsedTrust{bundles: bundles}
	for _, b := range bundles {
		next.listed = append(next.listed, b.cas...)
	}
	next.listed = trust.Union(next.listed)

	offers := make([]revocation.Bundle, len(bundles))
	for i, b := range bundles {
		offers[i] = next.addBundle(b)
	}
	crls, reports := t.crls.Next(offers)
	for _, crlReport := range reports {
		next.addReport(crlReport)
	}
	next.crls = crls
	next.latest = crls.Latest()
	next.cas = slices.DeleteFunc(slices.Clone(next.listed), crls.Withholds)
	return next
}

// addBundle adds the CRLs and conditions of b to t, and returns b as package revocation takes it.
func (t *parsedTrust) addBundle(b *parsedBundle) revocation.Bundle {
	offer := revocation.Bundle{Name: b.name, CAs: b.cas}
	for _, f := range b.files() {
		offer.Lists = append(offer.Lists, f.lists...)
		offer.Unreadable = append(offer.Unreadable, f.unreadable...)
		t.failures = append(t.failures, f.failures...)
		t.failures = append(t.failures, f.crlFailures...)
		t.warnings = append(t.warnings, f.warnings...)
	}
	t.offered = append(t.offered, offer.Lists...)

	// A bundle with nothing but CRLs is there for the CAs of the others.
	if len(b.cas) == 0 && len(b.failures) == 0 {
		offer.CAs = t.listed
	}
	if len(t.listed) == 0 && !b.fails() {
		t.failures = append(t.failures, loadError(ReasonInvalidContent, b.name, errOnlyCRLs(b.name)))
	}
	return offer
}

func (t *parsedTrust) addReport(r revocation.Report) {
	switch r.Kind {
	case revocation.Invalid:
		t.failures = append(t.failures, loadError(ReasonInvalidCRL, r.Source, r.Err))
	case revocation.Kept:
		t.failures = append(t.failures, loadError(ReasonDroppedCRLKept, r.Source, r.Err))
	case revocation.Withheld:
		t.failures = append(t.failures, loadError(ReasonCAsWithheld, r.Source, r.Err))
	case revocation.Unchecked:
		t.warnings = append(t.warnings, warning(ReasonCRLUnchecked, r.Source, r.Err.Error()))
	}
}

// warn adds the warnings about the bundles to r, those that depend on the time included.
func (t *parsedTrust) warn(certs []serving.Cert, r *report) {
	r.add(t.warnings...)
	for _, b := range t.bundles {
		r.addBundleDates(b.name, b.cas, certs)
	}
	for _, l := range t.latest {
		due := l.NextUpdate()
		r.recheckAt(due)
		if !due.IsZero() && !r.now.Before(due) {
			r.warn(ReasonCRLStale, l.Source, fmt.Sprintf("%s was due for replacement at %s; it stays in force, but whoever was revoked since gets in: "+
				"supply the CA's current CRL", l, trust.Date(due)))
		}
	}
}

// A caSet is whom a source trusts, prepared for handshakes.
type caSet struct {
	serving.Trust
	// bundles and dropped are what Trust was made from.
	bundles []*parsedBundle
	dropped []*x509.Certificate
}

// mayKeep reports whether s may go on trusting ca for a while, although t has dropped
// it. That is for a bundle that is replaced ahead of its pair. A whole bundle that is
// withdrawn while other CAs remain, like a deleted Secret's, takes its CAs with it.
func (s *caSet) mayKeep(ca *x509.Certificate, t *parsedTrust) bool {
	withdrawnWithCA := func(old *parsedBundle) bool {
		sameName := func(b *parsedBundle) bool { return b.name == old.name }
		return slices.ContainsFunc(old.cas, ca.Equal) && !slices.ContainsFunc(t.bundles, sameName)
	}
	if len(t.listed) > 0 && slices.ContainsFunc(s.bundles, withdrawnWithCA) {
		return false
	}
	return slices.ContainsFunc(s.CAs, ca.Equal)
}

// set makes s trust the CAs of t, and some that t has dropped. It leaves Trust
// alone if only the order has changed, because the kubelet shuffles trust bundles.
func (s *caSet) set(t *parsedTrust, dropped []*x509.Certificate) {
	if slices.Equal(s.bundles, t.bundles) && slices.Equal(s.dropped, dropped) {
		return
	}
	s.bundles = t.bundles
	s.dropped = dropped

	cas := slices.DeleteFunc(trust.Union(t.cas, dropped), t.crls.Withholds)
	crls := t.crls
	if len(dropped) > 0 {
		// A CA that stays after it was dropped must not outlast its CRL.
		crls = crls.Retaining(s.CRLs, cas)
	}
	sameCAs := len(cas) == len(s.CAs) && len(trust.Union(cas, s.CAs)) == len(cas)
	if !sameCAs {
		s.Trust = serving.NewTrust(cas).WithCRLs(crls)
	} else if !crls.Equal(s.CRLs) {
		s.Trust = s.WithCRLs(crls)
	}
}
