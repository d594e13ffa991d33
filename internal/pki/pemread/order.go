package pemread

import (
	"bytes"
	"crypto/x509"
	"slices"
)

// order returns certs with certs[leaf] first and each of its issuers, direct or
// not, after a certificate that it issued. If that is so already, nothing moves.
// Otherwise nearer issuers come first, and unrelated certificates last.
func order(certs []*x509.Certificate, leaf int) []*x509.Certificate {
	// Search outwards from the leaf. related grows while it is being searched.
	related := []*x509.Certificate{certs[leaf]}
	unrelated := slices.Delete(slices.Clone(certs), leaf, leaf+1)
	for i := 0; i < len(related); i++ {
		var rest []*x509.Certificate
		for _, cert := range unrelated {
			if issued(cert, related[i]) {
				related = append(related, cert)
			} else {
				rest = append(rest, cert)
			}
		}
		unrelated = rest
	}
	if leaf == 0 && countInOrder(certs) == len(related) {
		return certs
	}
	return append(related, unrelated...)
}

// countInOrder counts the first certificate, and those of its issuers that come
// after a certificate which they issued.
func countInOrder(certs []*x509.Certificate) int {
	inOrder := []*x509.Certificate{certs[0]}
	for _, cert := range certs[1:] {
		if slices.ContainsFunc(inOrder, func(child *x509.Certificate) bool { return issued(cert, child) }) {
			inOrder = append(inOrder, cert)
		}
	}
	return len(inOrder)
}

// issued reports whether parent has issued child, going by their names and key
// identifiers. Checking the signature is left to the peer.
func issued(parent, child *x509.Certificate) bool {
	if !bytes.Equal(parent.RawSubject, child.RawIssuer) {
		return false
	}
	return len(parent.SubjectKeyId) == 0 || len(child.AuthorityKeyId) == 0 || bytes.Equal(parent.SubjectKeyId, child.AuthorityKeyId)
}

// isAuthority reports whether cert is among certs to vouch for another. The CA
// flag alone does not tell: "openssl req -x509" sets it on serving certificates,
// and version 1 roots lack it.
func isAuthority(cert *x509.Certificate, certs []*x509.Certificate) bool {
	if !mayIssue(cert) {
		return false
	}
	// A CA that names no host is not the leaf if an ordinary certificate is there.
	namesNoHost := len(cert.DNSNames)+len(cert.IPAddresses)+len(cert.URIs) == 0
	for _, other := range certs {
		if cert.IsCA && namesNoHost && !mayIssue(other) {
			return true
		}
		selfIssued := bytes.Equal(other.RawSubject, other.RawIssuer)
		if !selfIssued && issued(cert, other) {
			return true
		}
	}
	return false
}

func mayIssue(cert *x509.Certificate) bool { return cert.IsCA || cert.Version < 3 }
