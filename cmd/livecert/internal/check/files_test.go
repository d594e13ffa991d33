package check

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/testing/testcerts"
)

func write(t *testing.T, parts ...[]byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, slices.Concat(parts...), 0o600))
	return path
}

func TestFiles(t *testing.T) {
	ca, other := testcerts.NewCA("ca"), testcerts.NewCA("other")
	leaf, bom := ca.Intermediate("mid").Leaf("hooks.shop.svc"), []byte("\ufeff")
	pair := func(cert *testcerts.Cert, more ...string) []string {
		return append([]string{"--cert", write(t, cert.CertPEM()), "--key", write(t, cert.KeyPEM())}, more...)
	}
	for name, test := range map[string]struct {
		args []string
		want string
		code int
	}{
		"all given":            {pair(leaf, "--ca", write(t, ca.CertPEM()), "--host", "hooks.shop.svc"), "", 0},
		"no CA":                {pair(leaf, "--host", "hooks.shop.svc"), "", 0},
		"host with a port":     {pair(leaf, "--host", "hooks.shop.svc:443"), "", 0},
		"leaf alone":           {pair(ca.Leaf()), "", 0},
		"one file":             {[]string{"--cert", write(t, leaf.KeyPEM(), leaf.CertPEM(), other.CertPEM())}, "", 0},
		"expiring":             {pair(ca.Issue(aged("leaf", time.Hour))), "warning expiring", 0},
		"CA with a BOM":        {pair(leaf, "--ca", write(t, bom, ca.CertPEM())), "warning bundle-format", 0},
		"chain with a BOM":     {pair(leaf, "--cert", write(t, bom, leaf.CertPEM())), "warning pair-format", 0},
		"disabled block":       {pair(leaf, "--cert", write(t, leaf.CertPEM(), []byte("# "), ca.CertPEM())), "warning pair-content", 0},
		"other CA":             {pair(leaf, "--ca", write(t, other.CertPEM())), "problem unknown-authority", 1},
		"other host":           {pair(leaf, "--host", "hooks.other.svc"), "problem host-not-covered", 1},
		"other key":            {pair(leaf, "--key", write(t, other.KeyPEM())), "problem bad-pair", 1},
		"expired":              {pair(ca.Issue(aged("leaf", -time.Hour))), "problem expired", 1},
		"expired intermediate": {pair(agedIntermediate(ca, -time.Hour).Leaf()), "problem expired", 1},
		"key as the CA":        {pair(leaf, "--ca", write(t, leaf.KeyPEM())), "problem junk-bundle", 1},
		"too large":            {pair(leaf, "--ca", write(t, ca.CertPEM(), make([]byte, 8<<20))), "problem junk-bundle", 1},
		"missing CA":           {pair(leaf, "--ca", filepath.Join(t.TempDir(), "none")), "unchecked unreadable", 2},
		"a directory":          {pair(leaf, "--key", t.TempDir()), "unchecked unreadable", 2},
	} {
		t.Run(name, func(t *testing.T) {
			r, code := checkJSON(t, test.args...)
			require.Equal(t, test.want, strings.Join(causes(r), ", "))
			require.Equal(t, test.code, code)
			out := check(t, test.args...)
			require.Equal(t, test.code, out.code)
			require.NotContains(t, out.stdout, strings.Split(string(leaf.KeyPEM()), "\n")[2])
			require.Equal(t, !slices.Contains(test.args, "--ca") && r.Entries[0].Endpoints != nil, strings.Contains(out.stdout, "issuer was not verified"))
		})
	}
}

func TestForgottenKeyIsAskedFor(t *testing.T) {
	r, _ := checkJSON(t, "--cert", write(t, testcerts.NewCA("ca").Leaf().CertPEM()))
	require.Contains(t, r.Entries[0].Findings[0].Cure, "--key")
}

func TestControlCharactersDoNotReachTheTerminal(t *testing.T) {
	const name = "a\x1b[2J\r\nok\x7f\u009b\u202e\U000e0001"
	leaf := testcerts.NewCA(name).Issue(testcerts.Spec{CommonName: name, Hosts: []string{"a\x1b]0;x\a"}})
	args := []string{"--cert", write(t, leaf.CertPEM(), leaf.KeyPEM())}
	for _, more := range [][]string{{"--host", "b"}, {"--ca", write(t, testcerts.NewCA("b"+name).CertPEM())}, {"--ca", filepath.Join(t.TempDir(), name)}} {
		for _, format := range []string{"table", "json"} {
			out := check(t, slices.Concat(args, more, []string{"-o", format})...)
			require.NotZero(t, out.code)
			require.NotContains(t, out.stdout, "\nok")
			require.False(t, strings.ContainsFunc(out.stdout, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }), "%q", out.stdout)
			require.Equal(t, format == "json", json.Valid([]byte(out.stdout)))
		}
	}
}
