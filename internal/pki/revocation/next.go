package revocation

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"

	"github.com/livecert/livecert/internal/pki/trust"
)

// A Finding is something about a list that its owner should know.
type Finding struct {
	Kind Kind
	// Source is that of the list.
	Source string
	Err    error
}

// A Kind says what a [Finding] means for its list.
type Kind int

const (
	// Refused is a list that is not in force.
	Refused Kind = iota + 1
	// Misplaced is a list that cannot do what it seems to be there for.
	Misplaced
	// Unchecked is a list whose signer only a peer can show. It is no fault.
	Unchecked
	// Kept is a list that is no longer offered, but stays in force.
	Kept
)

// Next returns the set that follows s, once a source holds cas and offers lists.
// If the source has damage that may hide another list, say so with damaged.
//
// A list leaves when a later edition comes, or when it is cleanly removed.
// Nothing else un-revokes anybody.
func (s *Set) Next(cas []*x509.Certificate, offered []*List, damaged bool) (*Set, []Finding) {
	var shown []*x509.Certificate
	for _, l := range s.all() {
		if signer := l.signer.Load(); signer != nil {
			shown = append(shown, signer)
		}
	}
	var lists []*List
	var findings []Finding
	unchecked := false
	for _, l := range offered {
		if slices.ContainsFunc(lists, l.equal) {
			continue
		}
		// A list that was read anew keeps what peers have shown of its signer.
		if i := slices.IndexFunc(s.all(), l.equal); i >= 0 && s.lists[i].Source == l.Source {
			l = s.lists[i]
		}
		kind, problem := l.judge(cas, shown)
		if kind != 0 {
			findings = append(findings, l.finding(kind, problem))
		}
		if kind == Refused {
			damaged = true
			continue
		}
		lists, unchecked = append(lists, l), unchecked || kind != 0
	}

	accepted := slices.Clip(lists)
	for _, old := range s.all() {
		// A list that cannot be checked may be the wrong file, put in old's place.
		supplanted := unchecked && slices.ContainsFunc(cas, func(ca *x509.Certificate) bool { return old.namesIssuer(ca) && old.signedBy(ca) })
		if why := s.whyKeep(old, accepted, damaged, supplanted); why != "" {
			lists, findings = append(lists, old), append(findings, old.finding(Kept, "stays in force, because "+why))
		}
	}
	return newSet(cas, lists), findings
}

// whyKeep is empty if old can go, or is among accepted anyway.
func (s *Set) whyKeep(old *List, accepted []*List, damaged, supplanted bool) string {
	if slices.ContainsFunc(accepted, old.equal) {
		return ""
	}
	editions := slices.DeleteFunc(slices.Clone(accepted), func(l *List) bool { return !old.sameSeries(l) })
	current := slices.DeleteFunc(slices.Clone(editions), old.newerThan)
	switch {
	case !old.exceeds(editions), slices.ContainsFunc(current, func(l *List) bool { return !s.holds(l) }):
		return ""
	case len(editions) > 0 && len(current) == 0:
		return "an older one took its place; put it back, or have the CA issue a new one"
	case damaged:
		return "what cannot be used may be its successor; repair or remove that"
	case supplanted && len(current) == 0:
		return "it has gone while there is a CRL that no CA of the bundle signed; supply its successor, which may be empty, or add that signer"
	}
	return ""
}

// judge looks for the signer of l among cas, and then among the CAs that peers
// have shown. Its Kind is zero if all is well.
func (l *List) judge(cas, shown []*x509.Certificate) (kind Kind, problem string) {
	named := func(cas []*x509.Certificate) []*x509.Certificate {
		return slices.DeleteFunc(slices.Clone(cas), func(ca *x509.Certificate) bool { return !l.namesIssuer(ca) })
	}
	namesakes, shown := named(cas), named(shown)
	var err error
	for _, ca := range namesakes {
		if err = l.crl.CheckSignatureFrom(ca); err == nil {
			l.signer.Store(ca)
			return 0, ""
		}
	}
	var insecure x509.InsecureAlgorithmError
	switch {
	case l.crl.SignatureAlgorithm == x509.UnknownSignatureAlgorithm, errors.As(err, &insecure):
		return Refused, "is signed with an algorithm that Go does not accept; have it reissued with SHA-256"
	case slices.ContainsFunc(namesakes, l.signedBy):
		return Refused, "is signed by a CA that may not sign CRLs, so livecert cannot apply it; reissue that CA with the key usage cRLSign"
	case slices.ContainsFunc(shown, l.signedBy):
	case slices.ContainsFunc(slices.Concat(namesakes, shown), l.mayBeBy):
		return Refused, "is damaged, or is not that CA's: its signature does not verify; copy it again from its source"
	case len(namesakes) > 0:
		return Misplaced, "is signed by another key than the bundle's CA of that name, and revokes nothing of that CA; remove it, or add its signer to the bundle"
	}
	for _, ca := range cas {
		if bytes.Equal(ca.RawIssuer, l.crl.RawIssuer) && l.has(ca) {
			return Misplaced, fmt.Sprintf("lists the bundle's CA %s, but cannot be applied to it without its signer; remove that CA from the bundle", trust.Name(ca))
		}
	}
	return Unchecked, "is signed by no CA of the bundle, so it applies only to peers that send its signer as an intermediate; add that CA to the bundle, or remove the CRL"
}

func (l *List) finding(kind Kind, problem string) Finding {
	return Finding{Kind: kind, Source: l.Source, Err: fmt.Errorf("%s %s", l, problem)}
}
