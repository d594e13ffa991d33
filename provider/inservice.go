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
	// losses has the names and usages that current lacks and its predecessors had.
	losses losses
	// ca follows whether the source's CAs verify current.
	ca pairCA
}

// update brings s up to date with content and the time, and adds its conditions
// to r. With admitEarly, a renewal is served although it is not valid yet: its
// source knows when the old CA goes, and this replica's clock may be the wrong one.
func (s *inService) update(content *parsedContent, admitEarly bool, r *report) serving.Set {
	r.add(content.failures()...)
	cas := content.trust.listed
	previous := findByName(s.pairs, func(pair *servedPair) string { return pair.latest.name }, nil)
	s.pairs = make([]*servedPair, len(content.pairs))

	certs := make([]serving.Cert, 0, len(content.pairs))
	var replaced []serving.Cert
	var droppedCAs []*x509.Certificate
	for i, latest := range content.pairs {
		pair := previous(i, latest.name)
		if pair == nil {
			pair = &servedPair{}
		}
		pair.latest = latest
		s.pairs[i] = pair
		if latest.cert.TLS == nil {
			continue
		}
		heldBack := pair.renew(cas, admitEarly, r)
		// If the source has dropped the CA of a pair that is stuck, that CA stays briefly.
		stuck := heldBack || latest.failure.Err != nil || content.pairsGone
		mayKeep := func(ca *x509.Certificate) bool { return stuck && s.trusted.mayKeep(ca, &content.trust) }
		if dropped := pair.updateCA(cas, mayKeep, r); dropped != nil {
			droppedCAs = append(droppedCAs, dropped)
		}
		// If a renewal lacks a usage, an earlier certificate stays in service behind it.
		pair.losses.update(&pair.current, r)
		for _, skipped := range latest.skipped {
			r.warn(ReasonBlockSkipped, latest.name, skipped.Error())
		}
		certs = append(certs, pair.current)
		replaced = append(replaced, pair.losses.replaced...)
	}
	s.trusted.set(&content.trust, droppedCAs)
	content.trust.warn(certs, r)
	return serving.Set{
		Certs:  append(certs, replaced...),
		Trust:  s.trusted.Trust,
		CAOnly: len(content.pairs) == 0 && len(content.trust.bundles) > 0,
	}
}

// renew puts the source's latest certificate in service, or reports why it is held back.
func (p *servedPair) renew(cas []*x509.Certificate, admitEarly bool, r *report) (heldBack bool) {
	current := p.current
	renewal := p.latest.cert
	if renewal.TLS == current.TLS || sameChain(renewal.Chain, current.Chain) {
		return false
	}
	// A Path is the way from a leaf to its CA, as far as that is known.
	renewal.Path = renewal.Path.To(cas)
	if current.TLS != nil {
		current.Path = current.Path.To(cas)
		why := whyHeldBack(current, renewal, r.now)
		early := r.now.Before(renewal.Path.Validity().Chain.NotBefore)
		if admitEarly && early {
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
	// An expired cross-certificate stops no client that trusts the newer root,
	// and such a client may refuse the current certificate.
	if renewal.Path.StatusAt(now) < currentStatus && !renewal.Path.MayOnlyLackCrossCertificate(now) {
		return renewal.Path.Problem(now)
	}
	// Under another issuer, the current chain says nothing of what the renewal needs.
	if !bytes.Equal(renewal.Chain[0].RawIssuer, current.Chain[0].RawIssuer) {
		return ""
	}
	if missing := renewal.Path.MissingIntermediate(current.Path, now); missing != nil {
		return "comes without its intermediate " + trust.Name(missing) + ": write the full chain"
	}
	return ""
}
