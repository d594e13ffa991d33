// Package testcerts makes throwaway certificate authorities and certificates
// for tests and demos. Its functions panic on failure, which only a broken
// random source or a mistake in the caller's Spec can cause.
package testcerts

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"time"
)

// KeyType names a key algorithm. The zero value is ECDSA P-256.
type KeyType int

// The key types that a Spec can ask for.
const (
	ECDSA KeyType = iota
	RSA
	Ed25519
	ECDSAP384
)

// Spec describes a certificate. Every zero value has a usable default.
type Spec struct {
	CommonName string
	// NoSubject leaves the subject empty, as cert-manager does.
	NoSubject bool
	// Hosts are DNS names and IP addresses; localhost and 127.0.0.1 by default.
	Hosts   []string
	KeyType KeyType
	// Key is reused instead of generating one of KeyType.
	Key crypto.Signer
	// NotBefore and NotAfter default to an hour ago and a day from now.
	NotBefore, NotAfter time.Time
	// Usages defaults to server and client authentication.
	Usages []x509.ExtKeyUsage
}

// Cert is a certificate with its key. It can issue others if it is a CA.
type Cert struct {
	X509 *x509.Certificate
	Key  crypto.Signer
	// Chain is X509 followed by its intermediates, without the root.
	Chain []*x509.Certificate

	root bool
}

// NewCA returns a self-signed root.
func NewCA(name string) *Cert { return NewCAFrom(Spec{CommonName: name}) }

// NewCAFrom returns a self-signed root with the key and validity of spec.
func NewCAFrom(spec Spec) *Cert { return create(spec, true, nil) }

// SelfSigned returns a leaf that signs itself.
func SelfSigned(spec Spec) *Cert { return create(spec, false, nil) }

// Intermediate returns a CA signed by c.
func (c *Cert) Intermediate(name string) *Cert { return create(Spec{CommonName: name}, true, c) }

// IntermediateFrom returns a CA with the key and validity of spec, signed by c.
func (c *Cert) IntermediateFrom(spec Spec) *Cert { return create(spec, true, c) }

// CrossSign returns a CA with the subject and key of other, signed by c.
func (c *Cert) CrossSign(other *Cert) *Cert {
	return create(Spec{CommonName: other.X509.Subject.CommonName, Key: other.Key}, true, c)
}

// Leaf returns a certificate for hosts, signed by c.
func (c *Cert) Leaf(hosts ...string) *Cert { return c.Issue(Spec{Hosts: hosts}) }

// Issue returns the leaf that spec describes, signed by c.
func (c *Cert) Issue(spec Spec) *Cert { return create(spec, false, c) }

// CertPEM returns the chain as PEM.
func (c *Cert) CertPEM() []byte {
	var out []byte
	for _, cert := range c.Chain {
		out = append(out, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Raw})...)
	}
	return out
}

// KeyPEM returns the key as PKCS#8 PEM.
func (c *Cert) KeyPEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(c.Key))})
}

// TLS returns the chain and key as crypto/tls wants them.
func (c *Cert) TLS() tls.Certificate {
	out := tls.Certificate{PrivateKey: c.Key, Leaf: c.X509}
	for _, cert := range c.Chain {
		out.Certificate = append(out.Certificate, cert.Raw)
	}
	return out
}

// Pool returns a pool that trusts cas.
func Pool(cas ...*Cert) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, ca := range cas {
		pool.AddCert(ca.X509)
	}
	return pool
}

// Bundle returns the certificates of cas as one PEM file.
func Bundle(cas ...*Cert) []byte {
	var out []byte
	for _, ca := range cas {
		out = append(out, ca.CertPEM()...)
	}
	return out
}

// NewKey generates a key.
func NewKey(keyType KeyType) crypto.Signer {
	switch keyType {
	case RSA:
		return must(rsa.GenerateKey(rand.Reader, 2048))
	case Ed25519:
		seed := make([]byte, ed25519.SeedSize)
		must(rand.Read(seed))
		return ed25519.NewKeyFromSeed(seed)
	case ECDSAP384:
		return must(ecdsa.GenerateKey(elliptic.P384(), rand.Reader))
	default:
		return must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	}
}

func create(spec Spec, isCA bool, issuer *Cert) *Cert {
	if spec.Key == nil {
		spec.Key = NewKey(spec.KeyType)
	}
	tmpl := template(spec, isCA)
	signer := issuer
	if signer == nil {
		signer = &Cert{X509: tmpl, Key: spec.Key}
	}
	der := must(x509.CreateCertificate(rand.Reader, tmpl, signer.X509, spec.Key.Public(), signer.Key))
	cert := must(x509.ParseCertificate(der))
	out := &Cert{X509: cert, Key: spec.Key, Chain: []*x509.Certificate{cert}, root: issuer == nil}
	if issuer != nil && !issuer.root {
		out.Chain = append(out.Chain, issuer.Chain...)
	}
	return out
}

func template(spec Spec, isCA bool) *x509.Certificate {
	tmpl := &x509.Certificate{
		Subject:               pkix.Name{CommonName: spec.CommonName},
		NotBefore:             spec.NotBefore,
		NotAfter:              spec.NotAfter,
		BasicConstraintsValid: true,
		IsCA:                  isCA,
		KeyUsage:              x509.KeyUsageDigitalSignature,
	}
	if tmpl.NotBefore.IsZero() {
		tmpl.NotBefore = time.Now().Add(-time.Hour)
	}
	if tmpl.NotAfter.IsZero() {
		tmpl.NotAfter = time.Now().Add(24 * time.Hour)
	}
	if isCA {
		tmpl.KeyUsage |= x509.KeyUsageCertSign | x509.KeyUsageCRLSign
		return tmpl
	}
	tmpl.ExtKeyUsage = spec.Usages
	if spec.Usages == nil {
		tmpl.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}
	}
	if spec.Hosts == nil {
		spec.Hosts = []string{"localhost", "127.0.0.1"}
	}
	for _, host := range spec.Hosts {
		if ip := net.ParseIP(host); ip != nil {
			tmpl.IPAddresses = append(tmpl.IPAddresses, ip)
		} else {
			tmpl.DNSNames = append(tmpl.DNSNames, host)
		}
	}
	if spec.CommonName == "" && !spec.NoSubject && len(spec.Hosts) > 0 {
		tmpl.Subject.CommonName = spec.Hosts[0]
	}
	return tmpl
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
