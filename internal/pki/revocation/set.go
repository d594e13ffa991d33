package revocation

import (
	"bytes"
	"crypto/x509"
	"fmt"
	"maps"
	"slices"

	"github.com/livecert/livecert/internal/pki/trust"
)

// A Set is the CRLs in force beside the CAs of one source. It is immutable. A
// nil Set has none, and refuses nobody.
type Set struct {
	cas   []*x509.Certificate
	lists []*List
	// withheld has the CAs whose CRL is damaged, each with the error for its peers.
	withheld map[caID]error

	// byIssuer has the lists under the name that certificates give for their issuer.
	byIssuer map[string][]*List
	// refusedCAs has those of cas that are revoked themselves, or are under a
	// withheld CA, by their DER. A verified chain ends at the first CA that is
	// trusted, so it need not show the issuer that has revoked that one.
	refusedCAs map[string]error
}

// A caID is the same for every certificate of one CA, cross-certificates included.
type caID struct{ subject, key string }

func idOf(ca *x509.Certificate) caID {
	return caID{subject: string(ca.RawSubject), key: string(ca.RawSubjectPublicKeyInfo)}
}

func newSet(cas []*x509.Certificate, lists []*List, withheld map[caID]error) *Set {
	if len(lists) == 0 && len(withheld) == 0 {
		return nil
	}
	s := &Set{cas: cas, lists: lists, withheld: withheld, byIssuer: map[string][]*List{}}
	for _, l := range lists {
		name := l.crl.RawIssuer
		// The list may spell that name differently from the CA's own certificate.
		if i := slices.IndexFunc(cas, l.issuedBy); i >= 0 {
			name = cas[i].RawSubject
		}
		s.byIssuer[string(name)] = append(s.byIssuer[string(name)], l)
	}
	s.findRefusedCAs()
	return s
}

// findRefusedCAs fills in refusedCAs. Each round reaches the CAs directly under
// those that the round before has found.
func (s *Set) findRefusedCAs() {
	s.refusedCAs = map[string]error{}
	refusedNames := map[string]bool{}
	for id := range s.withheld {
		refusedNames[id.subject] = true
	}
	for found := true; found; {
		found = false
		for _, ca := range s.cas {
			// Checking signatures is slow, so only the likely CAs get that far.
			listed := slices.ContainsFunc(s.byIssuer[string(ca.RawIssuer)], func(l *List) bool { return l.has(ca) })
			likely := listed || refusedNames[string(ca.RawIssuer)]
			if !likely || s.refusedCAs[string(ca.Raw)] != nil {
				continue
			}
			if err := s.checkCA(ca); err != nil {
				s.refusedCAs[string(ca.Raw)] = err
				refusedNames[string(ca.RawSubject)] = true
				found = true
			}
		}
	}
}

// checkCA refuses ca if it has issuers in the bundle, and the way to each is refused.
func (s *Set) checkCA(ca *x509.Certificate) error {
	var refusal error
	for _, issuer := range s.cas {
		if !bytes.Equal(ca.RawIssuer, issuer.RawSubject) || ca.CheckSignatureFrom(issuer) != nil {
			continue
		}
		refusal = s.checkChain([]*x509.Certificate{ca, issuer})
		if refusal == nil {
			return nil
		}
	}
	return refusal
}

// Filter returns those of a peer's verified chains in which nothing is revoked or
// withheld. It is an error if that leaves none.
func (s *Set) Filter(chains [][]*x509.Certificate) ([][]*x509.Certificate, error) {
	if s == nil {
		return chains, nil
	}
	var kept [][]*x509.Certificate
	var refusal error
	for _, chain := range chains {
		if err := s.checkChain(chain); err != nil {
			refusal = err
		} else {
			kept = append(kept, chain)
		}
	}
	if len(kept) == 0 {
		return nil, refusal
	}
	return kept, nil
}

