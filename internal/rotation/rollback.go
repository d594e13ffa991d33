package rotation

import (
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"slices"
)

// cert-controller keeps a CA only if it has the configured CAName as a DNS name,
// an RSA key in PKCS#1, and 90 days left. Any other it replaces at once, in the
// bundles long before its own mount. So the successors of its CA keep that form,
// and an operator can be rolled back to it.

// certControllerName returns the CAName under which cert-controller accepts ca, or nil.
func (c *Config) certControllerName(ca *x509.Certificate) []string {
	_, isRSA := ca.PublicKey.(*rsa.PublicKey)
	if isRSA && len(ca.DNSNames) == 1 && (c.owns(ca) || ca.DNSNames[0] == ca.Subject.CommonName) {
		return ca.DNSNames
	}
	return nil
}

// inheritedName returns the CAName for a successor of cas, or nil.
func (c *Config) inheritedName(cas []*x509.Certificate) []string {
	if i := slices.IndexFunc(cas, func(ca *x509.Certificate) bool { return c.certControllerName(ca) != nil }); i >= 0 && !c.OnlyECDSA {
		return cas[i].DNSNames
	}
	return nil
}

func (c *Config) issueForCertController(template *x509.Certificate) (*KeyPair, error) {
	withRSA := *c
	withRSA.RSABits = max(c.RSABits, 2048)
	ca, err := withRSA.issue(template, nil)
	if err != nil {
		return nil, err
	}
	if key, ok := ca.Key.(*rsa.PrivateKey); ok {
		ca.KeyPEM = pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})
	}
	return ca, nil
}

// replacing returns the settings for the successor of old, which may be nil.
// During a rollback cert-controller replaces a leaf with under 90 days left, and
// drops our other names. To add them back must not shorten it again, or the two
// would take turns for ever.
func (d *decision) replacing(old, ca *KeyPair) *Config {
	if old == nil || d.certControllerName(ca.Cert()) == nil || d.Main.satisfiedBy(old.Cert()) {
		return d.Config
	}
	c := *d.Config
	c.LeafLifetime = max(c.LeafLifetime, min(old.Cert().NotAfter.Sub(d.now.Wall), adoptedLeafLifetime))
	return &c
}
