package testcerts

import (
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"time"
)

// RevokeInDelta is like Revoke, but returns a delta CRL.
func (c *Cert) RevokeInDelta(certs ...*Cert) CRL {
	return c.RevokeWith(func(crl *x509.RevocationList) {
		deltaIndicator := pkix.Extension{Id: asn1.ObjectIdentifier{2, 5, 29, 27}, Critical: true, Value: must(asn1.Marshal(1))}
		crl.ExtraExtensions = []pkix.Extension{deltaIndicator}
	}, certs...)
}

// RevokeInVersion1 is like Revoke, but returns what "openssl ca" writes when it
// has no CRL number. The CA needs a P-256 key. Only Raw is set in the result,
// because crypto/x509 does not read this version.
func (c *Cert) RevokeInVersion1(certs ...*Cert) CRL {
	now := time.Now().UTC()
	ecdsaWithSHA256 := pkix.AlgorithmIdentifier{Algorithm: asn1.ObjectIdentifier{1, 2, 840, 10045, 4, 3, 2}}
	body := struct {
		Algorithm              pkix.AlgorithmIdentifier
		Issuer                 asn1.RawValue
		ThisUpdate, NextUpdate time.Time
		Entries                []pkix.RevokedCertificate `asn1:"optional"`
	}{ecdsaWithSHA256, asn1.RawValue{FullBytes: c.X509.RawSubject}, now.Add(-time.Hour), now.Add(24 * time.Hour), nil}
	for _, cert := range certs {
		body.Entries = append(body.Entries, pkix.RevokedCertificate{SerialNumber: cert.X509.SerialNumber, RevocationTime: now})
	}
	signed := must(asn1.Marshal(body))
	signature := must(crypto.SignMessage(c.Key, rand.Reader, signed, crypto.SHA256))
	der := must(asn1.Marshal(struct {
		Body      asn1.RawValue
		Algorithm pkix.AlgorithmIdentifier
		Signature asn1.BitString
	}{asn1.RawValue{FullBytes: signed}, ecdsaWithSHA256, asn1.BitString{Bytes: signature, BitLength: 8 * len(signature)}}))
	return CRL{&x509.RevocationList{Raw: der}}
}
