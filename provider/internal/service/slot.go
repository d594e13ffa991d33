package service

import (
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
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
	// replaced are earlier certificates, each kept for a usage that serving lacks.
	replaced  []engine.Cert
	enteredAt time.Time
	// dropped says what serving lacks that its predecessor had.
	dropped string

	// checked are the CAs that serving was last verified with. If unverified is
	// set they do not verify it, and its Path still leads to the last that did.
	checked    []*x509.Certificate
	unverified bool
	// caKeptUntil ends the grace of that CA.
	caKeptUntil time.Time
}

// admit puts the source's certificate in service, or says that it is held back.
func (sl *slot) admit(cas []*x509.Certificate, selfRenewing bool, r *engine.Review) (held bool) {
	renewal, current := sl.cert, sl.serving
	switch {
	case current.TLS == nil:
		sl.serving, sl.unverified = renewal, true
		return false
	case renewal.TLS == current.TLS || sameChain(renewal.Chain, current.Chain):
		return false
	}
	renewal.Path = renewal.Path.To(cas)
	current.Path = current.Path.To(cas)
	// A rotator knows when its old CA goes, and this replica's clock may be the wrong one.
	trustedEarly := selfRenewing && r.Now.Before(renewal.Path.Validity().Chain.NotBefore)
	if why := whyHeldBack(current, renewal, r.Now); why != "" && !trustedEarly {
		r.Passed(trust.NextChange(slices.Concat(renewal.Chain, renewal.Path.Issuers, current.Chain), r.Now))
		r.Add(renewal.HeldBack(why, &current))
		return true
	}
	earlier := append([]engine.Cert{current}, sl.replaced...)
	*sl = slot{
		parsedPair: sl.parsedPair, serving: renewal, enteredAt: r.Now, replaced: keptForUsages(renewal, earlier),
		dropped: describeLosses(renewal, earlier), checked: cas, unverified: renewal.Path.CA == nil,
	}
	return false
}

// keptForUsages returns, for each usage that renewal lacks, the first of earlier that has it.
func keptForUsages(renewal engine.Cert, earlier []engine.Cert) []engine.Cert {
	var kept []engine.Cert
	covered := renewal.Usages()
	for _, cert := range earlier {
		cert.KeptFor = cert.Usages() &^ covered
		if cert.KeptFor != 0 {
			kept = append(kept, cert)
			covered |= cert.KeptFor
		}
	}
	return kept
}

// describeLosses lists the names and usages that peers may need, and that renewal lacks.
func describeLosses(renewal engine.Cert, earlier []engine.Cert) string {
	var losses []string
	if names := renewal.Path.MissingNames(earlier[0].Path); len(names) > 0 {
		losses = append(losses, "the names "+trust.List(names, trust.Quote))
	}
	for _, cert := range keptForUsages(renewal, earlier) {
		losses = append(losses, "the usage "+cert.KeptFor.String())
	}
	return strings.Join(losses, " or ")
}

// dropExpired forgets the replaced certificates that cannot work.
func (sl *slot) dropExpired(r *engine.Review) {
	sl.replaced = slices.DeleteFunc(sl.replaced, func(cert engine.Cert) bool { return cert.Path.Fitness(r.Now) == selector.Unfit })
	for _, cert := range sl.replaced {
		r.Passed(cert.Chain[0].NotAfter.Add(time.Nanosecond))
	}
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
	if sl.dropped != "" && (len(sl.replaced) > 0 || !r.Passed(sl.enteredAt.Add(dropNotice))) {
		r.Warn(engine.RenewalNarrowed, sl.name, sl.serving.About("no longer has "+sl.dropped))
	}
	for _, skipped := range sl.skipped {
		r.Warn(engine.BlockSkipped, sl.name, skipped.Error())
	}
}
