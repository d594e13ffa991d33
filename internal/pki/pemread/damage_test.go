package pemread_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/testing/testcerts"
)

// requirePrefixesFail checks every prefix of file whose length is in (from, to).
// Up to rulerEnd a prefix may be a ruler of dashes, for which a warning is enough.
func requirePrefixesFail(t *testing.T, file, key string, from, rulerEnd, to int) {
	t.Helper()
	require.Less(t, from+1, to)
	for n := from + 1; n < to; n++ {
		if pair, err := readPair(file[:n], key); err == nil && (n > rulerEnd || len(pair.Skipped) == 0) {
			require.Failf(t, "a cut chain loaded", "cut at %d of %d..%d", n, from, to)
		}
		if _, skipped, err := readBundle(file[:n]); err == nil && (n > rulerEnd || len(skipped) == 0) {
			require.Failf(t, "a cut bundle loaded", "cut at %d of %d..%d", n, from, to)
		}
	}
}

// smallChain keeps the tests that try every byte quick.
func smallChain() (leaf, ca *testcerts.Cert) {
	ca = testcerts.NewCAFrom(testcerts.Spec{CommonName: "c", KeyType: testcerts.Ed25519})
	return ca.Issue(testcerts.Spec{Hosts: []string{"a"}, KeyType: testcerts.Ed25519}), ca
}

func TestEveryPrefixInsideABlockFails(t *testing.T) {
	leaf, ca := smallChain()
	key := keyOf(leaf)
	check := func(t *testing.T, shape, encoding form) {
		text := shape.apply(pemOf(leaf) + key + pemOf(ca))
		offset := func(i int) int { return len(encoding.apply(text[:i])) }
		for done := 0; strings.Contains(text[done:], "-----BEGIN"); {
			begin := done + strings.Index(text[done:], "-----BEGIN")
			label := begin + strings.Index(text[begin:], "-----END") + len("-----END")
			done = label + strings.Index(text[label:], "-----") + len("-----")
			requirePrefixesFail(t, encoding.apply(text), key, offset(begin+1)-1, offset(begin+6)-1, offset(done))
		}
	}
	for _, encoding := range encodings() {
		t.Run(encoding.name, func(t *testing.T) { check(t, lineEndings()[1], encoding) })
	}
	for _, shape := range slices.Concat(layouts(), lineEndings(), flattenings()) {
		t.Run(shape.name, func(t *testing.T) { check(t, shape, encodings()[0]) })
	}
}

func TestEveryPrefixOfDERFails(t *testing.T) {
	leaf, ca := smallChain()
	file, first := derOf(leaf, ca), len(derOf(leaf))
	requirePrefixesFail(t, file, keyOf(leaf), 0, 0, first)
	requirePrefixesFail(t, file, keyOf(leaf), first, 0, len(file))
}

// requireNotLost checks that the damaged form of lost is read or reported,
// both in the middle of a file and at its end.
func requireNotLost(t *testing.T, leaf, last *testcerts.Cert, damaged string) {
	t.Helper()
	for count, file := range map[int]string{2: pemOf(leaf) + damaged, 3: pemOf(leaf) + damaged + pemOf(last)} {
		if pair, err := readPair(file, keyOf(leaf)); err == nil && len(pair.Skipped) == 0 {
			require.Len(t, pair.Chain, count, "%q", damaged)
		}
		if cas, skipped, err := readBundle(file); err == nil && len(skipped) == 0 {
			require.Len(t, cas, count, "%q", damaged)
		}
	}
}

func TestNoDamageMakesACertificateVanish(t *testing.T) {
	leaf, ca := smallChain()
	_, last := smallChain()
	t.Run("each byte", func(t *testing.T) {
		block := pemOf(ca)
		for i := range len(block) {
			if i > 50 && i < len(block)-50 {
				continue // the middle of the body is all alike
			}
			for _, with := range []string{"", "#", "\n"} {
				requireNotLost(t, leaf, last, block[:i]+with+block[i+1:])
			}
		}
	})
	t.Run("each run of lines", func(t *testing.T) {
		lines := strings.SplitAfter(strings.TrimSuffix(pemOf(ca), "\n"), "\n")
		for from := range lines {
			for to := from + 1; to <= len(lines); to++ {
				if from == 0 && to >= len(lines)-1 {
					continue // nothing of the body is left
				}
				requireNotLost(t, leaf, last, strings.Join(slices.Concat(lines[:from], lines[to:]), "")+"\n")
			}
		}
	})
	for name, damage := range map[string]func(string) string{
		"dashes from a word processor": replacing("-----", "\u2014\u2013"),
		"four dashes":                  replacing("-----", "----"),
		"lower case":                   replacing("BEGIN CERTIFICATE", "begin certificate"),
		"another label":                replacing("CERTIFICATE", "CERT"),
		"quoted in a reply":            func(text string) string { return "> " + strings.ReplaceAll(text, "\n", "\n> ") + "\n" },
		"cut in the BEGIN line":        func(text string) string { return text[:8] },
		"cut in the label":             func(text string) string { return text[:15] },
	} {
		t.Run(name, func(t *testing.T) { requireNotLost(t, leaf, last, damage(pemOf(ca))) })
	}
}
