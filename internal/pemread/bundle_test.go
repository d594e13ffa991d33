package pemread_test

import (
	"crypto/x509"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/pemread"
	testcerts "github.com/livecert/livecert/internal/testing/certs"
)

func TestBundleKeepsOrderAndDropsRepeats(t *testing.T) {
	h := newHierarchy()
	self := testcerts.SelfSigned(testcerts.Spec{})
	cas, skipped, err := readBundle(pemOf(self, h.root, self) + armor("X509 CRL", []byte("x")) + derOf(h.leaf, h.root))
	require.NoError(t, err)
	require.Empty(t, skipped)
	require.Equal(t, raw(parsed(self, h.root, h.leaf)), raw(cas))
}

func TestKeyInPlaceOfABundleIsNotCalledSwapped(t *testing.T) {
	_, _, err := readBundle(keyOf(newHierarchy().root))
	require.ErrorContains(t, err, "is a private key, not a certificate")
}

func TestBundleSkipsWhatItCannotUse(t *testing.T) {
	h := newHierarchy()
	mid := pemOf(h.mid)
	for name, test := range map[string]struct{ block, want string }{
		"negative serial": {armor("CERTIFICATE", negativeSerial(h.mid)), "negative serial"},
		"unknown curve":   {armor("CERTIFICATE", unknownCurve(h.mid)), "elliptic curve"},
		"bad base64":      {strings.Replace(mid, "M", "*", 1), "base64"},
		"cut PEM":         {mid[:100], "truncated"},
		"cut END line":    {mid[:len(mid)-3], "END line"},
		"cut DER":         {derOf(h.mid)[:100], "DER"},
		"no BEGIN":        {mid[28:], "BEGIN line"},
		"key":             {keyOf(h.mid), "private key"},
		"trust settings":  {armor("TRUSTED CERTIFICATE", []byte(derOf(h.mid)+"\x30\x02\xa0\x00")), "trust settings"},
	} {
		t.Run(name, func(t *testing.T) {
			data := pemOf(h.root) + test.block + pemOf(h.leaf)
			cas, skipped, err := readBundle(data)
			require.NoError(t, err)
			require.Equal(t, raw(parsed(h.root, h.leaf)), raw(cas))
			require.Len(t, skipped, 1)
			require.Regexp(t, "^ca.crt: block 2 .*"+test.want, skipped[0].Error())

			salvaged, clean := pemread.Salvage([]byte(data))
			require.Equal(t, raw(cas), raw(salvaged))
			require.False(t, clean)

			_, _, err = readBundle(test.block)
			require.ErrorContains(t, err, "ca.crt")
		})
	}
}

func TestBundleBoundsItsReport(t *testing.T) {
	cas, skipped, err := readBundle(strings.Repeat(armor("CERTIFICATE", []byte("x")), 500) + pemOf(testcerts.NewCA("a")))
	require.NoError(t, err)
	require.Len(t, cas, 1)
	require.Len(t, skipped, 21)
	require.ErrorContains(t, skipped[20], "skipped 480 more")
}

func TestSalvage(t *testing.T) {
	a, b := testcerts.NewCA("a"), testcerts.NewCA("b")
	both := parsed(a, b)
	for name, test := range map[string]struct {
		data  string
		want  []*x509.Certificate
		clean bool
	}{
		"empty":           {"", nil, true},
		"plain":           {pemOf(a, b, a), both, true},
		"CRLF":            {strings.ReplaceAll(pemOf(a, b), "\n", "\r\n"), both, true},
		"comments":        {"# a\n" + pemOf(a) + "Name\n====\n" + pemOf(b) + "# end", both, true},
		"a newline":       {"\n", nil, false},
		"placeholder":     {"placeholder", nil, false},
		"BOM":             {"\ufeff" + pemOf(a, b), both, false},
		"joined":          {strings.TrimSpace(pemOf(a)) + pemOf(b), both, false},
		"indented":        {pemOf(a) + " " + pemOf(b), both, false},
		"DER":             {derOf(a, b), both, false},
		"header":          {pemOf(a) + strings.Replace(pemOf(b), "\n", "\nName: b\n\n", 1), both, false},
		"cut at the end":  {pemOf(a, b) + pemOf(a)[:100], both, false},
		"one dash":        {pemOf(a, b) + "-", both, false},
		"cut at the head": {pemOf(b)[:100] + "\n" + pemOf(a, b), both, false},
		"parameters":      {pemOf(a, b) + armor("EC PARAMETERS", []byte("x")), both, false},
		"binary junk":     {pemOf(a, b) + "\x01\x02", both, false},
	} {
		t.Run(name, func(t *testing.T) {
			certs, clean := pemread.Salvage([]byte(test.data))
			require.Equal(t, raw(test.want), raw(certs))
			require.Equal(t, test.clean, clean)
		})
	}
}
