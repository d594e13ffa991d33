package pemread_test

import (
	"bytes"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/pki/pemread"
	"github.com/livecert/livecert/internal/testing/testcerts"
)

func TestEachForm(t *testing.T) {
	h := newHierarchy()
	for _, f := range allForms() {
		t.Run(f.name, func(t *testing.T) {
			chain, key := pemOf(h.leaf, h.mid, h.root), keyOf(h.leaf)
			requireServes(t, f.apply(chain), f.apply(key), h.leaf, h.mid, h.root)
			joined := f.apply(pemOf(h.root)) + f.apply(key) + f.apply(pemOf(h.leaf, h.mid))
			requireServes(t, joined, joined, h.leaf, h.mid, h.root)
		})
	}
	escaped := replacing("\n", `\n`)(surroundings()[1].apply(pemOf(h.leaf)))
	requireServes(t, escaped+"\n", keyOf(h.leaf), h.leaf)
	requireServes(t, derOf(h.mid, h.leaf)+"\n", keyOf(h.leaf), h.leaf, h.mid)
}

func TestKeyFormats(t *testing.T) {
	ca := testcerts.NewCA("root")
	for _, keyType := range []testcerts.KeyType{testcerts.ECDSA, testcerts.ECDSAP384, testcerts.RSA, testcerts.Ed25519} {
		leaf := ca.Issue(testcerts.Spec{KeyType: keyType})
		encoded, err := pemread.EncodeKey(leaf.Key)
		require.NoError(t, err)
		upstream, err := tls.X509KeyPair(leaf.CertPEM(), encoded)
		require.NoError(t, err)
		for _, b := range keyBlocks(t, leaf.Key) {
			for _, key := range []string{armor(b.Type, b.Bytes), string(b.Bytes)} {
				requireServes(t, derOf(leaf, ca), key, leaf, ca)
				signer, err := pemread.PrivateKey(pemread.Input{Data: []byte(key)})
				require.NoError(t, err)
				require.IsType(t, upstream.PrivateKey, signer)
				require.True(t, sameKey(leaf.Key, signer))
			}
		}
	}
}

func TestWhatCryptoTLSLoadsStillLoads(t *testing.T) {
	h := newHierarchy()
	chain, key, keyDER := pemOf(h.leaf, h.mid), keyOf(h.leaf), keyBlocks(t, h.leaf.Key)[0].Bytes
	withHeader := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Headers: map[string]string{"Comment": "x"}, Bytes: h.mid.X509.Raw})
	commentOut := func(sign string) string {
		return sign + strings.ReplaceAll(strings.TrimSpace(pemOf(h.root)), "\n", "\n"+sign) + "\n"
	}
	expired := h.mid.Issue(testcerts.Spec{NotBefore: time.Now().Add(-2 * time.Hour), NotAfter: time.Now().Add(-time.Hour)})
	const remark = "# Paste from -----BEGIN CERTIFICATE----- to -----END CERTIFICATE----- here\n"

	for name, files := range map[string][2]string{
		"headers":                  {pemOf(h.leaf) + string(withHeader), key},
		"commented-out blocks":     {commentOut("# ") + chain + commentOut("#") + commentOut("; ") + commentOut("// ") + "# old:" + commentOut("#"), key},
		"commented-out markers":    {chain + strings.NewReplacer("-----B", "#-----B", "-----E", "#-----E").Replace(pemOf(h.root)), key},
		"remarks about markers":    {remark + chain + remark, remark + key},
		"remark about BEGIN":       {"It opens with -----BEGIN CERTIFICATE-----\n" + chain + "# see -----BEGIN CERTIFICATE-----\n", key},
		"rulers":                   {"-----\n" + chain + "---\n-----END OF FILE-----\n----------", key},
		"comment ending in dashes": {chain + "# --- end ---", key},
		"repeated END line":        {chain + "-----END CERTIFICATE-----\n", key},
		"other alphabets":          {"# Főtanúsítvány 証明書\n# \x82\xa0 0\x82\xe0\n" + chain + "# Zürich", key},
		"padding":                  {chain + "\x1a" + strings.Repeat("\x00", 513), key + "\x00"},
		"request and parameters":   {armor("CERTIFICATE REQUEST", request(t, h.leaf)) + chain + armor("DH PARAMETERS", []byte{0x30, 0}), key},
		"stray 0":                  {chain + "0", key},
		"stray 01":                 {chain + "01", key},
		"YAML separator":           {chain + "---", key},
		"PKCS7":                    {chain + armor("PKCS7", []byte("x")), key},
		"trusted certificate":      {chain + armor("TRUSTED CERTIFICATE", h.root.X509.Raw), key},
		"disabled certificate":     {chain + "DISABLED " + pemOf(h.root), key},
		"unknown block":            {chain + armor("SOMETHING ELSE", []byte("x")), key},
		"damaged key in the chain": {strings.Replace(key, "M", "*", 1) + chain, key},
		"mislabelled key":          {chain, armor("RSA PRIVATE KEY", keyDER)},
		"key labelled encrypted":   {chain, armor("ENCRYPTED PRIVATE KEY", keyDER)},
		"key with bytes after it":  {chain, armor("PRIVATE KEY", append(bytes.Clone(keyDER), 0, 0))},
		"key file with others":     {chain, pemOf(h.root) + key + keyOf(h.root) + pemOf(h.mid)[:100]},
		"expired":                  {pemOf(expired, h.mid), keyOf(expired)},
		"a CA as the leaf":         {pemOf(h.mid, h.root), keyOf(h.mid)},
		"unknown curve in root":    {chain + armor("CERTIFICATE", unknownCurve(h.root)), key},
		"negative serial in root":  {chain + armor("CERTIFICATE", negativeSerial(h.root)), key},
	} {
		t.Run(name, func(t *testing.T) {
			want, err := tls.X509KeyPair([]byte(files[0]), []byte(files[1]))
			require.NoError(t, err)
			got, err := readPair(files[0], files[1])
			require.NoError(t, err)
			require.Equal(t, want.Certificate, got.TLS.Certificate)
			require.Equal(t, want.Certificate, raw(got.Chain))
		})
	}
}

