package trust

import (
	"bytes"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"slices"
)

// The functions in this file treat a slice of certificates as a set. They
// compare certificates by their DER, and never modify their arguments.

// Contains says whether cert is among certs.
func Contains(certs []*x509.Certificate, cert *x509.Certificate) bool {
	return slices.ContainsFunc(certs, cert.Equal)
}

// Equal says whether a and b have the same certificates in the same order.
func Equal(a, b []*x509.Certificate) bool {
	return slices.EqualFunc(a, b, (*x509.Certificate).Equal)
}

// Filter returns the certificates for which keep is true.
func Filter(certs []*x509.Certificate, keep func(*x509.Certificate) bool) []*x509.Certificate {
	var kept []*x509.Certificate
	for _, cert := range certs {
		if keep(cert) {
			kept = append(kept, cert)
		}
	}
	return kept
}

// Without returns the certificates that are not among unwanted.
func Without(certs, unwanted []*x509.Certificate) []*x509.Certificate {
	return Filter(certs, func(cert *x509.Certificate) bool { return !Contains(unwanted, cert) })
}

// Union returns each certificate of lists once, in the order of first appearance.
func Union(lists ...[]*x509.Certificate) []*x509.Certificate {
	var all []*x509.Certificate
	seen := map[string]bool{}
	for _, list := range lists {
		for _, cert := range list {
			if !seen[string(cert.Raw)] {
				seen[string(cert.Raw)] = true
				all = append(all, cert)
			}
		}
	}
	return all
}

// Fingerprint returns the SHA-256 digest of cert, in lower-case hex. The stored
// formats name a certificate by it, so it must never change.
func Fingerprint(cert *x509.Certificate) string {
	sum := sha256.Sum256(cert.Raw)
	return hex.EncodeToString(sum[:])
}

// Fingerprints returns the [Fingerprint] of each certificate.
func Fingerprints(certs []*x509.Certificate) []string {
	var fingerprints []string
	for _, cert := range certs {
		fingerprints = append(fingerprints, Fingerprint(cert))
	}
	return fingerprints
}

// Signed says whether issuer signed cert, and was allowed to.
func Signed(issuer, cert *x509.Certificate) bool {
	return bytes.Equal(issuer.RawSubject, cert.RawIssuer) && cert.CheckSignatureFrom(issuer) == nil
}

// Anchors says whether signatures lead from the leaf of chain to ca. It ignores
// dates and names, so a wrong clock cannot make a needed CA look unneeded.
func Anchors(ca *x509.Certificate, chain []*x509.Certificate) bool {
	if len(chain) == 0 {
		return false
	}
	// A chain with a cross-certificate forks, so every issuer is followed.
	reached := []*x509.Certificate{chain[0]}
	for i := 0; i < len(reached); i++ {
		cert := reached[i]
		if cert.Equal(ca) || Signed(ca, cert) {
			return true
		}
		for _, issuer := range chain[1:] {
			if !slices.Contains(reached, issuer) && Signed(issuer, cert) {
				reached = append(reached, issuer)
			}
		}
	}
	return false
}
