package provider

import (
	"slices"
	"time"

	"github.com/livecert/livecert/internal/engine/serving"
	"github.com/livecert/livecert/internal/pki/trust"
)

// The preferences under [SelectOptions.TrustedBy]. Lower is better.
const (
	preferenceTrusted = iota
	// preferenceAwaitingTrust is for a renewal whose predecessor is trusted. It stays
	// a candidate, because it may have names that the predecessor lacks.
	preferenceAwaitingTrust
	preferenceUntrusted
)

// trustedBy serves, of each certificate and those that it replaced, the newest
// that some changing CAs verify.
type trustedBy struct {
	predecessors serving.Predecessors
	cache        trust.Cache
	bundle       trust.Bundle
}

// decide takes the certificates of the first child and the CAs of the last.
func (t *trustedBy) decide(children []*result, now time.Time) (result, time.Time) {
	source := children[0]
	cas := children[len(children)-1]
	if !slices.Equal(t.bundle.CAs(), cas.Trust.CAs) {
		t.bundle = trust.NewBundle(cas.Trust.CAs)
	}
	// An orderly start must not warn before the CAs have been read.
	casUnread := len(cas.Certs) == 0 && len(cas.Trust.CAs) == 0 && !slices.ContainsFunc(cas.conditions, isLoadError)

	next := result{Set: source.Set}
	next.Certs = nil
	t.cache.Begin()
	t.predecessors.Choose(source.Certs, now, func(versions []serving.Cert) (served int, forget bool) {
		newest := versions[0]
		served, paths := t.newestVerified(versions, now)
		newestTrusted := paths != nil && served == 0
		if !newestTrusted {
			newest.Priority.Preference = preferenceAwaitingTrust
			if paths == nil {
				newest.Priority.Preference = preferenceUntrusted
			}
			next.Certs = append(next.Certs, newest)
		}
		if !newestTrusted && !casUnread {
			next.conditions = append(next.conditions, warning(ReasonAwaitingTrust, newest.Source, newest.About("is not verified by the CAs of TrustedBy")))
		}
		if paths != nil {
			verified := versions[served]
			verified.Priority.Preference = preferenceTrusted
			verified.Path = verified.Path.Along(paths, "TrustedBy")
			next.Certs = append(next.Certs, verified)
		}
		return served, newestTrusted
	})
	return next, t.cache.Again()
}

// newestVerified returns nil paths if the CAs verify none of versions.
func (t *trustedBy) newestVerified(versions []serving.Cert, now time.Time) (index int, _ trust.Paths) {
	for i, cert := range versions {
		paths, err := t.cache.Verify(cert.Chain, trust.Entry{Bundle: t.bundle}, now)
		if err == nil {
			return i, paths
		}
	}
	return 0, nil
}
