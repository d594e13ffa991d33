package provider

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/livecert/livecert/internal/engine"
)

// Chain returns a provider that ranks the certificates of all its children
// together, earlier children first. It therefore falls back while one is
// missing or expired, and returns as soon as it recovers. It is ready if any
// child can serve, and its snapshot carries the errors of all.
//
// The CAs and CRLs are those of the first child that has CAs, even withheld ones,
// since a union would widen trust. They make the chain ready only if every child
// is known to hold CAs alone, so that a missing certificate cannot hide behind a bundle.
//
// Chain starts its children; do not start them yourself. It serves what their
// snapshots list, and never calls their GetCertificate or Ready. A child whose
// snapshots are made outside this package is asked for one every second.
func Chain(providers ...CertificateProvider) (CertificateProvider, error) {
	if len(providers) == 0 {
		return nil, errors.New("provider: Chain needs at least one provider")
	}
	children := make([]engine.Child, len(providers))
	for i, p := range providers {
		if p == nil {
			return nil, fmt.Errorf("provider: provider %d of the Chain is nil", i+1)
		}
		children[i] = engine.Child{Provider: p, Label: fmt.Sprintf("provider %d of the chain", i+1)}
	}
	return engine.New(engine.Config{Step: chainStep, Children: children}), nil
}

func chainStep(children []*engine.Result, _ time.Time) (next engine.Result, _ time.Time) {
	next.CAOnly = true
	var unready []engine.Cert
	var notReady []error
	var caSource *engine.Result
	tier := 0
	for _, child := range children {
		next.CAOnly = next.CAOnly && child.CAOnly
		// A later child may have the withheld CAs without their CRL.
		if caSource == nil && (len(child.Trust.CAs) > 0 || slices.ContainsFunc(child.Conditions, withholdsCAs)) {
			caSource, next.Trust = child, child.Trust
		}
		notReady = append(notReady, child.NotReady)
		var certs []engine.Cert
		certs, tier = engine.Retier(child.Certs, tier)
		for _, cert := range certs {
			if ca := cert.Path.CA; child != caSource && ca != nil && slices.ContainsFunc(child.Trust.CAs, ca.Equal) {
				cert.CAUnlisted = true
			}
			if cert.Priority.Unready {
				unready = append(unready, cert)
			} else {
				next.Certs = append(next.Certs, cert)
			}
		}
	}
	// A certificate that its own source doubts yields to every other.
	unready, _ = engine.Retier(unready, tier)
	next.Certs = append(next.Certs, unready...)

	next.NotReady = engine.Join(notReady...)
	if next.CAOnly && caSource != nil {
		next.NotReady = caSource.NotReady
	}
	return next, time.Time{}
}

func withholdsCAs(c Condition) bool { return c.Reason == ReasonCAsWithheld }
