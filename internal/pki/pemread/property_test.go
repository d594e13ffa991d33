package pemread_test

import (
	"crypto/x509"
	"encoding/pem"
	"flag"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/livecert/livecert/internal/pki/pemread"
	"github.com/livecert/livecert/internal/testing/testcerts"
)

// TestMain fixes the seed. Pass -rapid.seed=0 for a new one on each run.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

// pick draws an index, not a value, because rapid prints what it draws.
func pick[T any](t *rapid.T, from []T, label string) T {
	return from[rapid.IntRange(0, len(from)-1).Draw(t, label)]
}

// drawFile saves each block in its own mix of forms, and joins them as cat does.
func drawFile(t *rapid.T, blocks []pem.Block) string {
	binary := rapid.IntRange(0, 5).Draw(t, "DER if 5") == 5
	encoding := pick(t, encodings(), "encoding")
	var file strings.Builder
	for _, b := range blocks {
		if binary {
			file.Write(b.Bytes)
			continue
		}
		// Text on a marker's line disables a block, so text comes with lines.
		groups := [][]form{layouts(), slices.Concat(lineEndings(), flattenings())}
		if rapid.Bool().Draw(t, "with text") {
			groups = [][]form{surroundings(), {{"new line", around("\n", "")}}, layouts(), lineEndings()[:4]}
		}
		text := armor(b.Type, b.Bytes)
		for _, group := range groups {
			text = pick(t, group, "form").apply(text)
		}
		file.WriteString(encoding.apply(text))
	}
	return file.String()
}

func TestAnyMixOfFormsGivesTheCleanResult(t *testing.T) {
	h := newHierarchy()
	var leaves []*testcerts.Cert
	var keys [][]pem.Block
	for _, keyType := range []testcerts.KeyType{testcerts.ECDSA, testcerts.RSA, testcerts.Ed25519} {
		leaf := h.mid.Issue(testcerts.Spec{KeyType: keyType})
		leaves, keys = append(leaves, leaf), append(keys, keyBlocks(t, leaf.Key))
	}

	rapid.Check(t, func(t *rapid.T) {
		which := rapid.IntRange(0, len(leaves)-1).Draw(t, "leaf")
		chain := []*testcerts.Cert{leaves[which], h.mid, h.root}
		key := pick(t, keys[which], "key format")

		const theKey = 3
		extras := rapid.SliceOfN(rapid.IntRange(0, theKey), 0, 3).Draw(t, "repeats and keys")
		var blocks []pem.Block
		var firstSeen []*x509.Certificate
		seen := map[int]bool{}
		for _, i := range rapid.Permutation(append([]int{0, 1, 2}, extras...)).Draw(t, "order") {
			if i == theKey {
				blocks = append(blocks, key)
			} else {
				blocks = append(blocks, pem.Block{Type: "CERTIFICATE", Bytes: chain[i].X509.Raw})
			}
			if i != theKey && !seen[i] {
				firstSeen = append(firstSeen, chain[i].X509)
			}
			seen[i] = true
		}
		certFile := drawFile(t, blocks)
		keyFile := certFile
		if !seen[theKey] {
			keyFile = drawFile(t, []pem.Block{key})
		}
		requireServes(t, certFile, keyFile, chain...)

		cas, skipped, err := readBundle(certFile)
		require.NoError(t, err)
		require.Equal(t, raw(firstSeen), raw(cas))
		require.Equal(t, seen[theKey], len(skipped) > 0)
	})
}

func FuzzRead(f *testing.F) {
	leaf, ca := smallChain()
	chain, key := pemOf(leaf, ca), keyOf(leaf)
	for _, form := range allForms() {
		f.Add([]byte(form.apply(chain)), []byte(form.apply(key)))
	}
	f.Add([]byte(derOf(ca, leaf)), keyBlocks(f, leaf.Key)[0].Bytes)
	f.Add([]byte(key+chain[:700]), []byte(inBase64(key)))
	f.Add([]byte(chain+armor("CERTIFICATE", negativeSerial(ca))), []byte(chain+key))

	f.Fuzz(func(t *testing.T, cert, key []byte) {
		checkPair(t, string(cert), string(key))
		checkBundle(t, cert)
	})
}

// checkPair requires a repeatable error, or a pair that reads back unchanged.
func checkPair(t *testing.T, cert, key string) {
	t.Helper()
	pair, err := readPair(cert, key)
	if err != nil {
		require.Regexp(t, `^tls\.(crt|key)[ -~]{10,400}$`, err.Error())
		_, again := readPair(cert, key)
		require.EqualError(t, again, err.Error())
		return
	}
	again, err := readPair(string(pemread.EncodeCertificates(pair.Chain...)), key)
	require.NoError(t, err)
	require.Equal(t, pair.TLS.Certificate, again.TLS.Certificate)
}

// checkBundle holds Bundle, Salvage and crypto/x509 against each other.
func checkBundle(t *testing.T, data []byte) {
	t.Helper()
	salvaged := pemread.Salvage(data)
	cas, skipped, err := readBundle(string(data))
	if err == nil && len(skipped) == 0 {
		require.Equal(t, raw(cas), raw(salvaged))
	}
	require.Subset(t, raw(salvaged), trustedByGo(string(data)))
}
