package pemread

import (
	"bytes"
	"crypto/x509"
	"slices"
)

// A link is a way to look up an issuer. Names and key identifiers decide, not
// signatures: trying each pair is quadratic, and the peer verifies anyway.
type link struct {
	name, keyID string
	anyKey      bool
}

// linksTo returns the links that lead to cert.
func linksTo(cert *x509.Certificate) []link {
	name := string(cert.RawSubject)
	return []link{{name: name, keyID: string(cert.SubjectKeyId)}, {name: name, anyKey: true}}
}

// linksFrom returns the links that lead from cert to its possible issuers.
func linksFrom(cert *x509.Certificate) []link {
	name := string(cert.RawIssuer)
	if len(cert.AuthorityKeyId) == 0 {
		return []link{{name: name, anyKey: true}}
	}
	return []link{{name: name, keyID: string(cert.AuthorityKeyId)}, {name: name}}
}

// A linkSet holds the links that lead from some certificates.
type linkSet map[link]bool

func (s linkSet) addIssuersOf(cert *x509.Certificate) {
	for _, l := range linksFrom(cert) {
		s[l] = true
	}
}

func (s linkSet) leadsTo(cert *x509.Certificate) bool {
	return slices.ContainsFunc(linksTo(cert), func(l link) bool { return s[l] })
}

// order returns certs with certs[leaf] first and each of its issuers, direct or
// not, after a certificate that it issued. If that is so already, nothing moves.
// Otherwise nearer issuers come first, and unrelated certificates last.
func order(certs []*x509.Certificate, leaf int) []*x509.Certificate {
	if leaf == 0 && len(certs) <= 2 {
		return certs
	}
	ordered, related := walkIssuers(certs, leaf)
	if leaf == 0 && isInOrder(certs, related) {
		return certs
	}
	for i, cert := range certs {
		if !related[i] {
			ordered = append(ordered, cert)
		}
	}
	return ordered
}

// walkIssuers goes breadth first from the leaf. It follows each link once, so
// it is linear even if certificates sign each other or all share one name.
func walkIssuers(certs []*x509.Certificate, leaf int) (reached []*x509.Certificate, related []bool) {
	targets := make(map[link][]int, 2*len(certs))
	for i, cert := range certs {
		for _, l := range linksTo(cert) {
			targets[l] = append(targets[l], i)
		}
	}
	reached = append(make([]*x509.Certificate, 0, len(certs)), certs[leaf])
	related = make([]bool, len(certs))
	related[leaf] = true
	for next := 0; next < len(reached); next++ {
		for _, l := range linksFrom(reached[next]) {
			for _, i := range targets[l] {
				if !related[i] {
					related[i] = true
					reached = append(reached, certs[i])
				}
			}
			delete(targets, l)
		}
	}
	return reached, related
}

func isInOrder(certs []*x509.Certificate, related []bool) bool {
	wanted := linkSet{}
	for i, cert := range certs {
		if !related[i] {
			continue
		}
		if i > 0 && !wanted.leadsTo(cert) {
			return false
		}
		wanted.addIssuersOf(cert)
	}
	return true
}

// authorityTest returns a test for whether a member of certs is there to vouch
// for another. The CA flag alone does not tell, because "openssl req -x509"
// sets it on serving certificates.
func authorityTest(certs []*x509.Certificate) func(*x509.Certificate) bool {
	var issuers linkSet // built on demand: the first certificate is seldom a CA
	hasEndEntity := slices.ContainsFunc(certs, func(c *x509.Certificate) bool { return !mayIssue(c) })
	return func(cert *x509.Certificate) bool {
		if !mayIssue(cert) {
			return false
		}
		if cert.IsCA && hasEndEntity && len(cert.DNSNames)+len(cert.IPAddresses)+len(cert.URIs) == 0 {
			return true
		}
		if issuers == nil {
			issuers = linkSet{}
			for _, c := range certs {
				if !bytes.Equal(c.RawSubject, c.RawIssuer) {
					issuers.addIssuersOf(c)
				}
			}
		}
		return issuers.leadsTo(cert)
	}
}

// mayIssue allows for version 1 roots, which have no CA flag.
func mayIssue(cert *x509.Certificate) bool { return cert.IsCA || cert.Version < 3 }
