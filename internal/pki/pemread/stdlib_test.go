package pemread_test

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/livecert/livecert/internal/pki/pemread"
	"github.com/livecert/livecert/internal/testing/testcerts"
)

// trustedByGo lists what AppendCertsFromPEM adds, which a pool does not tell.
func trustedByGo(file string) [][]byte {
	var ders [][]byte
	for b, rest := pem.Decode([]byte(file)); b != nil; b, rest = pem.Decode(rest) {
		if x509.NewCertPool().AppendCertsFromPEM(pem.EncodeToMemory(b)) {
			ders = append(ders, b.Bytes)
		}
	}
	return ders
}

// edits may or may not hide a block from Go, and none is white space alone.
func edits() []form {
	atEnd := func(text string) func(string) string {
		return func(block string) string { return strings.TrimSpace(block) + text }
	}
	return []form{
		{"revoked", around("# revoked ", "")},
		{"disabled", around("DISABLED ", "")},
		{"quote", around(`"`, "")},
		{"text and a BOM", around("x\ufeff", "")},
		{"text and an escape", around(`# x\n`, "")},
		{"sixth dash", around("-", "")},
		{"text after END", atEnd(" # revoked\n")},
		{"commented out", func(block string) string {
			return "#" + strings.ReplaceAll(strings.TrimSpace(block), "\n", "\n#") + "\n"
		}},
		{"commented out on one line", func(block string) string { return "# " + strings.ReplaceAll(block, "\n", " ") + "\n" }},
		{"trusted", replacing("CERTIFICATE", "TRUSTED CERTIFICATE")},
		{"old label", replacing("CERTIFICATE", "X509 CERTIFICATE")},
		{"spaced label", replacing("BEGIN ", "BEGIN  ")},
		{"lower case", replacing("BEGIN", "begin")},
		{"header", func(block string) string { return strings.Replace(block, "\n", "\nName: x\n\n", 1) }},
		{"no END", replacing("-----END CERTIFICATE-----\n", "")},
		{"bad base64", replacing("MII", "M*I")},
	}
}

func fillers(key string) []string {
	return []string{
		"", "\n", "0\n", "01\n", "---\n", "# a comment\n", "subject=CN = a\n", "\x00\x1a\n", "\xe9\n", key,
		"# see -----BEGIN CERTIFICATE-----\n", "-----END CERTIFICATE-----\n",
		armor("PKCS7", []byte("x")), armor("X509 CRL", []byte("x")), armor("EC PARAMETERS", []byte("x")),
		"-----BEGIN PGP SIGNATURE-----\n\neA==\n=abcd\n-----END PGP SIGNATURE-----\n",
	}
}

func TestAgreesWithTheStandardLibrary(t *testing.T) {
	h := newHierarchy()
	certs, key := []*testcerts.Cert{h.leaf, h.mid, h.root}, keyOf(h.leaf)
	whole := raw(parsed(certs...))

	// agree holds what we read against what Go read.
	agree := func(t *rapid.T, ours, theirs [][]byte, warnings []error, err error) {
		if slices.EqualFunc(theirs, whole, slices.Equal) {
			require.NoError(t, err)
			require.Equal(t, theirs, ours)
		}
		if err == nil && len(warnings) == 0 {
			require.Equal(t, theirs, ours, "a silent difference")
		}
	}
	property := func(t *rapid.T) {
		var file string
		for _, cert := range certs {
			block := pemOf(cert)
			if rapid.IntRange(0, 2).Draw(t, "edited if 2") == 2 {
				block = pick(t, edits(), "edit").apply(block)
			}
			file += pick(t, fillers(key), "filler") + block
		}
		file += strings.TrimSuffix(pick(t, fillers(key), "last filler"), pick(t, []string{"", "\n"}, "last newline"))
		file = pick(t, lineEndings()[:2], "line ending").apply(file)

		served, _ := tls.X509KeyPair([]byte(file), []byte(key))
		pair, err := readPair(file, key)
		agree(t, pair.TLS.Certificate, served.Certificate, pair.Skipped, err)

		cas, skipped, err := readBundle(file)
		agree(t, raw(cas), trustedByGo(file), skipped, err)

		// Salvage cannot warn, so it has to be exact.
		salvaged := pemread.Salvage([]byte(file))
		require.ElementsMatch(t, trustedByGo(file), raw(salvaged))
	}
	// Ten files a case make a thousand by default.
	rapid.Check(t, func(t *rapid.T) {
		for range 10 {
			property(t)
		}
	})
}
