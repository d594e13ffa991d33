package provider

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"
)

// Chain returns a provider that ranks the certificates of all its children
// together, earlier children first. It therefore falls back while one is
// missing or expired, and returns as soon as it recovers. It is ready if any
// child can serve, and its snapshot carries the errors of all.
//
// The CAs are those of the first child that has any, since a union would widen
// trust. They make the chain ready only if every child is known to hold CAs
// alone, so that a missing certificate cannot hide behind a bundle.
//
// Chain starts its children; do not start them yourself. It serves what their
// snapshots list, and never calls their GetCertificate or Ready. A child whose
// snapshots are made outside this package is asked for one every second.
func Chain(providers ...CertificateProvider) (CertificateProvider, error) {
	if len(providers) == 0 {
		return nil, errors.New("provider: Chain needs at least one provider")
	}
	children := make([]*child, len(providers))
	for i, p := range providers {
		if p == nil {
			return nil, fmt.Errorf("provider: provider %d of the Chain is nil", i+1)
		}
		children[i] = &child{provider: p, label: fmt.Sprintf("provider %d of the chain", i+1)}
	}
	return newComposite(children, combineChain), nil
}

func combineChain(next *Snapshot, children []*Snapshot) time.Time {
	next.CAOnly = true
	var unready []Certificate
	var notReady []error
	var caSource *Snapshot
	tier := 0
	for _, s := range children {
		next.CAOnly = next.CAOnly && s.CAOnly
		if caSource == nil && len(s.CAs) > 0 {
			caSource, next.CAs = s, s.CAs
		}
		notReady = append(notReady, s.notReady)
		var certs []Certificate
		certs, tier = retier(s.Certificates, tier)
		for _, cert := range certs {
			if cert.standing.Unready {
				unready = append(unready, cert)
			} else {
				next.Certificates = append(next.Certificates, cert)
			}
		}
	}
	// A certificate that its own source doubts yields to every other.
	unready, _ = retier(unready, tier)
	next.Certificates = append(next.Certificates, unready...)

	next.notReady = joinErrors(notReady...)
	if next.CAOnly && caSource != nil {
		next.notReady = caSource.notReady
	}
	return time.Time{}
}

// retier folds the ranks that certs have among themselves into tiers from
// first on, and returns the next free tier. A child's issuer preference thus
// orders its own certificates without moving it along the chain.
func retier(certs []Certificate, first int) ([]Certificate, int) {
	type rank struct{ preference, tier int }
	compare := func(a, b rank) int { return cmp.Or(a.preference-b.preference, a.tier-b.tier) }
	ranks := make([]rank, len(certs))
	for i, cert := range certs {
		ranks[i] = rank{cert.standing.Preference, cert.standing.Tier}
	}
	slices.SortFunc(ranks, compare)
	ranks = slices.Compact(ranks)

	certs = slices.Clone(certs)
	for i := range certs {
		s := &certs[i].standing
		position, _ := slices.BinarySearchFunc(ranks, rank{s.Preference, s.Tier}, compare)
		s.Preference, s.Tier = 0, first+position
	}
	return certs, first + len(ranks)
}