func TestIssuerThatOnlyGoRefusesIsServedWithAWarning(t *testing.T) {
	h := newHierarchy()
	for want, der := range map[string][]byte{"negative serial": negativeSerial(h.mid), "elliptic curve": unknownCurve(h.mid)} {
		pair, err := readPair(pemOf(h.root)+armor("CERTIFICATE", der)+pemOf(h.leaf), keyOf(h.leaf))
		require.NoError(t, err)
		require.Equal(t, [][]byte{h.leaf.X509.Raw, der, h.root.X509.Raw}, pair.TLS.Certificate)
		require.Equal(t, "mid", pair.Chain[1].Subject.CommonName)
		require.Equal(t, h.mid.X509.NotAfter, pair.Chain[1].NotAfter)
		require.Len(t, pair.Skipped, 1)
		require.ErrorContains(t, pair.Skipped[0], want)
	}
}

func TestOrder(t *testing.T) {
	type certs = []*testcerts.Cert
	h := newHierarchy()
	old, extra := testcerts.NewCA("old"), testcerts.NewCA("extra")
	cross, back := old.CrossSign(h.root), h.root.CrossSign(old)
	namesake := testcerts.NewCA("mid")
	renewed := h.mid.Issue(testcerts.Spec{Key: h.leaf.Key})
	sibling := h.mid.Leaf("other.example")

	for name, test := range map[string]struct{ given, want certs }{
		"cross-certificate last":   {given: certs{h.leaf, h.mid, h.root, cross, old}},
		"cross-certificate first":  {given: certs{h.leaf, h.mid, cross, old, h.root}},
		"extra in the middle":      {given: certs{h.leaf, extra, h.mid, h.root}},
		"missing intermediate":     {given: certs{h.leaf, extra, h.root}},
		"CAs that sign each other": {given: certs{h.leaf, h.mid, cross, back}},
		"two leaves with one key":  {given: certs{renewed, h.leaf, h.mid}},
		"reversed":                 {certs{h.root, h.mid, h.leaf}, certs{h.leaf, h.mid, h.root}},
		"root before intermediate": {certs{h.leaf, h.root, h.mid}, certs{h.leaf, h.mid, h.root}},
		"repeats":                  {certs{h.leaf, h.leaf, h.mid, h.leaf, h.mid}, certs{h.leaf, h.mid}},
		"extras go last":           {certs{extra, sibling, old, cross, h.mid, h.leaf}, certs{h.leaf, h.mid, cross, old, extra, sibling}},
		"same name, other key":     {certs{namesake, h.mid, h.leaf}, certs{h.leaf, h.mid, namesake}},
	} {
		t.Run(name, func(t *testing.T) {
			if test.want == nil {
				test.want = test.given
			}
			requireServes(t, pemOf(test.given...), keyOf(h.leaf), test.want...)
		})
	}
}

