package service

import (
	"crypto/x509"
	"errors"
	"fmt"
	"slices"

	"github.com/livecert/livecert/internal/engine"
	"github.com/livecert/livecert/internal/pemread"
	"github.com/livecert/livecert/internal/trust"
)

type parsedBundle struct {
	name    string
	raw     Blob
	cas     []*x509.Certificate
	skipped []error
	// damaged is how many damaged blocks it had when it last hid no CA.
	damaged int
	// failure has a Reason if raw did not load cleanly.
	failure engine.Condition
}

func (p *Parsed) parseBundles(before []*parsedBundle, blobs []Blob) {
	names := make(engine.UniqueNames, len(blobs))
	oldBundle := finder(before, func(bundle *parsedBundle) string { return bundle.name }, &parsedBundle{})
	for i, raw := range blobs {
		name := names.Take(raw.Name, "CA bundle", i)
		old := oldBundle(i, name)
		bundle := old.next(name, raw)
		p.NewlyFailed = p.NewlyFailed || engine.Failed(bundle.failure) && !old.raw.same(raw)
		p.Shrank = p.Shrank || len(bundle.cas) < len(old.cas)
		p.bundles = append(p.bundles, bundle)
	}
}

func (b *parsedBundle) next(name string, raw Blob) *parsedBundle {
	if b.name != "" && b.raw.same(raw) && raw.Err == nil {
		return b
	}
	next := &parsedBundle{name: name, raw: raw, cas: b.cas, skipped: b.skipped, damaged: b.damaged}
	if raw.Err != nil {
		next.failure = engine.Failure(engine.ReadFailed, name, raw.Err)
		return next
	}
	cas, skipped, err := pemread.Bundle(pemread.Input{Name: name, Data: raw.Data})
	if err != nil {
		next.failure = engine.Failure(engine.InvalidContent, name, err)
		return next
	}
	next.cas, next.skipped = cas, skipped

	// Damage is not removal: a newly damaged block may be any CA that has gone.
	damaged := slices.DeleteFunc(slices.Clone(skipped), func(err error) bool { return !errors.Is(err, pemread.ErrDamaged) })
	if len(damaged) > b.damaged {
		if all := trust.Union(cas, b.cas); len(all) > len(cas) {
			next.cas = all
			next.failure = engine.Failure(engine.BundleDamaged, name, fmt.Errorf(
				"%s: CA %s stays trusted until the bundle reads cleanly, because a damaged block may hide it: %w", name, trust.Name(all[len(cas)]), damaged[0]))
			return next
		}
	}
	next.damaged = len(damaged)
	return next
}

func (b *parsedBundle) warn(certs []engine.Cert, selfRenewing bool, r *engine.Review) {
	for _, skipped := range b.skipped {
		r.Warn(engine.BlockSkipped, b.name, skipped.Error())
	}
	r.Bundle(b.name, b.cas, certs, selfRenewing)
}

// A caSet is the union of some bundles, and of further CAs.
type caSet struct {
	engine.Trust
	bundles []*parsedBundle
	more    []*x509.Certificate
}

// set leaves Trust alone if the CAs are equal as sets, because the kubelet
// shuffles trust bundles.
func (s *caSet) set(bundles []*parsedBundle, more []*x509.Certificate) {
	if slices.Equal(s.bundles, bundles) && slices.Equal(s.more, more) {
		return
	}
	s.bundles, s.more = bundles, more
	var lists [][]*x509.Certificate
	for _, bundle := range bundles {
		lists = append(lists, bundle.cas)
	}
	if cas := trust.Union(append(lists, more)...); len(cas) != len(s.CAs) || len(trust.Union(cas, s.CAs)) != len(cas) {
		s.Trust = engine.NewTrust(cas)
	}
}
