package provider

import (
	"bytes"
	"crypto/x509"
	"fmt"
	"slices"
	"time"

	"github.com/livecert/livecert/internal/engine/selector"
	"github.com/livecert/livecert/internal/engine/serving"
	"github.com/livecert/livecert/internal/pki/trust"
)

// inService is what one source serves, and whom it trusts. The zero value is empty.
type inService struct {
	pairs   []*servedPair
	trusted caSet
}

// A servedPair is what is in service for one of the source's pairs.
type servedPair struct {
	// latest is what the source holds, and current what is served. They differ
	// while a renewal is held back.
	latest  *parsedPair
	current serving.Cert
	// losses has the DNS names and the usages (server or client authentication) that
	// earlier certificates had and current lacks.
	losses losses
	// ca records whether the source's own CAs, such as its ca.crt, verify current.
	ca pairCA
}

// update brings s up to date with content and the time, and adds its conditions
// to r. ownSchedule is set for a source that rotates its own CA.
func (s *inService) update(content *parsedContent, ownSchedule bool, r *report) serving.Set {
	r.add(content.failures()...)
	cas := content.trust.listed // These are the CAs of all the source's bundles.
	findOld := findByName(s.pairs, func(pair *servedPair) string { return pair.latest.name }, nil)
	s.pairs = make([]*servedPair, len(content.pairs))

	certs := make([]serving.Cert, 0, len(content.pairs))
	var replaced []serving.Cert
	var keptCAs []*x509.Certificate
	for i, latest := range content.pairs {
		pair := findOld(i, latest.name)
		if pair == nil {
			pair = &servedPair{}
		}
		pair.latest = latest
		s.pairs[i] = pair
		if latest.cert.TLS == nil {
			continue // This pair has never loaded.
		}
		heldBack := pair.renew(cas, ownSchedule, r)

		// A new ca.crt may arrive before the pair that goes with it. While the old
		// certificate is served, its CA stays trusted, for three minutes at most.
		servesOld := heldBack || latest.failure.Err != nil || content.pairsGone
		mayKeep := func(ca *x509.Certificate) bool { return servesOld && s.trusted.mayKeep(ca, &content.trust) }
		if ca := pair.updateCA(cas, mayKeep, r); ca != nil {
			keptCAs = append(keptCAs, ca)
		}

		// If a renewal has lost a usage, such as client authentication, the certificate
		// that it replaced stays in service for that usage until it expires.
		pair.losses.update(&pair.current, r)
		replaced = append(replaced, pair.losses.replaced...)

		for _, skipped := range latest.skipped {
			r.warn(ReasonBlockSkipped, latest.name, skipped.Error())
		}
		certs = append(certs, pair.current)
	}
	s.trusted.set(&content.trust, keptCAs)
	content.trust.warn(certs, r)
	return serving.Set{
		Certs:  append(certs, replaced...),
		Trust:  s.trusted.Trust,
		CAOnly: len(content.pairs) == 0 && len(content.trust.bundles) > 0,
	}
}

// renew puts the source's latest certificate in service, or reports why it is held back.
func (p *servedPair) renew(cas []*x509.Certificate, ownSchedule bool, r *report) (heldBack bool) {
	current := p.current
	renewal := p.latest.cert
	if renewal.TLS == current.TLS || sameChain(renewal.Chain, current.Chain) {
		return false
	}
	// A Path is the chain from a leaf to its CA. To looks for that CA among cas.
	renewal.Path = renewal.Path.To(cas)
	if current.TLS != nil {
		current.Path = current.Path.To(cas)
		why := whyHeldBack(current, renewal, r.now)
		early := r.now.Before(renewal.Path.Validity().Chain.NotBefore)
		if ownSchedule && early {
			// The source knows when its old CA goes, and our clock may be the wrong one.
			why = ""
		}
		if why != "" {
			err := fmt.Errorf("%s; its predecessor stays in service, until %s at the latest",
				renewal.About("is held back, because it "+why), trust.Date(current.Chain[0].NotAfter))
			r.add(loadError(ReasonRenewalHeldBack, renewal.Source, err))
			r.recheckAt(trust.NextChange(slices.Concat(renewal.Chain, renewal.Path.Issuers, current.Chain), r.now))
			return true
		}
		p.losses = p.losses.next(current, renewal, r.now)
	}
	p.current = renewal
	p.ca = pairCA{checked: cas, unverified: renewal.Path.CA == nil}
	return false
}

// whyHeldBack says why current stays in service in place of its renewal, or
// returns "" if the renewal is to be served. The newest certificate is served
// unless it cannot work while the current one can.
func whyHeldBack(current, renewal serving.Cert, now time.Time) string {
	// From worst to best, a status is Unusable, IssuerOutOfDate or Valid.
	currentStatus := current.Path.StatusAt(now)
	if currentStatus == selector.Unusable {
		return ""
	}
	// A renewal that is worse is held back, unless its only fault may be an expired
	// cross-certificate. Clients that trust the newer root do not need that one, and
	// they may refuse the current certificate.
	isWorse := renewal.Path.StatusAt(now) < currentStatus
	if isWorse && !renewal.Path.MayOnlyLackCrossCertificate(now) {
		return renewal.Path.Problem(now)
	}
	// The renewal may have come without its intermediate. The current chain can show
	// that only if both have the same issuer.
	if !bytes.Equal(renewal.Chain[0].RawIssuer, current.Chain[0].RawIssuer) {
		return ""
	}
	if missing := renewal.Path.MissingIntermediate(current.Path, now); missing != nil {
		return "comes without its intermediate " + trust.Name(missing) + ": write the full chain"
	}
	return ""
}
