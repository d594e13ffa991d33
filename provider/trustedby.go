package provider

import (
	"slices"
	"time"

	"github.com/livecert/livecert/internal/engine"
	"github.com/livecert/livecert/internal/pki/trust"
)

// The ranks under [SelectOptions.TrustedBy]. Lower is better.
const (
	trusted = iota
	// awaitingTrust has a trusted predecessor, but may have names which that lacks.
	awaitingTrust
	untrusted
)

// trustedBy serves, of each certificate and those that it replaced, the newest
// that some changing CAs verify.
type trustedBy struct {
	predecessors engine.Predecessors
	cache        trust.Cache
	bundle       trust.Bundle
}

// step takes the certificates of the first child and the CAs of the last.
func (t *trustedBy) step(children []*engine.Result, now time.Time) (engine.Result, time.Time) {
	source, cas := children[0], children[len(children)-1]
	if !slices.Equal(t.bundle.CAs(), cas.Trust.CAs) {
		t.bundle = trust.NewBundle(cas.Trust.CAs)
	}
	unread := len(cas.Certs)+len(cas.Trust.CAs) == 0 && !slices.ContainsFunc(cas.Conditions, engine.Failed)
	next := engine.Result{Trust: source.Trust, CAOnly: source.CAOnly, NotReady: source.NotReady}
	t.cache.Begin()
	t.predecessors.Choose(source.Certs, now, func(versions []engine.Cert) (served int, forget bool) {
		served, paths := t.newestVerified(versions, now)
		newest := versions[0]
		switch {
		case paths == nil:
			newest.Priority.Preference = untrusted
			next.Certs = append(next.Certs, newest)
		case served > 0:
			newest.Priority.Preference = awaitingTrust
			next.Certs = append(next.Certs, newest)
			fallthrough
		default:
			cert := versions[served]
			cert.Path = cert.Path.Along(paths, "TrustedBy")
			next.Certs = append(next.Certs, cert)
		}
		if newest.Priority.Preference != trusted && !unread {
			next.Conditions = append(next.Conditions, engine.Warning(ReasonAwaitingTrust, newest.Source, newest.About("is not verified by the CAs of TrustedBy")))
		}
		return served, newest.Priority.Preference == trusted
	})
	return next, t.cache.Again()
}

func (t *trustedBy) newestVerified(versions []engine.Cert, now time.Time) (index int, _ trust.Paths) {
	for i, cert := range versions {
		if paths, err := t.cache.Verify(cert.Chain, trust.Entry{Bundle: t.bundle}, now); err == nil {
			return i, paths
		}
	}
	return 0, nil
}
