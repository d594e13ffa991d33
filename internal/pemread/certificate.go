package pemread

import (
	"bytes"
	"crypto/x509"
	"math/big"
	"strings"
)

const problemNegativeSerial = "has a negative serial number, which Go refuses; " +
	"have it reissued, or run with GODEBUG=x509negativeserial=1"

// parseCertificate returns the certificate in der, or what is wrong with it.
func parseCertificate(der []byte) (cert *x509.Certificate, problem string) {
	cert, err := x509.ParseCertificate(der)
	if err == nil {
		return cert, ""
	}
	if content := sniff(der); content != kindCertificate && content != kindUnknown {
		return nil, "has the wrong label, and " + content.problem()
	}
	if outer := readElement(der); !outer.complete || len(outer.rest) > 0 || !hasSignedShape(outer.content) {
		return nil, badDER.problem()
	}
	// The parser's errors can quote their input, so none is passed on.
	switch text := err.Error(); {
	case strings.HasPrefix(text, "x509: negative serial number"):
		return nil, problemNegativeSerial
	case strings.HasPrefix(text, "x509: unsupported elliptic curve"):
		return nil, "uses an elliptic curve that Go does not support; have it reissued with P-256, P-384 or P-521"
	}
	return nil, `is damaged, or breaks a rule of X.509 that Go enforces; inspect it with "openssl x509 -text", and ` +
		cureRestore + " or have it reissued"
}

// splitTrustSettings separates a certificate from what OpenSSL appends to it.
func splitTrustSettings(b block) (der, settings []byte) {
	if b.kind != kindTrustedCertificate {
		return b.der, nil
	}
	settings = readElement(b.der).rest
	return b.der[:len(b.der)-len(settings)], settings
}

// parseNegativeSerial parses a certificate whose one fault is the sign of its
// serial number, or returns nil. crypto/tls parses only the leaf, so it serves
// old roots of this sort to the peers that accept them.
func parseNegativeSerial(der []byte) *x509.Certificate {
	patched := bytes.Clone(der)
	serial := readElement(readElement(readElement(patched).content).content)
	if serial.tag != tagInteger {
		serial = readElement(serial.rest) // that was the version
	}
	if len(serial.content) == 0 {
		return nil
	}
	number := new(big.Int).SetBytes(serial.content)
	number.Sub(number, new(big.Int).Lsh(big.NewInt(1), uint(8*len(serial.content))))

	first := serial.content[0]
	serial.content[0] = 1
	cert, err := x509.ParseCertificate(patched)
	if err != nil {
		return nil
	}
	// The certificate's Raw fields point into patched, so this restores them.
	serial.content[0] = first
	cert.SerialNumber = number
	return cert
}
