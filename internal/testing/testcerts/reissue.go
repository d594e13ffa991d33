package testcerts

import (
	"crypto/rand"
	"crypto/x509"
)

// Reissue returns the CA ca with the same key and an edited certificate, signed
// by the root c, which may be ca itself.
func (c *Cert) Reissue(ca *Cert, edit func(*x509.Certificate)) *Cert {
	tmpl := *ca.X509
	edit(&tmpl)
	cert := must(x509.ParseCertificate(must(x509.CreateCertificate(rand.Reader, &tmpl, c.X509, ca.Key.Public(), c.Key))))
	return &Cert{X509: cert, Key: ca.Key, Chain: []*x509.Certificate{cert}, root: c == ca}
}
