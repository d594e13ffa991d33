package rotation

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"strconv"
	"time"

	"github.com/livecert/livecert/internal/pki/pemread"
)

// A KeyPair is a certificate chain and its key.
type KeyPair struct {
	Chain []*x509.Certificate
	Key   crypto.Signer
	// CertPEM and KeyPEM are the bytes as stored, which are kept as they are.
	CertPEM, KeyPEM []byte
}

// Cert returns the first certificate of the chain.
func (p *KeyPair) Cert() *x509.Certificate { return p.Chain[0] }

// chainWith returns the leaf followed by cross, which may be nil.
func (p *KeyPair) chainWith(cross *x509.Certificate) []*x509.Certificate {
	if cross == nil {
		return certOf(p)
	}
	return append(certOf(p), cross)
}

func (p *KeyPair) withCross(cross *x509.Certificate) *KeyPair {
	out := *p
	out.Chain = p.chainWith(cross)
	out.CertPEM = pemread.EncodeCertificates(out.Chain...)
	return &out
}

// expiry is in whole seconds, as X.509 stores it.
func expiry(now time.Time, lifetime time.Duration) time.Time {
	return now.Truncate(time.Second).Add(lifetime).Truncate(time.Second)
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

func (c *Config) leafExpiry(ca *x509.Certificate, now time.Time) time.Time {
	return earlier(expiry(now, c.leafLifetime(ca)), ca.NotAfter)
}

func (c *Config) leafLifetime(ca *x509.Certificate) time.Duration {
	if !c.owns(ca) && c.certControllerName(ca) != nil {
		return max(c.LeafLifetime, adoptedLeafLifetime)
	}
	return c.LeafLifetime
}

// newCA makes the successor of predecessors, which may be empty.
func (c *Config) newCA(generation int, l line, predecessors []*x509.Certificate, now time.Time) (*KeyPair, error) {
	template := &x509.Certificate{
		Subject: pkix.Name{
			// The random part keeps subjects distinct when a generation is used twice.
			CommonName:         fmt.Sprintf("livecert CA %d %s %s", generation, rand.Text()[:8], l),
			Organization:       []string{caOrganization},
			OrganizationalUnit: []string{c.Main.Secret.String()},
			SerialNumber:       strconv.Itoa(generation),
		},
		NotBefore: expiry(now, -Backdate),
		NotAfter:  expiry(now, c.CALifetime),
		KeyUsage:  x509.KeyUsageCertSign | x509.KeyUsageCRLSign | x509.KeyUsageDigitalSignature,
		IsCA:      true,
		// One intermediate: the cross-certificate of its successor.
		MaxPathLen:            1,
		BasicConstraintsValid: true,
	}
	if template.DNSNames = c.inheritedName(predecessors); template.DNSNames != nil {
		return c.issueForCertController(template)
	}
	return c.issue(template, nil)
}

func (c *Config) newLeaf(subject Subject, ca *KeyPair, cross *x509.Certificate, now time.Time) (*KeyPair, error) {
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: subject.CommonName, Organization: subject.Organizations},
		NotBefore:             expiry(now, -Backdate),
		NotAfter:              c.leafExpiry(ca.Cert(), now),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           subject.Usages,
		BasicConstraintsValid: true,
	}
	if c.RSABits > 0 {
		template.KeyUsage |= x509.KeyUsageKeyEncipherment
	}
	addHosts(template, subject.Hosts)
	leaf, err := c.issue(template, ca)
	if err != nil {
		return nil, err
	}
	// Name constraints are checked on every name, whichever is called.
	var host string
	if len(subject.Hosts) > 0 {
		host = subject.Hosts[0]
	}
	if err := verify(leaf.Chain, subject.client(host, certOf(ca)), now); err != nil {
		return nil, fmt.Errorf("clients would refuse the certificate of secret %s: %w", subject.Secret, err)
	}
	return leaf.withCross(cross), nil
}

// canCrossSign says whether ca, which may be nil, can vouch for a successor.
func canCrossSign(ca *KeyPair, now time.Time) bool {
	return ca != nil && !ca.Cert().MaxPathLenZero && !unusable(ca.Cert(), now)
}

// crossSign lets a peer that trusts only old verify the leaves of next.
func crossSign(old *KeyPair, next *x509.Certificate, now time.Time) (*x509.Certificate, error) {
	return sign(&x509.Certificate{
		RawSubject:            next.RawSubject,
		SubjectKeyId:          next.SubjectKeyId,
		NotBefore:             expiry(now, -Backdate),
		NotAfter:              earlier(old.Cert().NotAfter, next.NotAfter),
		KeyUsage:              next.KeyUsage,
		IsCA:                  true,
		MaxPathLenZero:        true,
		BasicConstraintsValid: true,
	}, old.Cert(), next.PublicKey, old.Key)
}

// issue makes a new key and its certificate, self-signed if ca is nil.
func (c *Config) issue(template *x509.Certificate, ca *KeyPair) (*KeyPair, error) {
	key, err := c.newKey()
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
	return &KeyPair{Chain: []*x509.Certificate{cert}, Key: key, CertPEM: pemread.EncodeCertificates(cert), KeyPEM: keyPEM}, nil
}

func (c *Config) newKey() (crypto.Signer, error) {
	if c.RSABits > 0 {
		return rsa.GenerateKey(rand.Reader, c.RSABits)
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
