package issue

import (
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"

	"github.com/livecert/livecert/internal/rotation/format"
)

// This file keeps the way back to cert-controller open. cert-controller keeps a CA only
// if it has the configured CAName as a DNS name, an RSA key in PKCS#1, and 90 days left.
// It replaces any other at once, in the bundles long before its own mount, so calls
// fail. The successors of its CA therefore keep that form.

// suitsCertController says whether ca is cert-controller's, or a successor in that form.
func (i Issuer) suitsCertController(ca *x509.Certificate) bool {
	_, isRSA := ca.PublicKey.(*rsa.PublicKey)
	isSuccessor := i.Naming.IsOwn(ca) && isRSA && len(ca.DNSNames) == 1
	return isSuccessor || format.IsCertControllers(ca)
}

// inheritedName returns the CAName for a successor of cas, or nil.
func (i Issuer) inheritedName(cas []*x509.Certificate) []string {
	if i.OnlyECDSA {
		return nil
	}
	for _, ca := range cas {
		if i.suitsCertController(ca) {
			return ca.DNSNames
		}
	}
	return nil
}

func (i Issuer) issueForCertController(template *x509.Certificate) (*format.KeyPair, error) {
	i.RSABits = max(i.RSABits, 2048)
	ca, err := i.issue(template, nil)
	if err != nil {
		return nil, err
	}
	if key, ok := ca.Key.(*rsa.PrivateKey); ok {
		ca.KeyPEM = pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})
	}
	return ca, nil
}

// Renew replaces old, which may be nil, with a certificate that keeps its names.
//
// During a rollback, cert-controller replaces a certificate with under 90 days left,
// and drops our other names. The certificate that adds them back must not be short
// again, or the two would take turns for ever.
func (i Issuer) Renew(subject Subject, old, ca *format.KeyPair, cross *x509.Certificate) (*format.KeyPair, error) {
	if old != nil && i.suitsCertController(ca.Cert()) && !subject.IsSatisfiedBy(old.Cert()) {
		remaining := min(old.Cert().NotAfter.Sub(i.Now), format.CertControllerLeafLifetime)
		i.Durations.LeafLifetime = max(i.Durations.LeafLifetime, remaining)
	}
	return i.NewLeaf(subject.Extending(old), ca, cross)
}
