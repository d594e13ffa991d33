package pemread_test

import (
	"crypto/x509/pkix"
	"encoding/asn1"
	"strings"
	"testing"
	"time"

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
			require.NoError(t, got.BadCRL)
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
	version1, err := asn1.Marshal(pkix.CertificateList{ //nolint:staticcheck // Nothing else writes this version.
		SignatureAlgorithm: pkix.AlgorithmIdentifier{Algorithm: asn1.ObjectIdentifier{1, 3, 101, 112}},
		TBSCertList: pkix.TBSCertificateList{ //nolint:staticcheck // As above.
			Signature: pkix.AlgorithmIdentifier{Algorithm: asn1.ObjectIdentifier{1, 3, 101, 112}},
			Issuer:    ca.X509.Subject.ToRDNSequence(), ThisUpdate: time.Now().UTC(),
		},
	})
	require.NoError(t, err)
	for name, test := range map[string]struct{ block, want string }{
		"bad base64":      {strings.Replace(text, "M", "*", 1), "base64"},
		"bad DER":         {armor("X509 CRL", crl.Raw[:100]), "is damaged"},
		"cut":             {text[:100] + "\n", "truncated"},
		"bad BEGIN label": {strings.Replace(text, "X509 CRL", "X509 CXL", 1), "do not match"},
		"bad END label":   {strings.Replace(text, "END X509 CRL", "END X509 CXL", 1), "do not match"},
		"no BEGIN":        {text[25:], "BEGIN line"},
		"no start":        {text[100:], "BEGIN line"},
		"text before it":  {"x " + text, "text before it"},
		"version 1":       {armor("X509 CRL", version1), "crlnumber"},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := readTrust(pemOf(ca) + test.block + pemOf(other) + string(other.Revoke().PEM()))
			require.NoError(t, err)
			require.Error(t, got.BadCRL)
			require.Regexp(t, "^ca.crt: block 2 .*is a CRL that .*"+test.want, got.BadCRL.Error())
			require.Empty(t, got.Skipped)
			require.Len(t, got.CAs, 2)
			require.Len(t, got.CRLs, 1)
		})
	}

	got, err := readTrust(string(version1))
	require.NoError(t, err)
	require.ErrorContains(t, got.BadCRL, "version 1")
	for _, cut := range []string{pemOf(ca) + text[:100], string(crl.Raw[:100])} {
		_, err := readTrust(cut)
		require.ErrorContains(t, err, "truncated")
	}
	_, err = readTrust(keyOf(ca))
	require.ErrorContains(t, err, "is a private key")
}

func TestCRLOf100000SerialsFitsTheLimits(t *testing.T) {
	ca := testcerts.NewCAFrom(testcerts.Spec{CommonName: "root"})
	got, err := readTrust(pemOf(ca) + string(ca.RevokeMany(100_000).PEM()))
	require.NoError(t, err)
	require.Len(t, got.CRLs[0].RevokedCertificateEntries, 100_000)
}
