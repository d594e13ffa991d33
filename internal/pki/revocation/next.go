package revocation

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"

	"github.com/livecert/livecert/internal/pki/trust"
)

// A Bundle is some CAs of a source, with the CRLs that came with them.
type Bundle struct {
	Name       string
	CAs        []*x509.Certificate
	Lists      []*List
	Unreadable []Unreadable
}

// owns reports whether l is a CRL of one of b's CAs, or came from one of its damaged files.
func (b Bundle) owns(l *List) bool {
	return slices.ContainsFunc(b.CAs, l.issuedBy) ||
		slices.ContainsFunc(b.Unreadable, func(crl Unreadable) bool { return crl.Source == l.Source })
}

// An Unreadable is a CRL, or a file that is meant to hold some, that does not parse.
type Unreadable struct {
	// Source names the file or Secret key.
	Source string
	// RawIssuer is the DER of the name that it gives for its issuer, if any.
	RawIssuer []byte
}

// A Report is something about the CRLs that their owner should know.
type Report struct {
	Kind Kind
	// Source is that of the list, or for [Withheld] the name of the bundle.
	Source string
	Err    error
}

// A Kind says what a [Report] is about.
type Kind int

const (
	// Invalid is a list that is damaged, or cannot do what it seems to be there for.
	Invalid Kind = iota + 1
	// Unchecked is a list that is in force, but perhaps not for all that it is meant for.
	Unchecked
	// Kept is a list that is in force from memory, or stands in for a damaged one.
	// After a restart the same content would admit other peers.
	Kept
	// Withheld is a bundle with CAs that are not trusted, because of a damaged CRL.
	Withheld
)

// Next returns the set that follows s once the source holds bundles.
//
// The result depends on s only where it has a [Kept] report. A list leaves when a
// later version comes, or when it is cleanly removed. Nothing else un-revokes a peer.
func (s *Set) Next(bundles []Bundle) (*Set, []Report) {
	u := update{previous: s, keptBecause: map[*List]string{}, withheld: map[caID]error{}}
	for _, b := range bundles {
		u.cas = append(u.cas, b.CAs...)
	}
	u.cas = trust.Union(u.cas)
	u.signers = slices.Clone(u.cas)
	for _, l := range s.all() {
		if signer := l.signer.Load(); signer != nil {
			u.signers = append(u.signers, signer)
		}
	}

	for _, b := range bundles {
		u.addBundle(b)
	}
	u.reportLoneDeltas()
	lists := slices.Concat(u.accepted, u.keepEarlierLists())
	for _, d := range u.damage {
		u.standInOrWithhold(d, lists)
	}
	for _, l := range lists {
		if why := u.keptBecause[l]; why != "" {
			u.report(Kept, l, "stays in force, because "+why)
		}
	}
	return newSet(u.cas, lists, u.withheld), u.reports
}

// An update is the work of one call to [Set.Next].
type update struct {
	previous *Set
	cas      []*x509.Certificate
	// signers are the CAs that a signature can be checked with: cas, and the
	// intermediates that peers have sent and that signed a list of previous.
	signers []*x509.Certificate

	// accepted are the lists of the source that go into force.
	accepted []*List
	// hasUnknownSigner is set if none of cas has signed one of them.
	hasUnknownSigner bool
	damage           []damage
	keptBecause      map[*List]string
	withheld         map[caID]error
	reports          []Report
}

// A damage is one CRL that is unreadable, or whose signature does not verify.
type damage struct {
	source string
	bundle Bundle
	// cas are those that it may be the CRL of.
	cas []*x509.Certificate
	// attributed is set if it names them. Otherwise they are all of its bundle.
	attributed bool
}

func (u *update) addBundle(b Bundle) {
	for _, l := range b.Lists {
		u.addList(b, l)
	}
	for _, crl := range b.Unreadable {
		d := damage{source: crl.Source, bundle: b, cas: b.CAs}
		named := filter(u.signers, func(ca *x509.Certificate) bool { return sameName(crl.RawIssuer, ca.RawSubject) })
		if len(named) > 0 {
			d.cas = named
			d.attributed = true
		}
		u.damage = append(u.damage, d)
	}
}

func (u *update) addList(b Bundle, l *List) {
	if slices.ContainsFunc(u.accepted, l.equal) {
		return
	}
	// If the list was only read again, the earlier copy may know its signer already.
	for _, old := range u.previous.all() {
		if old.Source == l.Source && old.equal(l) {
			l = old
		}
	}
	if named := u.falselyNamed(l); len(named) > 0 {
		u.report(Invalid, l, l.whyUnverified(named[0]))
		u.damage = append(u.damage, damage{source: l.Source, bundle: b, cas: named, attributed: true})
		return
	}
	u.accepted = append(u.accepted, l)
	if !slices.ContainsFunc(u.cas, l.issuedBy) {
		u.hasUnknownSigner = true
		u.reportUnknownSigner(l)
	}
	if l.foreignEntries > 0 {
		u.report(Unchecked, l, "is an indirect CRL, and its entries for other CAs are not applied; supply the CRL that each of those signs itself")
	}
}

// falselyNamed returns the CAs that l claims to be of, if none of them has signed it.
// The key identifier alone is such a claim, since the damage may be in the name.
func (u *update) falselyNamed(l *List) []*x509.Certificate {
	named := filter(u.signers, func(ca *x509.Certificate) bool {
		return l.hasKeyID(ca) || (l.hasIssuerName(ca) && !l.hasOtherKeyID(ca))
	})
	// The signature has the last word, because a CA can be reissued under a new key identifier.
	if slices.ContainsFunc(u.signers, l.issuedBy) || slices.ContainsFunc(named, l.signedBy) {
		return nil
	}
	return named
}

