package provider

import (
	"bytes"
	"crypto/x509"
	"fmt"
	"slices"
	"time"

	"github.com/livecert/livecert/internal/engine/selector"
	"github.com/livecert/livecert/internal/pki/trust"
)

// pairCA is how a certificate in service stands with the CAs of its own source.
type pairCA struct {
	// checked are the CAs that it was last verified with.
	checked []*x509.Certificate
	// unverified is set if they do not verify it. Its Path then still leads to the
	// last CA that did, which whoever injects CAs must still know.
	unverified bool
	// keptUntil is when that CA stops being trusted, once it is kept.
	keptUntil time.Time
}

// updateCA verifies the current certificate with cas, and reports if that fails.
//
// If the source has dropped the certificate's CA while its renewal is stuck, the
// new pair may be on its way. If mayKeep agrees, updateCA then returns that CA for
// a few minutes, so that it stays among the trusted ones.
func (p *servedPair) updateCA(cas []*x509.Certificate, mayKeep func(ca *x509.Certificate) bool, r *report) (dropped *x509.Certificate) {
	p.verify(cas)
	if !p.ca.unverified {
		return nil
	}
	name := p.latest.name
	ca := p.current.Path.CA
	if ca != nil && mayKeep(ca) && p.current.Path.StatusAt(r.now) != selector.Unusable {
		if p.ca.keptUntil.IsZero() {
			p.ca.keptUntil = r.now.Add(trust.Grace)
		}
		if r.now.Before(p.ca.keptUntil) {
			err := fmt.Errorf("%s: the source has dropped the CA %s, which stays trusted until %s or until this pair is up to date, "+
				"because the certificate in service needs it", name, trust.Name(ca), trust.Date(p.ca.keptUntil))
			r.add(loadError(ReasonDroppedCAKept, name, err))
			r.recheckAt(p.ca.keptUntil)
			return ca
		}
	}
	if len(cas) > 0 {
		// The kubelet shuffles bundles, and that must not change the message.
		first := slices.MinFunc(cas, func(a, b *x509.Certificate) int { return bytes.Compare(a.RawSubject, b.RawSubject) })
		r.warn(ReasonUnverifiedBySource, name, p.current.About("is not verified by the CAs of its own source, the first of which is "+trust.Name(first)))
	}
	return nil
}

func (p *servedPair) verify(cas []*x509.Certificate) {
	if slices.Equal(cas, p.ca.checked) {
		return
	}
	path := p.current.Path.To(cas)
	if path.CA == nil {
		p.ca.checked = cas
		p.ca.unverified = true
		return
	}
	p.current.Path = path
	p.ca = pairCA{checked: cas}
}
