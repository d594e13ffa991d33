package provider

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"

	"github.com/livecert/livecert/internal/pemread"
	"github.com/livecert/livecert/internal/trust"
)

// parsed is a source's content after parsing, with the last version that parsed
// standing in for each part that failed. It is not modified once built.
type parsed struct {
	pairs   []*parsedPair
	bundles []*parsedBundle
	// The signs of a write in progress: a part fails in a new way, or a chain or
	// bundle is shorter than before, as when its writer pauses between blocks.
	newlyFailed, shrank bool
}

type parsedPair struct {
	name string
	raw  Pair
	// cert has a nil TLS until the pair has parsed once.
	cert    Certificate
	skipped []error
	err     error
}

type parsedBundle struct {
	name    string
	raw     Blob
	cas     []*x509.Certificate
	skipped []error
	// damaged is how many damaged blocks it had when it last hid no CA.
	damaged int
	err     error
}

// next parses the parts of content whose bytes differ from those behind p.
func (p *parsed) next(content Content) *parsed {
	next := &parsed{pairs: make([]*parsedPair, len(content.Pairs)), bundles: make([]*parsedBundle, len(content.CAs))}
	names := make(uniqueNames, len(content.Pairs))
	oldPair := finder(p.pairs, func(pair *parsedPair) string { return pair.name }, &parsedPair{})
	for i, raw := range content.Pairs {
		name := names.take(raw.Cert.Name, "certificate", i)
		old := oldPair(i, name)
		pair := old.next(name, raw)
		next.newlyFailed = next.newlyFailed || failsAnew(old.err, pair.err)
		next.shrank = next.shrank || len(pair.cert.chain) < len(old.cert.chain)
		next.pairs[i] = pair
	}

	clear(names)
	oldBundle := finder(p.bundles, func(bundle *parsedBundle) string { return bundle.name }, &parsedBundle{})
	for i, raw := range content.CAs {
		name := names.take(raw.Name, "CA bundle", i)
		old := oldBundle(i, name)
		bundle := old.next(name, raw)
		next.newlyFailed = next.newlyFailed || failsAnew(old.err, bundle.err)
		next.shrank = next.shrank || len(bundle.cas) < len(old.cas)
		next.bundles[i] = bundle
	}
	return next
}

func (p *parsedPair) next(name string, raw Pair) *parsedPair {
	if p.name != "" && sameData(p.raw.Cert, raw.Cert) && sameData(p.raw.Key, raw.Key) {
		return p
	}
	next := &parsedPair{name: name, raw: raw, cert: p.cert, skipped: p.skipped, err: cmp.Or(raw.Cert.Err, raw.Key.Err)}
	if next.err != nil {
		return next
	}
	keyName := cmp.Or(raw.Key.Name, "key of "+name)
	pair, err := pemread.KeyPair(pemread.Input{Name: name, Data: raw.Cert.Data}, pemread.Input{Name: keyName, Data: raw.Key.Data})
	if next.err = err; err != nil {
		return next
	}
	next.skipped = pair.Skipped
	// Equal chains have equal keys, however the files are spelled.
	if !slices.EqualFunc(pair.Chain, p.cert.chain, (*x509.Certificate).Equal) {
		next.cert = newCertificate(&pair.TLS, pair.Chain, name)
	}
	return next
}

func (b *parsedBundle) next(name string, raw Blob) *parsedBundle {
	if b.name != "" && sameData(b.raw, raw) {
		return b
	}
	next := &parsedBundle{name: name, raw: raw, cas: b.cas, skipped: b.skipped, damaged: b.damaged, err: raw.Err}
	if next.err != nil {
		return next
	}
	cas, skipped, err := pemread.Bundle(pemread.Input{Name: name, Data: raw.Data})
	if next.err = err; err != nil {
		return next
	}
	next.cas, next.skipped = cas, skipped

	// Damage is not removal: a newly damaged block may be any CA that has gone.
	damaged := slices.DeleteFunc(slices.Clone(skipped), func(err error) bool { return !errors.Is(err, pemread.ErrDamaged) })
	if len(damaged) > b.damaged {
		if all := trust.Union(cas, b.cas); len(all) > len(cas) {
			next.cas = all
			next.err = fmt.Errorf("%s: CA %s stays trusted until the bundle reads cleanly, because a damaged block may hide it: %w", name, trust.Name(all[len(cas)]), damaged[0])
			return next
		}
	}
	next.damaged = len(damaged)
	return next
}

func (p *parsed) errors() (errs []error) {
	for _, pair := range p.pairs {
		if pair.err != nil {
			errs = append(errs, pair.err)
		}
	}
	for _, bundle := range p.bundles {
		if bundle.err != nil {
			errs = append(errs, bundle.err)
		}
	}
	return errs
}

func failsAnew(before, after error) bool {
	return after != nil && after.Error() != errorText(before)
}

func sameData(a, b Blob) bool {
	return a.Err == nil && b.Err == nil && bytes.Equal(a.Data, b.Data)
}

// finder looks parts up by name. Most are where they were, which needs no map.
func finder[T any](parts []T, nameOf func(T) string, none T) func(position int, name string) T {
	var byName map[string]T
	return func(position int, name string) T {
		if position < len(parts) && nameOf(parts[position]) == name {
			return parts[position]
		}
		if byName == nil {
			byName = make(map[string]T, len(parts))
			for _, part := range parts {
				byName[nameOf(part)] = part
			}
		}
		if part, ok := byName[name]; ok {
			return part
		}
		return none
	}
}

// uniqueNames counts the uses of each name within one read.
type uniqueNames map[string]int

func (u uniqueNames) take(name, kind string, position int) string {
	if name == "" {
		name = fmt.Sprintf("%s %d", kind, position+1)
	}
	// A numbered name may be in use too.
	for u[name]++; u[name] > 1; u[name]++ {
		name = fmt.Sprintf("%s (%d)", name, u[name])
	}
	return name
}
