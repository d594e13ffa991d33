package pemread

import (
	"bytes"
	"crypto/x509"
	"encoding/asn1"
	"iter"
	"strings"
)

// These byte sequences tell one binary format from another.
const (
	// oidPKCS begins the identifiers under 1.2.840.113549.1.
	oidPKCS   = "\x2a\x86\x48\x86\xf7\x0d\x01"
	oidPKCS5  = oidPKCS + "\x05"
	oidPKCS7  = oidPKCS + "\x07"
	oidPKCS12 = oidPKCS + "\x0c"
	// oidEllipticCurves begins the identifiers under 1.2.840.10045.
	oidEllipticCurves = "\x2a\x86\x48\xce\x3d"
	// oidNameAttribute begins the type of a name's attribute, such as its common name.
	oidNameAttribute = "\x06\x03\x55\x04"

	// A private key opens with the INTEGER 0 or 1 as its version, and PKCS#12 with 3.
	version0      = "\x02\x01\x00"
	version1      = "\x02\x01\x01"
	versionPKCS12 = "\x02\x01\x03\x30"

	// The two kinds of Java keystore open with a magic number.
	magicJKS   = "\xfe\xed\xfe\xed"
	magicJCEKS = "\xce\xce\xce\xce"
)

// derBlocks yields the values of data, up to the first whose length is wrong.
func derBlocks(data []byte) iter.Seq[block] {
	return func(yield func(block) bool) {
		for len(bytes.TrimSpace(data)) > 0 {
			var value asn1.RawValue
			rest, err := asn1.Unmarshal(data, &value)
			if err != nil {
				yield(incompleteDERBlock(data))
				return
			}
			b := block{label: labelOf(data, value.FullBytes), der: bytes.Clone(value.FullBytes)}
			// A keystore is not DER, so what seems to follow it means nothing.
			if !yield(b) || b.label == labelKeystore {
				return
			}
			data = rest
		}
	}
}

// incompleteDERBlock returns the block for data that is no whole DER value. A
// container such as PKCS#12 need not be DER, so it does not count as truncated.
func incompleteDERBlock(data []byte) block {
	b := block{label: labelOf(data, nil)}
	switch {
	case b.isCertificate(), b.isKey():
		b.problem = problemTruncated
		b.cut = true
		b.damaged = true
	case b.label == labelCRL:
		b.problem = problemTruncated
		b.cut = true
		b.der = bytes.Clone(data) // What is left of it may still name its issuer.
	}
	return b
}

// labelOf returns the PEM type for what data starts with. value is that first DER
// value, or nil if it is incomplete.
func labelOf(data, value []byte) string {
	// The headers before a mark vary in length, so it may begin at any offset up to maxOffset.
	opensWith := func(mark string, maxOffset int) bool {
		return strings.Contains(string(data[:min(len(data), maxOffset+len(mark))]), mark)
	}
	switch {
	case opensWith(magicJKS, 0), opensWith(magicJCEKS, 0):
		return labelKeystore
	case opensWith(versionPKCS12, 5):
		return "PKCS12"
	case opensWith(oidPKCS7, 7):
		return "PKCS7"
	case opensWith(oidPKCS5, 9), opensWith(oidPKCS12, 9):
		return labelEncrypted
	case opensWith(version0, 4), opensWith(version1, 3):
		return "PRIVATE KEY"
	}
	if _, err := x509.ParseCertificateRequest(value); err == nil {
		return "CERTIFICATE REQUEST"
	}
	if _, err := x509.ParsePKIXPublicKey(value); err == nil {
		return "PUBLIC KEY"
	}
	if crlIssuer(data) != nil {
		return labelCRL
	}
	return labelCertificate
}
