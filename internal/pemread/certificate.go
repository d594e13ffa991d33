package pemread

import (
	"bytes"
	"crypto/x509"
	"math/big"
	"strings"
)

const (
	problemNegativeSerial = "has a negative serial number, which Go refuses; have it reissued, or run with GODEBUG=x509negativeserial=1"
	problemCurve          = "uses an elliptic curve that Go does not support; have it reissued with P-256, P-384 or P-521"
)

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
		return nil, problemCurve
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

// parseIssuer parses a certificate whose problem stops only Go from using it,
// or returns nil. crypto/tls parses just the leaf, so it serves such issuers
// to the peers that accept them.
func parseIssuer(der []byte, problem string) *x509.Certificate {
	patched := bytes.Clone(der)
	serial := readElement(readElement(readElement(patched).content).content)
	if serial.tag != tagInteger {
		serial = readElement(serial.rest) // that was the version
	}

	// Setting the first byte of the obstacle to 1 gets it past the parser.
	var obstacle []byte
	switch problem {
	case problemNegativeSerial:
		obstacle = serial.content
	case problemCurve:
		field := serial
		for range 5 { // algorithm, issuer, validity, subject, public key
			field = readElement(field.rest)
		}
		// A key of an unknown algorithm is left unparsed.
		obstacle = readElement(readElement(field.content).content).content
	}
	if len(obstacle) == 0 {
		return nil
	}
	original := obstacle[0]
	obstacle[0] = 1
	cert, err := x509.ParseCertificate(patched)
	if err != nil {
		return nil
	}
	// The certificate's Raw fields point into patched, so this restores them.
	obstacle[0] = original
	if problem == problemNegativeSerial {
		cert.SerialNumber.SetBytes(obstacle)
		cert.SerialNumber.Sub(cert.SerialNumber, new(big.Int).Lsh(big.NewInt(1), uint(8*len(obstacle))))
	}
	return cert
}
