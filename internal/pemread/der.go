package pemread

import "bytes"

const (
	tagInteger         = 0x02
	tagBitString       = 0x03
	tagOID             = 0x06
	tagUTCTime         = 0x17
	tagGeneralizedTime = 0x18
	tagSequence        = 0x30

	// oidPKCS is the start of the identifiers under 1.2.840.113549.1.
	oidPKCS = "\x2a\x86\x48\x86\xf7\x0d\x01"
	// sniffLength is enough bytes to recognise the start of a certificate or key.
	sniffLength = 16
)

// An element is an ASN.1 value whose end may be missing, which encoding/asn1
// cannot describe.
type element struct {
	tag           byte
	content, rest []byte
	complete      bool
}

// readElement returns the zero element if data starts with no usable header.
func readElement(data []byte) element {
	if len(data) < 2 {
		return element{}
	}
	length, body := int(data[1]), data[2:]
	switch {
	case length == 0x80: // BER's indefinite length, seen in PKCS#7 and PKCS#12
		length = len(body)
	case length > 0x80:
		width := length - 0x80
		if width > 3 || width > len(body) {
			return element{}
		}
		length = 0
		for _, b := range body[:width] {
			length = length<<8 | int(b)
		}
		body = body[width:]
	}
	if length > len(body) {
		return element{tag: data[0], content: body}
	}
	return element{tag: data[0], content: body[:length], rest: body[length:], complete: true}
}

// sniff tells, in constant time, what data starts with. Every pattern holds
// control bytes, so text does not match.
func sniff(data []byte) kind {
	outer := readElement(data)
	if outer.tag != tagSequence {
		return kindUnknown
	}
	switch {
	case hasPrefix(outer.content, "\x02\x01\x03\x30"):
		return kindPKCS12
	case hasPrefix(outer.content, "\x06\x09"+oidPKCS+"\x07"):
		return kindPKCS7
	case hasPrefix(outer.content, "\x02\x01\x00", "\x02\x01\x01"):
		return kindKey
	}
	first := readElement(outer.content)
	if first.tag != tagSequence {
		return kindUnknown
	}
	if hasPrefix(first.content, "\xa0\x03\x02\x01") {
		return kindCertificate
	}
	switch field := readElement(first.content); {
	case field.tag == tagInteger && data[1] > 0x80:
		return sniffUnversioned(field, first.complete)
	case field.tag == tagOID && hasPrefix(field.content, oidPKCS+"\x05", oidPKCS+"\x0c"):
		return kindEncryptedKey
	case field.tag == tagOID && readElement(first.rest).tag == tagBitString:
		return kindPublicKey
	}
	return kindUnknown
}

// sniffUnversioned tells apart the signed objects that open with an integer:
// version 1 certificates, revocation lists and requests differ in their fourth field.
func sniffUnversioned(field element, complete bool) kind {
	for range 3 {
		field = readElement(field.rest)
	}
	switch {
	case field.tag == tagSequence, !complete:
		return kindCertificate
	case field.tag == tagUTCTime, field.tag == tagGeneralizedTime:
		return kindAccessory
	}
	return kindRequest
}

// hasSignedShape reports whether content is a body, an algorithm and a
// signature with nothing over, which shows that the length around it is right.
func hasSignedShape(content []byte) bool {
	signature := readElement(readElement(readElement(content).rest).rest)
	return signature.tag == tagBitString && signature.complete && len(signature.rest) == 0
}

// isCertificateRemnant reports whether data starts with the identifier of a
// name or an extension, which gives away a certificate whose header is damaged.
func isCertificateRemnant(data []byte) bool {
	return hasPrefix(data, "\x06\x03\x55\x04", "\x06\x03\x55\x1d")
}

func isJavaKeystore(data []byte) bool {
	return hasPrefix(data, "\xfe\xed\xfe\xed\x00\x00\x00", "\xce\xce\xce\xce\x00\x00\x00")
}

// isCutHeader reports whether tail, which runs to the end of the input, is the
// start of a DER value too short for sniff. before is the text ahead of it.
func isCutHeader(before, tail []byte) bool {
	if len(tail) >= sniffLength {
		return false
	}
	before = bytes.TrimRight(before, "\x00")
	if len(before) > 0 && before[len(before)-1] != '\n' && !bytes.HasSuffix(before, []byte(dashes)) {
		return false
	}
	switch len(tail) {
	case 1:
		return true
	case 2:
		return tail[1] > ' '
	}
	return tail[1] > 0x80 && tail[1] <= 0x83 || tail[2] == tagInteger
}

func hasPrefix(data []byte, prefixes ...string) bool {
	for _, prefix := range prefixes {
		if len(data) >= len(prefix) && string(data[:len(prefix)]) == prefix {
			return true
		}
	}
	return false
}
