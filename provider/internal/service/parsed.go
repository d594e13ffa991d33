// Package service decides which of a source's content is served. It keeps the
// last version of each part that parsed (parsed.go, bundle.go), and never trades
// a working certificate for one that cannot work (slot.go).
package service

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"slices"

	"github.com/livecert/livecert/internal/engine"
	"github.com/livecert/livecert/internal/pki/pemread"
)

// A Blob is a provider.Blob.
type Blob struct {
	Name string
	Data []byte
	Err  error
}

// A Pair is a provider.Pair.
type Pair struct{ Cert, Key Blob }

// Parsed is a source's content after parsing, with the last version that parsed
// standing in for each part that failed. It is not modified once built.
type Parsed struct {
	pairs []*parsedPair
	trust parsedTrust
	// pairsGone is set if the pairs are only remembered.
	pairsGone bool
	// The signs of a write in progress: a part has changed and fails, or a chain or
	// bundle is shorter than before, as when its writer pauses between blocks.
	NewlyFailed, Shrank bool
}

type parsedPair struct {
	name string
	raw  Pair
	// cert has a nil TLS until the pair has parsed once.
	cert    engine.Cert
	skipped []error
	// failure has a Reason if raw did not load.
	failure engine.Condition
}

// Next parses the parts whose bytes differ from those behind p. If there are no
// pairs, those of p stay, but the bundles are still followed.
func (p *Parsed) Next(pairs []Pair, bundles []Bundle) *Parsed {
	next := &Parsed{pairs: make([]*parsedPair, len(pairs))}
	if len(pairs) == 0 && p.HasCertificate() {
		next.pairs, next.pairsGone = p.pairs, true
	}
	names := make(engine.UniqueNames, len(pairs))
	oldPair := finder(p.pairs, func(pair *parsedPair) string { return pair.name }, &parsedPair{})
	for i, raw := range pairs {
		name := names.Take(raw.Cert.Name, "certificate", i)
		old := oldPair(i, name)
		pair := old.next(name, raw)
		next.NewlyFailed = next.NewlyFailed || engine.Failed(pair.failure) && !old.raw.same(raw)
		next.Shrank = next.Shrank || len(pair.cert.Chain) < len(old.cert.Chain)
		next.pairs[i] = pair
	}
	next.parseBundles(&p.trust, bundles)
	return next
}

func (p *parsedPair) next(name string, raw Pair) *parsedPair {
	if p.name != "" && p.raw.same(raw) && raw.Cert.Err == nil && raw.Key.Err == nil {
		return p
	}
	next := &parsedPair{name: name, raw: raw, cert: p.cert, skipped: p.skipped}
	keyName := cmp.Or(raw.Key.Name, "key of "+name)
	if raw.Cert.Err != nil {
		next.failure = engine.Failure(engine.ReadFailed, name, raw.Cert.Err)
		return next
	}
	if raw.Key.Err != nil {
		next.failure = engine.Failure(engine.ReadFailed, keyName, raw.Key.Err)
		return next
	}
	pair, err := pemread.KeyPair(pemread.Input{Name: name, Data: raw.Cert.Data}, pemread.Input{Name: keyName, Data: raw.Key.Data})
	if err != nil {
		next.failure = engine.Failure(engine.InvalidContent, name, err)
		return next
	}
	next.skipped = pair.Skipped
	// Equal chains have equal keys, however the files are spelled.
	if !sameChain(pair.Chain, p.cert.Chain) {
		next.cert = engine.NewCert(&pair.TLS, pair.Chain, name)
	}
	return next
}

// HasCertificate says whether any pair has ever parsed.
func (p *Parsed) HasCertificate() bool {
	return slices.ContainsFunc(p.pairs, func(pair *parsedPair) bool { return pair.cert.TLS != nil })
}

// Failures says which parts did not load.
func (p *Parsed) Failures() (failures []engine.Condition) {
	for _, pair := range p.pairs {
		if engine.Failed(pair.failure) && !p.pairsGone {
			failures = append(failures, pair.failure)
		}
	}
	return append(failures, p.trust.failures...)
}

func (p Pair) same(other Pair) bool { return p.Cert.same(other.Cert) && p.Key.same(other.Key) }

// same says whether both have the same data, or neither could be read.
func (b Blob) same(other Blob) bool {
	return (b.Err == nil) == (other.Err == nil) && bytes.Equal(b.Data, other.Data)
}

func sameChain(a, b []*x509.Certificate) bool {
	return slices.EqualFunc(a, b, (*x509.Certificate).Equal)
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