// whyUnverified completes a sentence about a list that ca has not signed.
func (l *List) whyUnverified(ca *x509.Certificate) string {
	err := ca.CheckSignature(l.crl.SignatureAlgorithm, l.crl.RawTBSRevocationList, l.crl.Signature)
	var insecure x509.InsecureAlgorithmError
	if errors.Is(err, x509.ErrUnsupportedAlgorithm) || errors.As(err, &insecure) {
		return "is signed with an algorithm that Go does not accept; have it reissued with SHA-256"
	}
	return "is damaged, or is not that CA's: its signature does not verify; copy it again from its source"
}

// reportUnknownSigner says what comes of a list that no CA of the source has signed.
func (u *update) reportUnknownSigner(l *List) {
	if slices.ContainsFunc(u.cas, l.hasIssuerName) && !slices.ContainsFunc(u.signers, l.issuedBy) {
		u.report(Invalid, l, "is signed by another key than the bundle's CA of that name, and revokes nothing of that CA; remove it, or add its signer to the bundle")
		return
	}
	for _, ca := range u.cas {
		if bytes.Equal(ca.RawIssuer, l.crl.RawIssuer) && l.has(ca) {
			u.report(Invalid, l, "lists the bundle's CA "+trust.Name(ca)+", but cannot be applied to it without its signer; remove that CA from the bundle")
			return
		}
	}
	u.report(Unchecked, l, "is signed by no CA of the bundle, so it applies only to peers that send its signer as an intermediate; add that CA to the bundle, or remove the CRL")
}

// reportLoneDeltas warns of each delta CRL that has come without the CRL that it adds to.
func (u *update) reportLoneDeltas() {
	for _, delta := range u.accepted {
		isBase := func(l *List) bool { return !l.isDelta && delta.sameScope(l) }
		if delta.isDelta && !slices.ContainsFunc(u.accepted, isBase) {
			u.report(Unchecked, delta, "is a delta CRL, which lists only the latest revocations; supply the CA's complete CRL too")
		}
	}
}

// keepEarlierLists returns the lists that the source no longer holds, but that stay in force.
func (u *update) keepEarlierLists() []*List {
	var kept []*List
	for _, old := range Gone(u.previous.all(), u.accepted) {
		if why := u.whyKeep(old); why != "" {
			u.keptBecause[old] = why
			kept = append(kept, old)
		}
	}
	return kept
}

const becauseOfDamage = "what cannot be used may be its successor; repair or remove that"

// whyKeep is empty if a list that has gone without a successor was cleanly removed.
func (u *update) whyKeep(old *List) string {
	if len(u.falselyNamed(old)) > 0 {
		return "" // Its CA has been added since, and shows that it was never genuine.
	}
	mayBeSuccessor := func(d damage) bool { return !d.attributed || slices.ContainsFunc(d.cas, old.issuedBy) }
	versions := filter(u.accepted, old.coveredBy)
	notOlder := filter(versions, func(l *List) bool { return !old.newerThan(l) })
	switch {
	case slices.ContainsFunc(u.damage, mayBeSuccessor):
		return becauseOfDamage
	case len(notOlder) > 0, !old.revokesMoreThan(versions):
		return ""
	case len(versions) > 0:
		return "an older one took its place; put it back, or have the CA issue a new one"
	case slices.ContainsFunc(u.accepted, old.sameScope):
		return "only a delta CRL took its place; supply the CA's complete CRL too"
	case u.hasUnknownSigner && slices.ContainsFunc(u.cas, old.issuedBy):
		// That list may be the wrong file, copied over the right one.
		return "it has gone while there is a CRL that no CA of the bundle signed; supply its successor, which may be empty, or add that signer"
	default:
		return ""
	}
}

// standInOrWithhold decides, for each CA that d may belong to, whether one of the
// lists in force stands in for d. If none does, the CA is withheld.
func (u *update) standInOrWithhold(d damage, lists []*List) {
	// Damage that names no CA is most likely a later version of some CRL of its bundle.
	var ofBundle []*List
	if !d.attributed && slices.ContainsFunc(u.previous.all(), d.bundle.owns) {
		ofBundle = filter(lists, d.bundle.owns)
	}

	var withheld []*x509.Certificate
	for _, ca := range trust.Union(d.cas) {
		var standIns []*List
		switch {
		case u.previous == nil, u.previous.Withholds(ca):
		case len(u.previous.listsOf(ca)) > 0:
			standIns = filter(lists, func(l *List) bool { return l.issuedBy(ca) })
		case slices.ContainsFunc(u.previous.cas, ca.Equal):
			// The CA was trusted without a CRL before. One that is new may have come with this CRL.
			standIns = ofBundle
		}
		for _, l := range standIns {
			u.keptBecause[l] = becauseOfDamage
		}
		if len(standIns) == 0 && u.withheld[idOf(ca)] == nil {
			u.withheld[idOf(ca)] = errWithheld(ca, d.source)
			withheld = append(withheld, ca)
		}
	}
	if len(withheld) > 0 {
		err := fmt.Errorf("%s: some of its CAs are not trusted yet, because a CRL in %s that cannot be used may revoke any certificate under them: %s; repair or remove that CRL",
			d.bundle.Name, d.source, trust.List(withheld, trust.Name))
		u.reports = append(u.reports, Report{Kind: Withheld, Source: d.bundle.Name, Err: err})
	}
}

func (u *update) report(kind Kind, l *List, predicate string) {
	u.reports = append(u.reports, Report{Kind: kind, Source: l.Source, Err: fmt.Errorf("%s %s", l, predicate)})
}
