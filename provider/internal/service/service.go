package service

import (
	"crypto/x509"
	"time"

	"github.com/livecert/livecert/internal/engine"
)

// A Service has what one source serves, and whom it trusts. The zero value is empty.
type Service struct {
	slots []*slot
	// listed are the CAs that the source has, and trusted those in force.
	listed, trusted caSet
}

// Step brings the service up to date with content and the time. A selfRenewing
// source has a schedule of its own, and reports on that.
func (s *Service) Step(content *Parsed, selfRenewing bool, now time.Time) (_ engine.Result, again time.Time) {
	r := &engine.Review{Now: now, Conditions: content.Failures()}
	s.listed.set(&content.trust, nil)
	previous := finder(s.slots, func(sl *slot) string { return sl.name }, nil)
	s.slots = make([]*slot, len(content.pairs))
	certs := make([]engine.Cert, 0, len(content.pairs))
	var replaced []engine.Cert
	var kept []*x509.Certificate
	for i, pair := range content.pairs {
		sl := previous(i, pair.name)
		if sl == nil {
			sl = &slot{}
		}
		if sl.parsedPair, s.slots[i] = pair, sl; pair.cert.TLS == nil {
			continue
		}
		held := sl.admit(s.listed.CAs, selfRenewing, r)
		stuck := held || engine.Failed(pair.failure) || content.pairsGone
		if sl.follow(s.listed.CAs); sl.keepsCA(stuck, s.trusted.CAs, r) {
			kept = append(kept, sl.serving.Path.CA)
		} else if sl.unverified && len(s.listed.CAs) > 0 && !selfRenewing { // A rotator answers to its targets.
			sl.warnUnverified(s.listed.CAs, r)
		}
		sl.dropExpired(r)
		sl.warn(r)
		replaced = append(replaced, sl.replaced...)
		sl.serving.SelfRenewing = selfRenewing
		certs = append(certs, sl.serving)
	}
	s.trusted.set(&content.trust, kept)
	content.trust.warn(certs, selfRenewing, r)
	return engine.Result{Certs: append(certs, replaced...), Trust: s.trusted.Trust, CAOnly: len(content.pairs) == 0 && len(content.trust.bundles) > 0, Conditions: r.Conditions}, r.Again
}
