package pemread_test

import (
	"bytes"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/pki/pemread"
	"github.com/livecert/livecert/internal/testing/testcerts"
)

func readTrust(data string) (pemread.Trust, error) {
	return pemread.ReadTrust(pemread.Input{Name: "ca.crt", Data: []byte(data)})
}

func TestCRLsAsPeopleSaveThem(t *testing.T) {
	ca := testcerts.NewCA("root")
	crl := ca.Revoke(ca.Leaf())
	text := string(crl.PEM())
	for name, test := range map[string]struct {
		data string
		cas  int
	}{
		"after its CA":   {pemOf(ca) + text, 1},
		"before its CA":  {text + pemOf(ca), 1},
		"alone":          {text, 0},
		"DER":            {string(crl.Raw), 0},
		"DER, with a CA": {derOf(ca) + string(crl.Raw), 1},
		"CRLF and a BOM": {"\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"), 0},
		"joined":         {strings.TrimSpace(pemOf(ca)) + text, 1},
		"with a dump":    {"Certificate Revocation List (CRL):\n    Version 2 (0x1)\n" + text, 0},
		"mislabelled":    {pemOf(ca) + armor("CERTIFICATE", crl.Raw), 1},
		"labelled CRL":   {armor("CRL", crl.Raw), 0},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := readTrust(test.data)
			require.NoError(t, err)
			require.Empty(t, got.BadCRLs)
			require.Empty(t, got.Skipped)
			require.Len(t, got.CAs, test.cas)
			require.Len(t, got.CRLs, 1)
			require.Equal(t, crl.Raw, got.CRLs[0].Raw)
		})
	}
}

func TestUnreadableCRLIsNeverPassedOver(t *testing.T) {
	ca, other := testcerts.NewCA("root"), testcerts.NewCA("other")
	crl := ca.Revoke(ca.Leaf())
	text := string(crl.PEM())
	for name, test := range map[string]struct {
		block, want string
		namesIssuer bool
	}{
		"bad base64":      {strings.Replace(text, "M", "*", 1), "base64", false},
		"later base64":    {text[:200] + "*" + text[200:], "base64", true},
		"bad DER":         {armor("X509 CRL", crl.Raw[:100]), "is damaged", true},
		"cut":             {text[:200] + "\n", "truncated", true},
		"cut in the name": {text[:60] + "\n", "truncated", false},
		"bad BEGIN label": {strings.Replace(text, "X509 CRL", "X509 CXL", 1), "do not match", true},
		"bad END label":   {strings.Replace(text, "END X509 CRL", "END X509 CXL", 1), "do not match", true},
		"no BEGIN":        {text[25:], "BEGIN line", false},
		"no start":        {text[100:], "BEGIN line", false},
		"text before it":  {"x " + text, "text before it", true},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := readTrust(pemOf(ca) + test.block + pemOf(other) + string(other.Revoke().PEM()))
			require.NoError(t, err)
			require.Len(t, got.BadCRLs, 1)
			require.Equal(t, test.namesIssuer, bytes.Equal(got.BadCRLs[0].RawIssuer, crl.RawIssuer))
			require.Regexp(t, "^ca.crt: block 2 .*is a CRL that .*"+test.want, got.BadCRLs[0].Err.Error())
			require.Empty(t, got.Skipped)
			require.Len(t, got.CAs, 2)
			require.Len(t, got.CRLs, 1)
		})
	}

	got, err := readTrust(string(crl.Raw[:100]))
	require.NoError(t, err)
	require.ErrorContains(t, got.BadCRLs[0].Err, "truncated")
	require.Equal(t, crl.RawIssuer, got.BadCRLs[0].RawIssuer)

	got, err = readTrust(pemOf(ca) + text + text[:100])
	require.ErrorContains(t, err, "truncated")
	require.Empty(t, got.CAs)
	require.Len(t, got.CRLs, 1, "the CRL before the cut")

	_, err = readTrust(keyOf(ca))
	require.ErrorContains(t, err, "is a private key")
}

func TestCRLOfVersion1(t *testing.T) {
	ca := testcerts.NewCA("root")
	listed := ca.Leaf()
	der := ca.RevokeInVersion1(listed).Raw
	for _, data := range []string{string(der), armor("X509 CRL", der)} {
		got, err := readTrust(data)
		require.NoError(t, err)
		require.Equal(t, der, got.CRLs[0].Raw)
		require.NoError(t, got.CRLs[0].CheckSignatureFrom(ca.X509))
		require.Equal(t, listed.X509.SerialNumber, got.CRLs[0].RevokedCertificateEntries[0].SerialNumber)
	}
}

func TestCRLOf100000SerialsFitsTheLimits(t *testing.T) {
	ca := testcerts.NewCAFrom(testcerts.Spec{CommonName: "root"})
	got, err := readTrust(pemOf(ca) + string(ca.RevokeMany(100_000).PEM()))
	require.NoError(t, err)
	require.Len(t, got.CRLs[0].RevokedCertificateEntries, 100_000)
}

// ReadTrust must find the CAs that Bundle finds, and account for every CRL by a
// list or by an error that quotes nothing.
func FuzzReadTrust(f *testing.F) {
	ca := testcerts.NewCA("root")
	for _, crl := range []testcerts.CRL{ca.Revoke(ca.Leaf()), ca.RevokeInVersion1(ca.Leaf())} {
		f.Add(crl.Raw)
		f.Add(crl.Raw[:80])
		f.Add(append(ca.CertPEM(), crl.PEM()...))
		f.Add(append(crl.PEM()[:150], ca.CertPEM()...))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		got, err := readTrust(string(data))
		if err != nil {
			return
		}
		cas, _, _ := readBundle(string(data))
		require.Equal(t, raw(cas), raw(got.CAs))
		require.Equal(t, len(pemread.SalvageCRLs(data)) > 0, len(got.CRLs)+len(got.BadCRLs) > 0)
		for _, bad := range got.BadCRLs {
			require.Regexp(t, `^ca\.crt: block [ -~]{10,400}$`, bad.Err.Error())
		}
	})
}