func (s *Set) checkChain(chain []*x509.Certificate) error {
	last := len(chain) - 1
	for i, cert := range chain[:last] {
		issuer := chain[i+1]
		// Leaving a withheld CA out of the pool is not enough. A peer can send
		// it as an intermediate under a root that is still trusted.
		if s.Withholds(issuer) {
			return s.withheld[idOf(issuer)]
		}
		for _, l := range s.byIssuer[string(cert.RawIssuer)] {
			if err := l.check(cert, issuer); err != nil {
				return err
			}
		}
	}
	return s.refusedCAs[string(chain[last].Raw)]
}

// check says why l refuses cert, whose issuer has the name that l gives.
func (l *List) check(cert, issuer *x509.Certificate) error {
	listed := l.has(cert)
	if !listed && l.hasOtherKeyID(issuer) {
		return nil
	}
	// The signature is checked for an unlisted peer too. If the signer is not in
	// the bundle, that is how it becomes known, for checking the next list on loading.
	signed := l.signedBy(issuer)
	switch {
	case signed && listed:
		return fmt.Errorf("certificate %s with serial %.40s is revoked (%s)", trust.Name(cert), cert.SerialNumber.Text(16), l)
	case !signed && l.hasKeyID(issuer) && l.signer.Load() == nil:
		// The damage could not be seen on loading, for want of this issuer.
		return errWithheld(issuer, l.Source)
	default:
		return nil
	}
}

func errWithheld(ca *x509.Certificate, source string) error {
	return fmt.Errorf("the CA %s is not trusted, because a CRL in %s that cannot be used may revoke any of its certificates", trust.Name(ca), source)
}

// Withholds reports whether ca must not be trusted, because its CRL is damaged.
func (s *Set) Withholds(ca *x509.Certificate) bool {
	return s != nil && len(s.withheld) > 0 && s.withheld[idOf(ca)] != nil
}

// ReleasesWithoutCRL reports whether s admits the peers of a CA that earlier
// withheld, although it has no CRL of that CA.
func (s *Set) ReleasesWithoutCRL(earlier *Set) bool {
	if earlier == nil {
		return false
	}
	return slices.ContainsFunc(earlier.cas, func(ca *x509.Certificate) bool {
		return earlier.Withholds(ca) && !s.Withholds(ca) && len(s.listsOf(ca)) == 0
	})
}

// Retaining returns s for a source that trusts cas, although it has dropped some of
// them. It adds the lists of earlier for those CAs, unless s has a version of them.
func (s *Set) Retaining(earlier *Set, cas []*x509.Certificate) *Set {
	var current Set
	if s != nil {
		current = *s
	}
	// A list with an unknown signer may be that of an intermediate under a dropped CA.
	retained := filter(earlier.all(), func(l *List) bool {
		return !slices.ContainsFunc(current.lists, l.coveredBy) && !slices.ContainsFunc(current.cas, l.issuedBy)
	})
	return newSet(trust.Union(current.cas, cas), slices.Concat(current.lists, retained), current.withheld)
}

// Latest returns the lists in force, less those that have a newer version in force.
func (s *Set) Latest() []*List {
	return filter(s.all(), func(l *List) bool {
		return !slices.ContainsFunc(s.lists, func(other *List) bool { return other.newerThan(l) && l.coveredBy(other) })
	})
}

// Equal reports whether both sets have the very same lists, in any order, and
// withhold the same CAs.
func (s *Set) Equal(other *Set) bool {
	if s == nil || other == nil {
		return s == other
	}
	onlyInS := filter(s.lists, func(l *List) bool { return !slices.Contains(other.lists, l) })
	sameLists := len(s.lists) == len(other.lists) && len(onlyInS) == 0
	return sameLists && maps.EqualFunc(s.withheld, other.withheld, func(_, _ error) bool { return true })
}

func (s *Set) listsOf(ca *x509.Certificate) []*List {
	return filter(s.all(), func(l *List) bool { return l.issuedBy(ca) })
}

func (s *Set) all() []*List {
	if s == nil {
		return nil
	}
	return s.lists
}
