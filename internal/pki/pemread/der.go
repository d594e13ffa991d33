package pemread

import (
	"bytes"
	"crypto/x509"
	"encoding/asn1"
	"iter"
	"strings"
)

// oidPKCS is the start of the identifiers under 1.2.840.113549.1.
const oidPKCS = "\x2a\x86\x48\x86\xf7\x0d\x01"

// derBlocks yields the values of data, up to the first whose length is wrong.
func derBlocks(data []byte) iter.Seq[block] {
	return func(yield func(block) bool) {
		for len(bytes.TrimSpace(data)) > 0 {
			var value asn1.RawValue
			rest, err := asn1.Unmarshal(data, &value)
			b := block{label: labelOf(data, value.FullBytes), der: bytes.Clone(value.FullBytes)}
			// A container need not be DER, and has advice of its own.
			if err != nil && (b.isCertificate() || b.isKey()) {
				b.problem, b.damaged, b.cut = problemTruncated, true, true
			}
			if err != nil && b.label == labelCRL {
				b.problem = problemTruncated
				b.cut = true
				b.der = bytes.Clone(data) // What is left of it may still name its issuer.
			}
			if !yield(b) || err != nil || b.label == labelKeystore {
				return
			}
			data = rest
		}
	}
}

// labelOf tells what data starts with. value is that part, if its length is known.
func labelOf(data, value []byte) string {
	opensWith := func(within int, mark string) bool {
		return strings.Contains(string(data[:min(len(data), within+len(mark))]), mark)
	}
	switch {
	case opensWith(0, "\xfe\xed\xfe\xed"), opensWith(0, "\xce\xce\xce\xce"):
		return labelKeystore
	case opensWith(5, "\x02\x01\x03\x30"):
		return "PKCS12"
	case opensWith(7, oidPKCS+"\x07"):
		return "PKCS7"
	case opensWith(9, oidPKCS+"\x05"), opensWith(9, oidPKCS+"\x0c"):
		return labelEncrypted
	case opensWith(4, "\x02\x01\x00"), opensWith(3, "\x02\x01\x01"):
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
