package provider

import (
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"
)

// Static returns a provider of fixed certificates, such as a last resort in a
// [Chain]. It serves without Start.
func Static(certs ...tls.Certificate) (CertificateProvider, error) {
	if len(certs) == 0 {
		return nil, errors.New("provider: Static needs at least one certificate")
	}
	checked := make([]Certificate, len(certs))
	for i, cert := range certs {
		var err error
		if checked[i], err = checkedCertificate(cert, fmt.Sprintf("static certificate %d", i+1)); err != nil {
			return nil, fmt.Errorf("provider: %w", err)
		}
	}
	return newComposite(nil, func(next *Snapshot, _ []*Snapshot) time.Time {
		next.Certificates, next.ChangedAt = checked, next.clock.Now()
		return time.Time{}
	}), nil
}

// checkedCertificate returns a copy of cert whose chain parses and whose key matches.
func checkedCertificate(cert tls.Certificate, source string) (Certificate, error) {
	if len(cert.Certificate) == 0 {
		return Certificate{}, fmt.Errorf("%s: the chain is empty", source)
	}
	cert.Certificate = slices.Clone(cert.Certificate)
	chain := make([]*x509.Certificate, len(cert.Certificate))
	for i := range chain {
		cert.Certificate[i] = slices.Clone(cert.Certificate[i])
		var err error
		if chain[i], err = x509.ParseCertificate(cert.Certificate[i]); err != nil {
			return Certificate{}, fmt.Errorf("%s: element %d of the chain is not a DER certificate: %w", source, i+1, err)
		}
	}
	cert.Leaf = chain[0]

	signer, ok := cert.PrivateKey.(crypto.Signer)
	if !ok {
		return Certificate{}, fmt.Errorf("%s: PrivateKey is %T, not a crypto.Signer", source, cert.PrivateKey)
	}
	public, ok := cert.Leaf.PublicKey.(interface{ Equal(crypto.PublicKey) bool })
	if !ok || !public.Equal(signer.Public()) {
		return Certificate{}, fmt.Errorf("%s: the private key does not match the first certificate of the chain", source)
	}
	return newCertificate(&cert, chain, source), nil
}
