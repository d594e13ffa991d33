package pemread

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"math/big"
	"strings"
	"time"
)

// parseCertificate returns the certificate in b, or nil. If b is labelled as one and
// does not parse, it sets the problem of b.
func (b *block) parseCertificate() *x509.Certificate {
	if b.problem != "" || !b.isCertificate() {
		return nil
	}
	cert, err := x509.ParseCertificate(b.der)
	// The parser's errors can quote their input, so none is passed on.
	switch {
	case err == nil:
	case strings.HasPrefix(err.Error(), "x509: negative serial number"):
		b.problem = "has a negative serial number, which Go refuses; have it reissued, or run with GODEBUG=x509negativeserial=1"
	case strings.HasPrefix(err.Error(), "x509: unsupported elliptic curve"):
		b.problem = "uses an elliptic curve that Go does not support; have it reissued with P-256, P-384 or P-521"
	case labelOf(b.der, b.der) != labelCertificate:
		b.problem = "has the wrong label, and " + block{label: labelOf(b.der, b.der)}.why()
	default:
		b.problem = `is damaged, or breaks a rule of X.509 that Go enforces; inspect it with "openssl x509 -text", and ` +
			cureRestore + " or have it reissued"
		b.damaged = true
	}
	return cert
}

// parseNamesAndDates returns a certificate with only the names, serial number and
// dates of der, or nil. It is for an issuer that only Go refuses. crypto/tls parses
// just the leaf of a chain, so it serves such issuers to the peers that accept them.
func parseNamesAndDates(der []byte) *x509.Certificate {
	var signed struct {
		Body struct {
			Version   int `asn1:"optional,explicit,tag:0"`
			Serial    *big.Int
			Algorithm asn1.RawValue
			Issuer    asn1.RawValue
			Validity  struct{ NotBefore, NotAfter time.Time }
			Subject   asn1.RawValue
		}
	}
	if _, err := asn1.Unmarshal(der, &signed); err != nil {
		return nil
	}
	body := signed.Body
	return &x509.Certificate{
		Raw:          der,
		SerialNumber: body.Serial,
		IsCA:         true,
		RawIssuer:    body.Issuer.FullBytes,
		Issuer:       nameOf(body.Issuer),
		RawSubject:   body.Subject.FullBytes,
		Subject:      nameOf(body.Subject),
		NotBefore:    body.Validity.NotBefore,
		NotAfter:     body.Validity.NotAfter,
	}
}

func nameOf(raw asn1.RawValue) (name pkix.Name) {
	var sequence pkix.RDNSequence
	if _, err := asn1.Unmarshal(raw.FullBytes, &sequence); err == nil {
		name.FillFromRDNSequence(&sequence)
	}
	return name
}
