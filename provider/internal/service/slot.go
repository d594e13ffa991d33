package service

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"slices"
	"time"

	"github.com/livecert/livecert/internal/engine"
	"github.com/livecert/livecert/internal/engine/selector"
	"github.com/livecert/livecert/internal/pki/trust"
)

// dropNotice is how long what may be deliberate in a renewal is warned of.
const dropNotice = 24 * time.Hour

// A slot is the place of one of the source's pairs.
type slot struct {
	*parsedPair
	serving engine.Cert
	// admitted is the certificate of the source that serving was made from.
	admitted  *tls.Certificate
	enteredAt time.Time
	// dropped says what serving lacks that its predecessor had.
	dropped string
	// borrowed is the first intermediate that serving has from its predecessor.
	// If the leaf is the same, the source may have dropped a cross-certificate.
	borrowed *x509.Certificate
	sameLeaf bool

	// checked are the CAs that serving was last verified with. If unverified is
	// set they do not verify it, and its Path still leads to the last that did.
	checked    []*x509.Certificate
	unverified bool
	// caKeptUntil ends the grace of that CA.
	caKeptUntil time.Time
}

// admit puts the source's certificate in service, or says that it is held back.
func (sl *slot) admit(cas []*x509.Certificate, selfRenewing bool, r *engine.Review) (held bool) {
	newcomer, old := sl.cert, sl.serving
	switch {
	case old.TLS == nil:
		sl.serving, sl.admitted, sl.unverified = newcomer, newcomer.TLS, true
		return false
	case newcomer.TLS == sl.admitted && (sl.borrowed == nil || slices.Equal(cas, sl.checked)):
		return false
	}
	newcomer.Path = newcomer.Path.To(cas)
	var borrowed *x509.Certificate
	// A rotator drops its cross-certificate when nobody needs it.
	switch lost, mendable := newcomer.Path.Lost(old.Path, r.Now); {
	case len(lost) == 0 || selfRenewing:
	case mendable:
		newcomer, borrowed = completed(newcomer, lost, cas), lost[0]
	case old.Path.To(cas).CA != nil && old.Path.Fitness(r.Now) > selector.Unfit:
		r.Add(newcomer.HeldBack("comes without its intermediate, a new "+trust.Name(lost[0])+": write the full chain", &old))
		return true
	}
	if sameChain(newcomer.Chain, old.Chain) {
		// A bad write has been undone or mended.
		if sl.admitted != sl.cert.TLS && borrowed != nil && sl.borrowed == nil {
			sl.sameLeaf, sl.enteredAt = true, r.Now
		}
		sl.admitted, sl.borrowed = sl.cert.TLS, borrowed
		return false
	}

	dates := newcomer.Path.Validity()
	// A rotator knows when its old CA goes, and this replica's clock may be the wrong one.
	trustedEarly := selfRenewing && r.Now.Before(dates.Chain.NotBefore)
	if newcomer.Path.Fitness(r.Now) < old.Path.Fitness(r.Now) && !trustedEarly {
		// The predecessor's own dates are reviewed anyway.
		r.Passed(dates.Leaf.NotBefore)
		r.Passed(dates.Chain.NotBefore)
		r.Add(newcomer.HeldBack(newcomer.Path.Problem(r.Now), &old))
		return true
	}
	newcomer.StandIns = standIns(newcomer, old, r.Now)
	*sl = slot{
		parsedPair: sl.parsedPair, serving: newcomer, admitted: sl.cert.TLS, enteredAt: r.Now,
		dropped: newcomer.Path.Dropped(old.Path), borrowed: borrowed, checked: cas, unverified: newcomer.Path.CA == nil,
	}
	return false
}

// completed returns cert with more intermediates.
func completed(cert engine.Cert, intermediates, cas []*x509.Certificate) engine.Cert {
	pair := *cert.TLS
	pair.Certificate = slices.Clone(pair.Certificate)
	for _, issuer := range intermediates {
		pair.Certificate = append(pair.Certificate, issuer.Raw)
	}
	cert = engine.NewCert(&pair, slices.Concat(cert.Chain, intermediates), cert.Source)
	cert.Path = cert.Path.To(cas)
	return cert
}

// standIns finds the last good certificate for each role that newcomer cannot fill.
func standIns(newcomer, old engine.Cert, now time.Time) (found [len(engine.Roles)]*engine.Cert) {
	earlier := old.StandIns
	old.StandIns = found
	for role, usage := range engine.Roles {
		standIn := earlier[role]
		if old.Path.Allows(usage) {
			standIn = &old
		}
		if !newcomer.Path.Allows(usage) && standIn != nil && standIn.Path.Fitness(now) > selector.Unfit {
			found[role] = standIn
		}
	}
	return found
}

// follow verifies what is in service with cas. If they have dropped its CA it
// remembers that one, which whoever injects CAs must still know.
func (sl *slot) follow(cas []*x509.Certificate) {
	if slices.Equal(cas, sl.checked) {
		return
	}
	path := sl.serving.Path.To(cas)
	if sl.checked, sl.unverified = cas, path.CA == nil; !sl.unverified {
		sl.serving.Path, sl.caKeptUntil = path, time.Time{}
	}
}

// keepsCA says whether a CA that the source has dropped stays trusted. That is
// only the one behind a certificate whose successor is stuck, and not for long.
func (sl *slot) keepsCA(stuck bool, trusted []*x509.Certificate, r *engine.Review) bool {
	ca := sl.serving.Path.CA
	if !stuck || !sl.unverified || ca == nil || sl.serving.Path.Fitness(r.Now) == selector.Unfit || !slices.ContainsFunc(trusted, ca.Equal) {
		return false
	}
	if sl.caKeptUntil.IsZero() {
		sl.caKeptUntil = r.Now.Add(trust.Grace)
	}
	if r.Passed(sl.caKeptUntil) {
		return false
	}
	r.Add(engine.Failure(engine.CAKept, sl.name, fmt.Errorf("%s: the source has dropped the CA %s, which stays trusted until %s or until this pair is up to date, "+
		"because the certificate in service needs it", sl.name, trust.Name(ca), trust.Date(sl.caKeptUntil))))
	return true
}

func (sl *slot) warnUnverified(cas []*x509.Certificate, r *engine.Review) {
	r.Warn(engine.UnverifiedBySource, sl.name, sl.serving.About("is not verified by the CAs of its own source, the first of which is "+trust.Name(cas[0])))
}

func (sl *slot) warn(r *engine.Review) {
	if sl.dropped != "" && !r.Passed(sl.enteredAt.Add(dropNotice)) {
		r.Warn(engine.RenewalNarrowed, sl.name, sl.serving.About("no longer has "+sl.dropped))
	}
	mayBeDeliberate := sl.sameLeaf && len(sl.checked) == 0
	if sl.borrowed != nil && (!mayBeDeliberate || !r.Passed(sl.enteredAt.Add(dropNotice))) {
		r.Warn(engine.ChainCompleted, sl.name, sl.serving.About("no longer has the intermediate "+trust.Name(sl.borrowed))+
			"; it is served with its predecessor's, which a restart loses: write the full chain")
	}
	for _, skipped := range sl.skipped {
		r.Warn(engine.BlockSkipped, sl.name, skipped.Error())
	}
}
