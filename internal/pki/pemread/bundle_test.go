package pemread_test

import (
	"crypto/x509"
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/pki/pemread"
	"github.com/livecert/livecert/internal/testing/testcerts"
)

func TestBundleKeepsOrderAndDropsRepeats(t *testing.T) {
	h := newHierarchy()
	self := testcerts.SelfSigned(testcerts.Spec{})
	cas, skipped, err := readBundle(pemOf(self, h.root, self) + armor("EC PARAMETERS", []byte("x")) + pemOf(h.leaf, h.root))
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
	for name, test := range map[string]struct {
		block, want string
		is          error
	}{
		"bad base64":      {strings.Replace(mid, "M", "*", 1), "base64", pemread.ErrDamaged},
		"bad DER":         {armor("CERTIFICATE", h.mid.X509.Raw[:200]), "is damaged", pemread.ErrDamaged},
		"cut":             {mid[:100] + "\n", "truncated", pemread.ErrDamaged},
		"cut END line":    {mid[:len(mid)-3] + "\n", "truncated", pemread.ErrDamaged},
		"bad label":       {strings.Replace(mid, "CERTIFICATE", "CERTIFICXTE", 1), "do not match", pemread.ErrDamaged},
		"no BEGIN":        {mid[28:], "BEGIN line", pemread.ErrDamaged},
		"CRL":             {armor("X509 CRL", []byte("x")), "revocation is not enforced", pemread.ErrCRL},
		"negative serial": {armor("CERTIFICATE", negativeSerial(h.mid)), "negative serial", nil},
		"unknown curve":   {armor("CERTIFICATE", unknownCurve(h.mid)), "elliptic curve", nil},
		"key":             {keyOf(h.mid), "private key", nil},
		"trusted":         {armor("TRUSTED CERTIFICATE", h.mid.X509.Raw), "trust settings", nil},
		"old label":       {armor("X509 CERTIFICATE", h.mid.X509.Raw), "write CERTIFICATE", nil},
		"headers":         {strings.Replace(mid, "\n", "\nRevoked: yes\n\n", 1), "headers", nil},
		"commented BEGIN": {"# revoked " + mid, "text before it", nil},
		"disabled":        {"DISABLED " + mid, "text before it", nil},
		"escaped comment": {`# old\n` + mid, "text before it", nil},
	} {
		t.Run(name, func(t *testing.T) {
			data := pemOf(h.root) + test.block + pemOf(h.leaf)
			cas, skipped, err := readBundle(data)
			require.NoError(t, err)
			require.Equal(t, raw(parsed(h.root, h.leaf)), raw(cas))
			require.Len(t, skipped, 1)
			require.Regexp(t, "^ca.crt: block 2 .*"+test.want, skipped[0].Error())
			for _, kind := range []error{pemread.ErrDamaged, pemread.ErrCRL} {
				require.Equal(t, errors.Is(test.is, kind), errors.Is(skipped[0], kind), kind)
			}

			require.Equal(t, raw(cas), raw(pemread.Salvage([]byte(data))))

			_, _, err = readBundle(test.block)
			require.ErrorContains(t, err, "ca.crt")
		})
	}
}

func TestCommentDisablesEveryBlockOnItsLine(t *testing.T) {
	h := newHierarchy()
	for _, f := range flattenings() {
		cas, skipped, err := readBundle(pemOf(h.root) + "# " + f.apply(pemOf(h.mid, h.leaf)) + "\n")
		require.NoError(t, err)
		require.Equal(t, raw(parsed(h.root)), raw(cas), f.name)
		require.Len(t, skipped, 2)
	}
}

func TestBundleBoundsItsReport(t *testing.T) {
	cas, skipped, err := readBundle(strings.Repeat(armor("CERTIFICATE", []byte("x")), 500) + pemOf(testcerts.NewCA("a")))
	require.NoError(t, err)
	require.Len(t, cas, 1)
	require.Len(t, skipped, 21)
	require.ErrorContains(t, skipped[20], "skipped 480 more")
	require.ErrorIs(t, skipped[20], pemread.ErrDamaged)
	require.NotErrorIs(t, skipped[20], pemread.ErrCRL)
}

func TestSalvage(t *testing.T) {
	a, b := testcerts.NewCA("a"), testcerts.NewCA("b")
	both := parsed(a, b)
	for name, test := range map[string]struct {
		data string
		want []*x509.Certificate
	}{
		"empty":           {"", nil},
		"plain":           {pemOf(a, b, a), both},
		"CRLF":            {strings.ReplaceAll(pemOf(a, b), "\n", "\r\n"), both},
		"comments":        {"# a\n" + pemOf(a) + "Name\n====\n" + pemOf(b) + "# end", both},
		"a newline":       {"\n", nil},
		"placeholder":     {"placeholder", nil},
		"BOM":             {"\ufeff" + pemOf(a, b), both},
		"joined":          {strings.TrimSpace(pemOf(a)) + pemOf(b), both},
		"indented":        {pemOf(a) + " " + pemOf(b), both},
		"DER":             {derOf(a, b), both},
		"header":          {pemOf(a) + strings.Replace(pemOf(b), "\n", "\nName: b\n\n", 1), both[:1]},
		"cut at the end":  {pemOf(a, b) + pemOf(a)[:100], both},
		"one dash":        {pemOf(a, b) + "-", both},
		"cut at the head": {pemOf(b)[:100] + "\n" + pemOf(a, b), both},
		"glued to DER":    {pemOf(a, b) + derOf(a), both},
		"after UTF-16":    {encodings()[3].apply(pemOf(a)) + pemOf(b), both},
		"disabled":        {pemOf(a) + "# " + pemOf(b), both[:1]},
		"text after END":  {pemOf(a) + strings.TrimSpace(pemOf(b)) + " revoked\n", both[:1]},
	} {
		t.Run(name, func(t *testing.T) {
			require.Equal(t, raw(test.want), raw(pemread.Salvage([]byte(test.data))))
		})
	}
}
