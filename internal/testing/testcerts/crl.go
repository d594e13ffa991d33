package testcerts

import (
	"bytes"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"math/big"
	"sync/atomic"
	"time"
)

// crlNumber gives each CRL a higher CRL number than all before it.
var crlNumber atomic.Int64

// A CRL is a signed revocation list.
type CRL struct{ *x509.RevocationList }

// Revoke returns a CRL of the CA c that lists certs, and is good for a day.
func (c *Cert) Revoke(certs ...*Cert) CRL {
	return c.RevokeWith(func(*x509.RevocationList) {}, certs...)
}

// RevokeMany is like Revoke, and adds n serials of full length, each with a reason.
func (c *Cert) RevokeMany(n int, certs ...*Cert) CRL {
	return c.RevokeWith(func(crl *x509.RevocationList) {
		first := new(big.Int).Lsh(big.NewInt(1), 158)
		for i := range int64(n) {
			crl.RevokedCertificateEntries = append(crl.RevokedCertificateEntries,
				x509.RevocationListEntry{SerialNumber: new(big.Int).Add(first, big.NewInt(i)), RevocationTime: crl.ThisUpdate, ReasonCode: 1})
		}
	}, certs...)
}

// RevokeWith is like Revoke, and lets edit change the CRL before it is signed.
func (c *Cert) RevokeWith(edit func(*x509.RevocationList), certs ...*Cert) CRL {
	now := time.Now()
	tmpl := &x509.RevocationList{Number: big.NewInt(crlNumber.Add(1)), ThisUpdate: now.Add(-time.Hour), NextUpdate: now.Add(24 * time.Hour)}
	for _, cert := range certs {
		tmpl.RevokedCertificateEntries = append(tmpl.RevokedCertificateEntries, x509.RevocationListEntry{SerialNumber: cert.X509.SerialNumber, RevocationTime: now})
	}
	edit(tmpl)
	return CRL{must(x509.ParseRevocationList(must(x509.CreateRevocationList(rand.Reader, tmpl, c.X509, c.Key))))}
}

// PEM returns the CRL as PEM.
func (c CRL) PEM() []byte { return pem.EncodeToMemory(&pem.Block{Type: "X509 CRL", Bytes: c.Raw}) }

// Tampered returns the CRL with one bit of its signature changed.
func (c CRL) Tampered() CRL {
	der := bytes.Clone(c.Raw)
	der[len(der)-1] ^= 1
	return CRL{must(x509.ParseRevocationList(der))}
}
