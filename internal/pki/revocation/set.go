package revocation

import (
	"bytes"
	"crypto/x509"
	"fmt"
	"slices"

	"github.com/livecert/livecert/internal/pki/trust"
)

// A Set is the lists in force beside some CAs. A nil Set has none.
type Set struct {
	lists []*List
	// byIssuer has the lists under the name that revoked certificates have for their issuer.
	byIssuer map[string][]*List
	// anchors has the CAs that are revoked themselves, by their DER. A chain ends
	// at the first CA that is trusted, so it need not show who revoked that one.
	anchors map[string]error
}

func newSet(cas []*x509.Certificate, lists []*List) *Set {
	if len(lists) == 0 {
		return nil
	}
	s := &Set{lists: lists, byIssuer: map[string][]*List{}, anchors: map[string]error{}}
	for _, l := range lists {
		name := l.crl.RawIssuer
		if signer := l.signer.Load(); signer != nil {
			name = signer.RawSubject
		}
		s.byIssuer[string(name)] = append(s.byIssuer[string(name)], l)
	}
	// Each round reaches the CAs under those that the round before has found.
	revokedNames := map[string]bool{}
	for found := true; found; {
		found = false
		for _, ca := range cas {
			listed := slices.ContainsFunc(s.byIssuer[string(ca.RawIssuer)], func(l *List) bool { return l.has(ca) })
			if !listed && !revokedNames[string(ca.RawIssuer)] || s.anchors[string(ca.Raw)] != nil {
				continue
			}
			if err := s.checkAnchor(ca, cas); err != nil {
				s.anchors[string(ca.Raw)], revokedNames[string(ca.RawSubject)], found = err, true, true
			}
		}
	}
	return s
}

// checkAnchor refuses ca if it has issuers among cas, and each has revoked it or
// is revoked.
func (s *Set) checkAnchor(ca *x509.Certificate, cas []*x509.Certificate) (err error) {
	for _, issuer := range cas {
		if bytes.Equal(ca.RawIssuer, issuer.RawSubject) && ca.CheckSignatureFrom(issuer) == nil {
			if err = s.checkChain([]*x509.Certificate{ca, issuer}); err == nil {
				return nil
			}
		}
	}
	return err
}

// Filter returns those of a peer's verified chains in which nothing is revoked.
// It is an error if that leaves none.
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
		for _, l := range s.byIssuer[string(cert.RawIssuer)] {
			if l.revokes(cert, chain[i+1]) {
				return fmt.Errorf("certificate %s with serial %.40s is revoked (%s)", trust.Name(cert), cert.SerialNumber.Text(16), l)
			}
		}
	}
	return s.anchors[string(chain[last].Raw)]
}

// Retaining returns s beside cas, with those lists of earlier that have no edition in it.
func (s *Set) Retaining(earlier *Set, cas []*x509.Certificate) *Set {
	gone := slices.DeleteFunc(slices.Clone(earlier.all()), func(l *List) bool { return slices.ContainsFunc(s.all(), l.sameSeries) })
	return newSet(cas, slices.Concat(s.all(), gone))
}

// Latest returns the lists in force, less those that have a newer edition in force.
func (s *Set) Latest() []*List {
	return slices.DeleteFunc(slices.Clone(s.all()), func(l *List) bool {
		return slices.ContainsFunc(s.lists, func(other *List) bool { return other.newerThan(l) && l.sameSeries(other) })
	})
}

// Len is the number of lists in force.
func (s *Set) Len() int { return len(s.all()) }

// Equal reports whether both have the very same lists, in any order.
func (s *Set) Equal(other *Set) bool {
	return s == other || s.Len() == other.Len() && !slices.ContainsFunc(s.all(), func(l *List) bool { return !slices.Contains(other.all(), l) })
}

func (s *Set) holds(l *List) bool { return slices.ContainsFunc(s.all(), l.equal) }

func (s *Set) all() []*List {
	if s == nil {
		return nil
	}
	return s.lists
}
