package provider

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/livecert/livecert/internal/engine/serving"
)

// Chain returns a provider that ranks the certificates of all its children
// together, earlier children first. It therefore falls back while a child is
// missing, expired or under an expired intermediate, and returns as soon as that
// child recovers. A child whose source breaks keeps its last good certificate, so
// that alone causes no fallback.
//
// The chain is ready if any child can serve. Its snapshot has the conditions of
// all children, and the sum of their counts.
//
// The CAs and CRLs are those of the first child that has CAs, even withheld ones,
// since a union would widen trust. They make the chain ready only if every child
// is known to hold CAs alone, so that a missing certificate cannot hide behind a bundle.
//
// The issuer preference of a [Select] around a chain outranks the order of the
// children. The options of a Select inside a chain apply to that child only.
//
// Chain starts its children; do not start them yourself. One that hangs delays no
// other. It serves what their snapshots list, and never calls their GetCertificate
// or Ready. A child whose snapshots are made outside this package is asked for one
// every second.
func Chain(providers ...CertificateProvider) (CertificateProvider, error) {
	if len(providers) == 0 {
		return nil, errors.New("provider: Chain needs at least one provider")
	}
	children := make([]childConfig, len(providers))
	for i, p := range providers {
		if p == nil {
			return nil, fmt.Errorf("provider: provider %d of the Chain is nil", i+1)
		}
		children[i] = childConfig{provider: p, label: fmt.Sprintf("provider %d of the chain", i+1)}
	}
	return newEngine(engineConfig{decide: decideChain, children: children}), nil
}

func decideChain(children []*result, _ time.Time) (result, time.Time) {
	var next result
	var caSource *result
	if i := slices.IndexFunc(children, hasCAs); i >= 0 {
		caSource = children[i]
		next.Trust = caSource.Trust
	}
	next.Certs = chainedCerts(children, caSource)
	next.CAOnly = !slices.ContainsFunc(children, func(child *result) bool { return !child.CAOnly })

	if next.CAOnly && caSource != nil {
		next.NotReady = caSource.NotReady
		return next, time.Time{}
	}
	var notReady []error
	for _, child := range children {
		notReady = append(notReady, child.NotReady)
	}
	next.NotReady = serving.Join(notReady...)
	return next, time.Time{}
}

// hasCAs counts CAs that a bad CRL withholds, because a later child may have the
// same CAs without that CRL.
func hasCAs(child *result) bool {
	withheld := slices.ContainsFunc(child.conditions, func(c Condition) bool { return c.Reason == ReasonCAsWithheld })
	return withheld || len(child.Trust.CAs) > 0
}

// chainedCerts ranks the certificates of children in their order. Those whose
// source is not ready come last.
func chainedCerts(children []*result, caSource *result) []serving.Cert {
	var ready, unready []serving.Cert
	nextOrder := 0
	for _, child := range children {
		var certs []serving.Cert
		certs, nextOrder = serving.Renumber(child.Certs, nextOrder)
		for _, cert := range certs {
			ca := cert.Path.CA
			if child != caSource && ca != nil && slices.ContainsFunc(child.Trust.CAs, ca.Equal) {
				cert.CAUnlisted = true
			}
			if cert.Priority.Unready {
				unready = append(unready, cert)
			} else {
				ready = append(ready, cert)
			}
		}
	}
	unready, _ = serving.Renumber(unready, nextOrder)
	return append(ready, unready...)
}