func TestSeveralKeys(t *testing.T) {
	h := newHierarchy()
	encrypted := armor("ENCRYPTED PRIVATE KEY", []byte("x"))
	keys := encrypted + keyOf(h.root) + keyOf(h.mid) + keyOf(h.mid.Leaf()) + keyOf(h.leaf)
	requireServes(t, pemOf(h.leaf, h.mid, h.root), keys, h.leaf, h.mid, h.root)
	requireServes(t, pemOf(h.root, h.mid, h.leaf), keys, h.leaf, h.mid, h.root)
}

func TestPairWarnings(t *testing.T) {
	h := newHierarchy()
	leaf, mid, key := pemOf(h.leaf), pemOf(h.mid), keyOf(h.leaf)
	for name, test := range map[string]struct {
		cert, key, want string
		served          int
	}{
		"text before BEGIN":  {leaf + "# revoked " + mid, key, "^tls.crt: block 2 .*text before it", 1},
		"trusted":            {leaf + armor("TRUSTED CERTIFICATE", h.mid.X509.Raw), key, "^tls.crt: block 2 .*openssl x509 -in FILE", 1},
		"PKCS7":              {leaf + armor("PKCS7", []byte("x")) + mid, key, "^tls.crt: block 2 .*openssl pkcs7", 2},
		"cat with a comment": {strings.TrimSpace(leaf) + "# issuer\n" + mid, key, "^tls.crt: block 1 has text after its END", 2},
		"text after the key": {leaf, strings.TrimSpace(key) + "%", "^tls.key: block 1 has text after its END", 1},
	} {
		t.Run(name, func(t *testing.T) {
			pair, err := readPair(test.cert, test.key)
			require.NoError(t, err)
			require.Len(t, pair.Chain, test.served)
			require.Len(t, pair.Skipped, 1)
			require.Regexp(t, test.want, pair.Skipped[0].Error())
		})
	}
}

func TestResultDoesNotShareTheInput(t *testing.T) {
	h := newHierarchy()
	in := pemread.Input{Data: append([]byte(derOf(h.leaf)), keyBlocks(t, h.leaf.Key)[0].Bytes...)}
	pair, err := pemread.KeyPair(in, in)
	require.NoError(t, err)
	clear(in.Data)
	require.Equal(t, h.leaf.X509.Raw, pair.TLS.Certificate[0])
}

func TestUntidyPairCompletesAHandshake(t *testing.T) {
	h := newHierarchy()
	file := encodings()[2].apply(layouts()[1].apply(pemOf(h.mid) + keyOf(h.leaf) + pemOf(h.leaf)))
	pair, err := readPair(file, file)
	require.NoError(t, err)

	near, far := net.Pipe()
	served := make(chan error, 1)
	go func() {
		config := &tls.Config{Certificates: []tls.Certificate{pair.TLS}, SessionTicketsDisabled: true}
		served <- tls.Server(far, config).HandshakeContext(t.Context())
	}()
	require.NoError(t, near.SetDeadline(time.Now().Add(time.Minute)))
	client := tls.Client(near, &tls.Config{RootCAs: testcerts.Pool(h.root), ServerName: "localhost"})
	require.NoError(t, client.HandshakeContext(t.Context()))
	require.NoError(t, <-served)
}

func request(t *testing.T, cert *testcerts.Cert) []byte {
	t.Helper()
	der, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{Subject: cert.X509.Subject}, cert.Key)
	require.NoError(t, err)
	return der
}
