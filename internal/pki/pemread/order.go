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
	related, rest := []*x509.Certificate{certs[leaf]}, slices.Delete(slices.Clone(certs), leaf, leaf+1)
	for i := 0; i < len(related); i++ {
		rest = slices.DeleteFunc(rest, func(cert *x509.Certificate) bool {
			if issued(cert, related[i]) {
				related = append(related, cert)
				return true
			}
			return false
		})
	}
	inPlace := []*x509.Certificate{certs[leaf]}
	for _, cert := range certs[leaf+1:] {
		if slices.ContainsFunc(inPlace, func(child *x509.Certificate) bool { return issued(cert, child) }) {
			inPlace = append(inPlace, cert)
		}
	}
	if leaf == 0 && len(inPlace) == len(related) {
		return certs
	}
	return append(related, rest...)
}

// issued goes by names and key identifiers. Signatures are left to the peer.
func issued(parent, child *x509.Certificate) bool {
	return bytes.Equal(parent.RawSubject, child.RawIssuer) &&
		(len(parent.SubjectKeyId) == 0 || len(child.AuthorityKeyId) == 0 || bytes.Equal(parent.SubjectKeyId, child.AuthorityKeyId))
}

// isAuthority reports whether cert is among certs to vouch for another. The CA
// flag alone does not tell: "openssl req -x509" sets it on serving certificates,
// and version 1 roots lack it.
func isAuthority(cert *x509.Certificate, certs []*x509.Certificate) bool {
	mayIssue := func(c *x509.Certificate) bool { return c.IsCA || c.Version < 3 }
	namelessCA := cert.IsCA && len(cert.DNSNames)+len(cert.IPAddresses)+len(cert.URIs) == 0
	return mayIssue(cert) && slices.ContainsFunc(certs, func(other *x509.Certificate) bool {
		return namelessCA && !mayIssue(other) || issued(cert, other) && !bytes.Equal(other.RawSubject, other.RawIssuer)
	})
}
