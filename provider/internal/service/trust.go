package service

import (
	"crypto/x509"
	"fmt"
	"slices"

	"github.com/livecert/livecert/internal/engine"
	"github.com/livecert/livecert/internal/pki/revocation"
	"github.com/livecert/livecert/internal/pki/trust"
)

// parsedTrust is what the bundles of a source say together. It is not modified
// once built.
type parsedTrust struct {
	bundles []*parsedBundle
	// inService are the bundles whose CAs are in cas.
	inService []*parsedBundle
	cas       []*x509.Certificate
	crls      *revocation.Set
	// latest are the lists whose dates matter.
	latest             []*revocation.List
	failures, warnings []engine.Condition
}

func (p *Parsed) parseBundles(before *parsedTrust, raws []Bundle) {
	bundles := make([]*parsedBundle, len(raws))
	names := make(engine.UniqueNames, len(raws))
	oldBundle := finder(before.bundles, func(b *parsedBundle) string { return b.name }, &parsedBundle{part: &part{}})
	for i, raw := range raws {
		name := names.Take(raw.Name, "CA bundle", i)
		old := oldBundle(i, name)
		if bundles[i] = old.next(name, raw); bundles[i] != old {
			p.NewlyFailed = p.NewlyFailed || bundles[i].newlyFails(old)
			p.Shrank = p.Shrank || len(bundles[i].cas) < len(old.cas) || len(bundles[i].allLists()) < len(old.allLists())
		}
	}
	if p.trust = *before; !slices.Equal(bundles, before.bundles) {
		p.trust = before.next(bundles)
	}
}

func (t *parsedTrust) next(bundles []*parsedBundle) parsedTrust {
	next := parsedTrust{bundles: bundles}
	var lists []*revocation.List
	damaged := false
	for _, b := range bundles {
		for _, p := range b.parts() {
			lists, damaged = append(lists, p.lists...), damaged || p.hidesCRL || len(p.badCRLs) > 0
			next.failures, next.warnings = append(append(next.failures, p.failures...), p.badCRLs...), append(next.warnings, p.warnings...)
		}
	}
	cas := casOf(bundles)
	crls, findings := t.crls.Next(cas, lists, damaged)
	next.crls, next.latest = crls, crls.Latest()
	refused := map[string]bool{}
	for _, finding := range findings {
		next.add(finding)
		refused[finding.Source] = refused[finding.Source] || finding.Kind == revocation.Refused
	}

	withheld := map[string]bool{}
	for _, b := range bundles {
		lacksCRL := slices.ContainsFunc(b.parts(), func(p *part) bool { return len(p.badCRLs) > 0 }) ||
			slices.ContainsFunc(b.allLists(), func(l *revocation.List) bool { return refused[l.Source] })
		switch {
		case len(cas) == 0 && !b.fails():
			next.failures = append(next.failures, engine.Failure(engine.InvalidContent, b.name, errOnlyCRLs(b.name)))
		case len(b.cas) == 0:
		// With no earlier CRL to stand in, a restart would un-revoke everybody.
		case lacksCRL && !slices.ContainsFunc(t.inService, func(old *parsedBundle) bool { return old.name == b.name }):
			next.failures = append(next.failures, engine.Failure(engine.CAsWithheld, b.name,
				fmt.Errorf("%s: its CAs are not trusted yet, because a CRL that cannot be used may revoke any of their certificates; repair or remove that CRL", b.name)))
			for _, ca := range b.cas {
				withheld[string(ca.Raw)] = true
			}
		default:
			next.inService = append(next.inService, b)
		}
	}
	if next.cas = casOf(next.inService); len(withheld) > 0 {
		// Another bundle may have the same CA without the CRL.
		next.cas = slices.DeleteFunc(slices.Clone(next.cas), func(ca *x509.Certificate) bool { return withheld[string(ca.Raw)] })
	}
	return next
}

func casOf(bundles []*parsedBundle) []*x509.Certificate {
	var lists [][]*x509.Certificate
	for _, b := range bundles {
		lists = append(lists, b.cas)
	}
	return trust.Union(lists...)
}

func (t *parsedTrust) add(f revocation.Finding) {
	switch f.Kind {
	case revocation.Unchecked:
		t.warnings = append(t.warnings, engine.Warning(engine.CRLUnchecked, f.Source, f.Err.Error()))
	case revocation.Kept:
		t.failures = append(t.failures, engine.Failure(engine.CRLKept, f.Source, f.Err))
	case revocation.Refused, revocation.Misplaced:
		t.failures = append(t.failures, engine.Failure(engine.InvalidCRL, f.Source, f.Err))
	}
}

func (t *parsedTrust) warn(certs []engine.Cert, selfRenewing bool, r *engine.Review) {
	r.Add(t.warnings...)
	for _, b := range t.inService {
		r.Bundle(b.name, b.cas, certs, selfRenewing)
	}
	for _, l := range t.latest {
		if due := l.NextUpdate(); !due.IsZero() && r.Passed(due) {
			r.Warn(engine.CRLStale, l.Source, fmt.Sprintf("%s was due for replacement at %s; it stays in force, but whoever was revoked since gets in: "+
				"supply the CA's current CRL", l, trust.Date(due)))
		}
	}
}

// A caSet is the trust of a source, with further CAs.
type caSet struct {
	engine.Trust
	bundles []*parsedBundle
	more    []*x509.Certificate
}

// set leaves Trust alone if the CAs and CRLs are equal as sets, because the
// kubelet shuffles trust bundles.
func (s *caSet) set(t *parsedTrust, more []*x509.Certificate) {
	if slices.Equal(s.bundles, t.bundles) && slices.Equal(s.more, more) {
		return
	}
	s.bundles, s.more = t.bundles, more
	cas, crls := trust.Union(t.cas, more), t.crls
	if len(more) > 0 {
		// A CA that stays after it was dropped must not outlast its CRL.
		crls = crls.Retaining(s.CRLs, cas)
	}
	if len(cas) != len(s.CAs) || len(trust.Union(cas, s.CAs)) != len(cas) {
		s.Trust = engine.NewTrust(cas).WithCRLs(crls)
	} else if !crls.Equal(s.CRLs) {
		s.Trust = s.WithCRLs(crls)
	}
}
