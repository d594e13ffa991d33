package pemread_test

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/rsa"
	"crypto/x509"
	"encoding/binary"
	"encoding/pem"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/pki/pemread"
	"github.com/livecert/livecert/internal/testing/testcerts"
)

// A form is one harmless way to save PEM text.
type form struct {
	name  string
	apply func(string) string
}

func unchanged(text string) string { return text }

func replacing(old, with string) func(string) string {
	return func(text string) string { return strings.ReplaceAll(text, old, with) }
}

func around(before, after string) func(string) string {
	return func(text string) string { return before + text + after }
}

// The forms combine in this order: surroundings, layouts, line endings, encodings.
func surroundings() []form {
	return []form{
		{"bare", unchanged},
		{"bag attributes", around("Bag Attributes\n    localKeyID: 01 00 00 00\nsubject=CN = a-b\nissuer=CN = c\n", "")},
		{"text dump", around("Certificate:\n    Data:\n        Serial Number:\n            3a:0f:30:82\n    Signature Value:\n        30:45:02:20\n", "")},
		{"comments", around("# Issuer: O=Example\n# SHA256: "+strings.Repeat("0af3", 16)+"\n", "# end\n")},
		{"s_client", around("---\nCertificate chain\n 0 s:CN = a\n", "---\n")},
		{"EC parameters", around(armor("EC PARAMETERS", []byte("\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07")), "")},
	}
}

func layouts() []form {
	indent := func(by string) func(string) string {
		return func(text string) string { return by + strings.ReplaceAll(text, "\n", "\n"+by) }
	}
	return []form{
		{"flush", unchanged},
		{"indented", indent("    ")},
		{"tabs", indent("\t")},
		{"no-break spaces", indent("\u00a0\u00a0")},
		{"trailing spaces", replacing("\n", " \t\n")},
		{"blank lines", replacing("\n", "\n\n")},
	}
}

func lineEndings() []form {
	return []form{
		{"LF", unchanged},
		{"CRLF", replacing("\n", "\r\n")},
		{"CR", replacing("\n", "\r")},
		{"CRCRLF", replacing("\n", "\r\r\n")},
		{"no final newline", func(text string) string {
			if trimmed := strings.TrimSpace(text); strings.HasSuffix(trimmed, "-----") {
				return trimmed
			}
			return text
		}},
	}
}

// flattenings put a file on one line.
func flattenings() []form {
	return []form{
		{"spaces", replacing("\n", " ")},
		{"literal n", replacing("\n", `\n`)},
		{"literal r n", replacing("\n", `\r\n`)},
		{"quoted twice", replacing("\n", `\\n`)},
	}
}

func encodings() []form {
	return []form{
		{"UTF-8", unchanged},
		{"UTF-8 BOM", around("\ufeff", "")},
		{"UTF-16LE BOM", wide(binary.LittleEndian, "\ufeff")},
		{"UTF-16BE BOM", wide(binary.BigEndian, "\ufeff")},
	}
}

func allForms() []form {
	return slices.Concat(surroundings(), layouts(), lineEndings(), flattenings(), encodings())
}

func wide(order binary.AppendByteOrder, mark string) func(string) string {
	return func(text string) string {
		var out []byte
		for _, unit := range utf16.Encode([]rune(mark + text)) {
			out = order.AppendUint16(out, unit)
		}
		return string(out)
	}
}

func armor(label string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: label, Bytes: der}))
}

func pemOf(certs ...*testcerts.Cert) string {
	return string(pemread.EncodeCertificates(parsed(certs...)...))
}

func derOf(certs ...*testcerts.Cert) string { return string(bytes.Join(raw(parsed(certs...)), nil)) }

func keyOf(cert *testcerts.Cert) string { return string(cert.KeyPEM()) }

func parsed(certs ...*testcerts.Cert) []*x509.Certificate {
	var out []*x509.Certificate
	for _, cert := range certs {
		out = append(out, cert.X509)
	}
	return out
}

func raw(certs []*x509.Certificate) [][]byte {
	var out [][]byte
	for _, cert := range certs {
		out = append(out, cert.Raw)
	}
	return out
}

// keyBlocks returns key in each format that can hold it.
func keyBlocks(t testing.TB, key crypto.Signer) []pem.Block {
	t.Helper()
	der, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(t, err)
	blocks := []pem.Block{{Type: "PRIVATE KEY", Bytes: der}}
	switch key := key.(type) {
	case *rsa.PrivateKey:
		blocks = append(blocks, pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})
	case *ecdsa.PrivateKey:
		der, err = x509.MarshalECPrivateKey(key)
		require.NoError(t, err)
		blocks = append(blocks, pem.Block{Type: "EC PRIVATE KEY", Bytes: der})
	}
	return blocks
}

type hierarchy struct{ root, mid, leaf *testcerts.Cert }

func newHierarchy() hierarchy {
	root := testcerts.NewCA("root")
	mid := root.Intermediate("mid")
	return hierarchy{root, mid, mid.Leaf()}
}

// negativeSerial returns the DER of cert with the sign of its serial number set.
func negativeSerial(cert *testcerts.Cert) []byte {
	der := bytes.Clone(cert.X509.Raw)
	const versionAndTag = "\xa0\x03\x02\x01\x02\x02"
	der[bytes.Index(der, []byte(versionAndTag))+len(versionAndTag)+1] = 0x90
	return der
}

// unknownCurve returns the DER of cert, a P-256 one, naming a curve that Go lacks.
func unknownCurve(cert *testcerts.Cert) []byte {
	return bytes.Replace(cert.X509.Raw, []byte("\xce\x3d\x03\x01\x07"), []byte("\xce\x3d\x03\x01\x06"), 1)
}

func readPair(cert, key string) (pemread.Pair, error) {
	return pemread.KeyPair(pemread.Input{Name: "tls.crt", Data: []byte(cert)}, pemread.Input{Name: "tls.key", Data: []byte(key)})
}

func readBundle(data string) ([]*x509.Certificate, []error, error) {
	return pemread.Bundle(pemread.Input{Name: "ca.crt", Data: []byte(data)})
}

// requireServes checks that cert and key load as exactly the chain want.
func requireServes(t require.TestingT, cert, key string, want ...*testcerts.Cert) {
	pair, err := readPair(cert, key)
	require.NoError(t, err)
	require.Equal(t, raw(parsed(want...)), pair.TLS.Certificate)
	require.Equal(t, pair.TLS.Certificate, raw(pair.Chain))
	require.Empty(t, pair.Skipped)
	require.Same(t, pair.Chain[0], pair.TLS.Leaf)
	require.True(t, sameKey(want[0].Key, pair.TLS.PrivateKey), "the key is not the leaf's")
}

// sameKey keeps key bytes out of the output of a failed test.
func sameKey(want crypto.Signer, got crypto.PrivateKey) bool {
	key, ok := want.(interface{ Equal(crypto.PrivateKey) bool })
	return ok && key.Equal(got)
}
