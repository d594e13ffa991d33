package provider

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"errors"
	"slices"

	"github.com/livecert/livecert/internal/engine/serving"
	"github.com/livecert/livecert/internal/pki/pemread"
)

var (
	errEmptyContent = serving.Because(ReasonInvalidContent, errors.New("the source returned no certificate and no CA"))
	errPairsGone    = serving.Because(ReasonInvalidContent, errors.New("the source returned CAs but no certificate, although it had one before"))
)

// parsedContent is a source's [Content] after parsing. A pair or bundle that fails
// to parse keeps its last good version. A parsedContent is not modified once built.
type parsedContent struct {
	pairs []*parsedPair
	// trust has the CAs and CRLs.
	trust parsedTrust
	// pairsGone is set if the source has stopped listing pairs. The last ones stay in pairs.
	pairsGone bool
	// newlyFailed and shrank are the signs of a write in progress: a part has changed
	// and fails, or a chain or bundle got shorter, as when its writer pauses between blocks.
	newlyFailed, shrank bool
}

// A parsedPair is one [Pair] after parsing.
type parsedPair struct {
	name string
	raw  Pair
	// cert is the last version that parsed. Its TLS is nil until one has.
	cert serving.Cert
	// skipped says why some PEM blocks were ignored.
	skipped []error
	// failure has an Err if raw did not load.
	failure Condition
}

// next returns content in parsed form. p is the previous read, whose unchanged parts
// are reused. If content would leave nothing to serve, the pairs of p stay, and next
// returns an error too.
func (p *parsedContent) next(content Content) (*parsedContent, error) {
	if len(content.Pairs) == 0 && len(content.CAs) == 0 {
		return p, errEmptyContent
	}
	next := &parsedContent{pairs: make([]*parsedPair, len(content.Pairs))}
	next.parseBundles(&p.trust, content.CAs)

	hasParsed := func(pair *parsedPair) bool { return pair.cert.TLS != nil }
	if len(content.Pairs) == 0 && slices.ContainsFunc(p.pairs, hasParsed) {
		next.pairs = p.pairs
		next.pairsGone = true
		return next, errPairsGone
	}

	// Pairs are matched with the previous read by name, so each gets a unique one.
	// A pair that is new is matched with an empty parsedPair.
	names := make(serving.UniqueNames, len(content.Pairs))
	findOld := findByName(p.pairs, func(pair *parsedPair) string { return pair.name }, &parsedPair{})
	for i, raw := range content.Pairs {
		name := names.Take(raw.Cert.Name, "certificate", i)
		old := findOld(i, name)
		pair := old.next(name, raw)
		if pair.failure.Err != nil && !old.raw.same(raw) {
			next.newlyFailed = true
		}
		if len(pair.cert.Chain) < len(old.cert.Chain) {
			next.shrank = true
		}
		next.pairs[i] = pair
	}
	return next, nil
}

// next returns the version of p that has the content raw. That is p itself if
// nothing has changed, so one renewal among many pairs costs one parse.
func (p *parsedPair) next(name string, raw Pair) *parsedPair {
	readable := raw.Cert.Err == nil && raw.Key.Err == nil
	isNew := p.name == ""
	if !isNew && readable && p.raw.same(raw) {
		return p
	}
	next := &parsedPair{name: name, raw: raw, cert: p.cert, skipped: p.skipped}
	keyName := cmp.Or(raw.Key.Name, "key of "+name)
	if raw.Cert.Err != nil {
		next.failure = loadError(ReasonReadFailed, name, raw.Cert.Err)
		return next
	}
	if raw.Key.Err != nil {
		next.failure = loadError(ReasonReadFailed, keyName, raw.Key.Err)
		return next
	}
	// KeyPair puts the chain in order, and checks that the key belongs to its leaf.
	pair, err := pemread.KeyPair(pemread.Input{Name: name, Data: raw.Cert.Data}, pemread.Input{Name: keyName, Data: raw.Key.Data})
	if err != nil {
		next.failure = loadError(ReasonInvalidContent, name, err)
		return next
	}
	next.skipped = pair.Skipped
	// Equal chains have equal keys, so files that are only encoded differently are no change.
	if !sameChain(pair.Chain, p.cert.Chain) {
		next.cert = serving.NewCert(&pair.TLS, pair.Chain, name)
	}
	return next
}

// failures says which parts did not load.
func (p *parsedContent) failures() []Condition {
	var failures []Condition
	for _, pair := range p.pairs {
		if pair.failure.Err != nil && !p.pairsGone {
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
