// Package issue makes the rotator's CAs and certificates, and says when a certificate
// needs replacing. It knows nothing of targets, or of the phases of a rotation.
package issue

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"time"

	"github.com/livecert/livecert/internal/pki/pemread"
	"github.com/livecert/livecert/internal/rotation/format"
)

// An Issuer makes certificates with one replica's settings, as of one moment.
type Issuer struct {
	Naming    format.Naming
	Durations format.Durations
	// RSABits selects RSA keys. Zero means ECDSA P-256.
	RSABits int
	// OnlyECDSA rules out the RSA key that a successor of cert-controller's CA gets.
	OnlyECDSA bool
	Now       time.Time
}

// NewCA makes a self-signed CA. predecessors are those that it replaces, if any.
func (i Issuer) NewCA(generation int, lineage format.Lineage, predecessors []*x509.Certificate) (*format.KeyPair, error) {
	template := &x509.Certificate{
		Subject:               i.Naming.NewSubject(generation, lineage),
		NotBefore:             i.after(-format.Backdate),
		NotAfter:              i.after(i.Durations.CALifetime),
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageCRLSign | x509.KeyUsageDigitalSignature,
		BasicConstraintsValid: true,
		IsCA:                  true,
		// The one intermediate is the cross-certificate of its successor.
		MaxPathLen: 1,
	}
	template.DNSNames = i.inheritedName(predecessors)
	if template.DNSNames != nil {
		return i.issueForCertController(template)
	}
	return i.issue(template, nil)
}

// NewLeaf makes a certificate and its key, and fails unless clients would accept it.
// Its chain ends with cross, unless that is nil.
func (i Issuer) NewLeaf(subject Subject, ca *format.KeyPair, cross *x509.Certificate) (*format.KeyPair, error) {
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: subject.CommonName, Organization: subject.Organizations},
		NotBefore:             i.after(-format.Backdate),
		NotAfter:              earlier(i.after(i.Durations.LeafLifetimeUnder(ca.Cert())), ca.Cert().NotAfter),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           subject.Usages,
		BasicConstraintsValid: true,
	}
	if i.RSABits > 0 {
		template.KeyUsage |= x509.KeyUsageKeyEncipherment
	}
	addHosts(template, subject.Hosts)
	leaf, err := i.issue(template, ca)
	if err != nil {
		return nil, err
	}

	// One host will do, since name constraints are checked on every name, whichever is called.
	var host string
	if len(subject.Hosts) > 0 {
		host = subject.Hosts[0]
	}
	if err := Verify(leaf.Chain, subject.Client(host, ca.Certs()), i.Now); err != nil {
		return nil, fmt.Errorf("clients would refuse the certificate of secret %s: %w", subject.Secret, err)
	}
	return leaf.WithCross(cross), nil
}

// CrossSign returns the certificate by which a client that trusts only old verifies the leaves of next.
func (i Issuer) CrossSign(old *format.KeyPair, next *x509.Certificate) (*x509.Certificate, error) {
	template := &x509.Certificate{
		RawSubject:            next.RawSubject,
		SubjectKeyId:          next.SubjectKeyId,
		NotBefore:             i.after(-format.Backdate),
		NotAfter:              earlier(old.Cert().NotAfter, next.NotAfter),
		KeyUsage:              next.KeyUsage,
		BasicConstraintsValid: true,
		IsCA:                  true,
		MaxPathLenZero:        true,
	}
	return sign(template, old.Cert(), next.PublicKey, old.Key)
}

// CheckSigner finds out by trying whether someone else's CA can issue certificates
// for subjects, as one with name constraints may not. The CA's dates play no part.
func (i Issuer) CheckSigner(ca *format.KeyPair, subjects []Subject) error {
	i.Now = ca.Cert().NotBefore
	i.RSABits = 0 // RSA keys are slow to make.
	for _, subject := range subjects {
		if !hasUsages(ca.Cert(), subject.Usages) {
			return fmt.Errorf("its extended key usage rules out the certificate of secret %s", subject.Secret)
		}
		if _, err := i.NewLeaf(subject, ca, nil); err != nil {
			return err
		}
	}
	return nil
}

// RenewalCause says why ca should replace leaf, which is nil or one that ca signed.
// If it should not, the cause is empty, and dueIn says when age will give one.
func (i Issuer) RenewalCause(subject Subject, leaf, ca *format.KeyPair) (cause string, dueIn time.Duration) {
	if format.IsOutOfDate(ca.Cert(), i.Now) {
		return "", 0
	}
	if leaf == nil {
		return "there was none from the current CA", 0
	}
	dueIn = i.Durations.LeafRenewalTime(leaf.Cert(), ca.Cert()).Sub(i.Now)
	switch {
	case !subject.IsSatisfiedBy(leaf.Cert()):
		return "a name or usage was missing", 0
	case dueIn <= 0 || format.IsOutOfDate(leaf.Cert(), i.Now):
		return "the old one was past two thirds of its life", 0
	case i.Naming.IsAdopted(ca.Cert()) && !Verifies(ca.Certs(), leaf.Chain, i.Now):
		return "clients refuse the old one", 0
	default:
		return "", dueIn
	}
}

// after returns a date in whole seconds, as X.509 stores it.
func (i Issuer) after(d time.Duration) time.Time {
	return i.Now.Truncate(time.Second).Add(d).Truncate(time.Second)
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}

// issue makes a new key and its certificate, which is self-signed if ca is nil.
func (i Issuer) issue(template *x509.Certificate, ca *format.KeyPair) (*format.KeyPair, error) {
	key, err := i.newKey()
	if err != nil {
		return nil, fmt.Errorf("generate a key: %w", err)
	}
	parent, signer := template, key
	if ca != nil {
		parent, signer = ca.Cert(), ca.Key
	}
	cert, err := sign(template, parent, key.Public(), signer)
	if err != nil {
		return nil, err
	}
	keyPEM, err := pemread.EncodeKey(key)
	if err != nil {
		return nil, fmt.Errorf("encode a key: %w", err)
	}
	return &format.KeyPair{Chain: []*x509.Certificate{cert}, Key: key, CertPEM: pemread.EncodeCertificates(cert), KeyPEM: keyPEM}, nil
}

func (i Issuer) newKey() (crypto.Signer, error) {
	if i.RSABits > 0 {
		return rsa.GenerateKey(rand.Reader, i.RSABits)
	}
	return ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
}

// sign leaves the serial number to crypto/x509, which picks 159 random bits.
func sign(template, parent *x509.Certificate, public crypto.PublicKey, signer crypto.Signer) (*x509.Certificate, error) {
	der, err := x509.CreateCertificate(rand.Reader, template, parent, public, signer)
	if err != nil {
		return nil, fmt.Errorf("sign a certificate: %w", err)
	}
	return x509.ParseCertificate(der)
}
