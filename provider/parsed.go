package provider

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/livecert/livecert/internal/pemread"
)

// maxListed bounds the errors and warnings of one read, so that a lost volume
// of a thousand pairs does not make a thousand-line error.
const maxListed = 16

// parsed is a source's content after parsing, with the last good version
// standing in for each part that failed. It is not modified once built.
type parsed struct {
	pairs   []parsedPair
	bundles []parsedBundle
	// cas is the union of the bundles.
	cas []*x509.Certificate
	// The signs of a write in progress: a part fails in a new way, or a chain or
	// bundle is shorter than before, as when its writer pauses between blocks.
	newlyFailed, shrank bool
}

type parsedPair struct {
	name string
	raw  Pair
	// good has a nil TLS until the pair has loaded once.
	good Certificate
	err  error
}

type parsedBundle struct {
	name    string
	raw     Blob
	good    []*x509.Certificate
	skipped []error
	err     error
}

// next parses the parts of content whose bytes differ from those behind p.
func (p *parsed) next(content Content) *parsed {
	next := &parsed{pairs: make([]parsedPair, 0, len(content.Pairs)), cas: p.cas}

	oldPairs := make(map[string]parsedPair, len(p.pairs))
	for _, pair := range p.pairs {
		oldPairs[pair.name] = pair
	}
	names := make(uniqueNames, len(content.Pairs))
	for i, raw := range content.Pairs {
		name := names.take(raw.Cert.Name, "certificate", i)
		old := oldPairs[name]
		pair := old.next(name, raw)
		next.newlyFailed = next.newlyFailed || failsAnew(old.err, pair.err)
		next.shrank = next.shrank || len(pair.good.chain) < len(old.good.chain)
		next.pairs = append(next.pairs, pair)
	}

	oldBundles := make(map[string]parsedBundle, len(p.bundles))
	for _, bundle := range p.bundles {
		oldBundles[bundle.name] = bundle
	}
	clear(names)
	for i, raw := range content.CAs {
		name := names.take(raw.Name, "CA bundle", i)
		old := oldBundles[name]
		bundle := old.next(name, raw)
		next.newlyFailed = next.newlyFailed || failsAnew(old.err, bundle.err)
		next.shrank = next.shrank || len(bundle.good) < len(old.good)
		next.bundles = append(next.bundles, bundle)
	}
	if !slices.EqualFunc(p.bundles, next.bundles, func(a, b parsedBundle) bool { return slices.Equal(a.good, b.good) }) {
		next.cas = unionUnlessSame(next.bundles, p.cas)
	}
	return next
}

func (p parsedPair) next(name string, raw Pair) parsedPair {
	if p.name != "" && sameData(p.raw.Cert, raw.Cert) && sameData(p.raw.Key, raw.Key) {
		return p
	}
	next := parsedPair{name: name, raw: raw, good: p.good, err: cmp.Or(raw.Cert.Err, raw.Key.Err)}
	if next.err != nil {
		return next
	}
	keyName := cmp.Or(raw.Key.Name, "key of "+name)
	pair, err := pemread.KeyPair(pemread.Input{Name: name, Data: raw.Cert.Data}, pemread.Input{Name: keyName, Data: raw.Key.Data})
	switch {
	case err != nil:
		next.err = err
	case !slices.EqualFunc(pair.Chain, p.good.chain, (*x509.Certificate).Equal):
		// Equal chains have equal keys, however the files are spelled.
		next.good = Certificate{TLS: &pair.TLS, Source: name, chain: pair.Chain}
	}
	return next
}

func (b parsedBundle) next(name string, raw Blob) parsedBundle {
	if b.name != "" && sameData(b.raw, raw) {
		return b
	}
	next := parsedBundle{name: name, raw: raw, good: b.good, skipped: b.skipped, err: raw.Err}
	if next.err != nil {
		return next
	}
	cas, skipped, err := pemread.Bundle(pemread.Input{Name: name, Data: raw.Data})
	if next.err = err; err == nil {
		next.good, next.skipped = cas, skipped
	}
	return next
}

func failsAnew(before, after error) bool {
	return after != nil && after.Error() != errorText(before)
}

func sameData(a, b Blob) bool {
	return a.Err == nil && b.Err == nil && bytes.Equal(a.Data, b.Data)
}

// unionUnlessSame compares as sets, because the kubelet shuffles trust bundles.
func unionUnlessSame(bundles []parsedBundle, previous []*x509.Certificate) []*x509.Certificate {
	var union []*x509.Certificate
	seen := map[string]bool{}
	for _, bundle := range bundles {
		for _, ca := range bundle.good {
			if !seen[string(ca.Raw)] {
				seen[string(ca.Raw)] = true
				union = append(union, ca)
			}
		}
	}
	if len(union) == len(previous) && !slices.ContainsFunc(previous, func(ca *x509.Certificate) bool { return !seen[string(ca.Raw)] }) {
		return previous
	}
	return union
}

func (p *parsed) certificates(unready bool) []Certificate {
	certs := make([]Certificate, 0, len(p.pairs))
	for _, pair := range p.pairs {
		if pair.good.TLS != nil {
			pair.good.standing.Unready = unready
			certs = append(certs, pair.good)
		}
	}
	return certs
}

func (p *parsed) errors() []error {
	var errs []error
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
	if len(errs) > maxListed {
		errs = append(errs[:maxListed], fmt.Errorf("and %d more errors", len(errs)-maxListed))
	}
	return errs
}

func (p *parsed) warnings(now time.Time) []string {
	var warnings []string
	total := 0
	warn := func(text func() string) {
		if total++; total <= maxListed {
			warnings = append(warnings, text())
		}
	}
	for _, pair := range p.pairs {
		for _, cert := range pair.good.chain {
			if !inDate(cert, now) {
				warn(func() string { return dateProblem(pair.name, cert, now) })
			}
		}
	}
	for _, bundle := range p.bundles {
		for _, skipped := range bundle.skipped {
			warn(skipped.Error)
		}
		// System bundles always hold a few expired roots; only all of them is news.
		if len(bundle.good) > 0 && !slices.ContainsFunc(bundle.good, func(ca *x509.Certificate) bool { return inDate(ca, now) }) {
			warn(func() string { return dateProblem(bundle.name, bundle.good[0], now) })
		}
	}
	if total > maxListed {
		warnings = append(warnings, fmt.Sprintf("and %d more warnings", total-maxListed))
	}
	return warnings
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

// joinErrors leaves a lone error bare, for os.IsNotExist and the like.
func joinErrors(errs ...error) error {
	errs = slices.DeleteFunc(errs, func(err error) bool { return err == nil })
	if len(errs) == 1 {
		return errs[0]
	}
	return errors.Join(errs...)
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
