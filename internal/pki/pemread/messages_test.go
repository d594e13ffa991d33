package pemread_test

import (
	"crypto/ecdh"
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"encoding/binary"
	"encoding/pem"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/pki/pemread"
	"github.com/livecert/livecert/internal/testing/testcerts"
)

func inBase64(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

func TestWrongContentIsNamedInEveryRole(t *testing.T) {
	h := newHierarchy()
	public, err := x509.MarshalPKIXPublicKey(h.leaf.Key.Public())
	require.NoError(t, err)
	const pkcs12 = "\x30\x12\x02\x01\x03\x30\x0d\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x07\x01\xa0\x00"
	const pkcs7 = "\x30\x80\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x07\x02\xa0\x80"

	for name, test := range map[string]struct{ data, want string }{
		"empty":            {"", "is empty"},
		"blank":            {"\xff\xfe\r\x00\n\x00", "is empty"},
		"placeholder":      {"changeme", "no PEM or DER"},
		"base64 chain":     {inBase64(pemOf(h.leaf)), "still base64"},
		"base64 key":       {`"` + inBase64(keyOf(h.leaf)) + `"`, "still base64"},
		"base64 twice":     {inBase64(inBase64(pemOf(h.leaf))), "still base64"},
		"base64 of a dump": {inBase64(surroundings()[1].apply(pemOf(h.leaf))), "still base64"},
		"base64 DER":       {inBase64(derOf(h.leaf)), "still base64"},
		"PKCS#12":          {pkcs12, "openssl pkcs12 -nodes -in FILE -out converted.pem"},
		"PKCS#7":           {pkcs7 + derOf(h.leaf), "openssl pkcs7"},
		"PKCS#7 PEM":       {armor("PKCS7", []byte(pkcs7)), "openssl pkcs7"},
		"JKS":              {"\xfe\xed\xfe\xed\x00\x00\x00\x02" + derOf(h.leaf), "Java keystore"},
		"JCEKS":            {"\xce\xce\xce\xce\x00\x00\x00\x02" + derOf(h.leaf), "Java keystore"},
		"request":          {armor("NEW CERTIFICATE REQUEST", request(t, h.leaf)), "certificate request"},
		"request DER":      {string(request(t, h.leaf)), "certificate request"},
		"public key":       {armor("PUBLIC KEY", public), "is a public key"},
		"public key DER":   {string(public), "is a public key"},
		"OpenSSH":          {armor("OPENSSH PRIVATE KEY", []byte("openssh-key-v1\x00")), "OpenSSH private key"},
		"OpenSSH public":   {"ssh-ed25519 AAAAC3NzaC1lZDI1NTE5 me@host\n", "is an SSH key"},
		"UTF-16, no BOM":   {wide(binary.LittleEndian, "")(pemOf(h.leaf)), "UTF-16 without a byte-order mark"},
		"UTF-8, UTF-16":    {pemOf(h.leaf) + encodings()[2].apply(pemOf(h.mid)), "mixes encodings"},
		"UTF-16, UTF-8":    {encodings()[2].apply(pemOf(h.leaf)) + pemOf(h.mid), "mixes encodings"},
		"both byte orders": {encodings()[2].apply(pemOf(h.leaf)) + encodings()[3].apply(pemOf(h.mid)), "mixes encodings"},
		"PEM, DER":         {pemOf(h.leaf) + derOf(h.mid), "mixes PEM with binary DER"},
		"DER, PEM":         {derOf(h.leaf) + keyOf(h.leaf), "mixes PEM with binary DER"},
		"only parameters":  {armor("EC PARAMETERS", []byte{6, 1, 1}), "other types"},
	} {
		t.Run(name, func(t *testing.T) {
			_, asCert := readPair(test.data, keyOf(h.leaf))
			_, asKey := readPair(pemOf(h.leaf), test.data)
			_, _, asBundle := readBundle(test.data)
			_, asSigner := pemread.PrivateKey(pemread.Input{Name: "ca.key", Data: []byte(test.data)})
			for file, err := range map[string]error{"tls.crt": asCert, "tls.key": asKey, "ca.crt": asBundle, "ca.key": asSigner} {
				require.ErrorContains(t, err, test.want)
				require.Regexp(t, "^"+file+": .+; .+", err.Error(), "name, cause and cure")
			}
		})
	}
}

func TestPairErrors(t *testing.T) {
	h := newHierarchy()
	leaf, mid, key := pemOf(h.leaf), pemOf(h.mid), keyOf(h.leaf)
	legacy := string(pem.EncodeToMemory(&pem.Block{
		Type: "RSA PRIVATE KEY", Bytes: []byte("ciphertext"),
		Headers: map[string]string{"Proc-Type": "4,ENCRYPTED", "DEK-Info": "AES-128-CBC,00"},
	}))
	const encryptedDER = "\x30\x11\x30\x0b\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x05\x0d\x04\x02xx"
	exchange, err := ecdh.X25519().GenerateKey(rand.Reader)
	require.NoError(t, err)
	exchangeDER, err := x509.MarshalPKCS8PrivateKey(exchange)
	require.NoError(t, err)
	second := `^tls.crt: block 2 \(line \d+\) `

	for name, test := range map[string]struct{ cert, key, want string }{
		"swapped":             {key, leaf, "^tls.crt holds the private key and tls.key the certificate: they are swapped"},
		"key twice":           {key, key, "^tls.crt: holds a private key but no certificate"},
		"certificate twice":   {leaf, leaf, "^tls.key: holds a certificate but no private key"},
		"other key":           {leaf, keyOf(h.root), "^tls.key: the private key does not match the certificate in tls.crt"},
		"other key type":      {leaf, keyOf(h.mid.Issue(testcerts.Spec{KeyType: testcerts.Ed25519})), "does not match"},
		"the issuer's key":    {leaf + mid, keyOf(h.mid), "does not match.*key of a CA"},
		"the root's key":      {leaf + pemOf(h.root), keyOf(h.root), "does not match.*key of a CA"},
		"encrypted":           {leaf, armor("ENCRYPTED PRIVATE KEY", []byte(encryptedDER)), "^tls.key: .*encrypted.*openssl pkey -in FILE -out decrypted.key"},
		"encrypted DER":       {leaf, encryptedDER, "encrypted"},
		"encrypted, legacy":   {leaf, legacy, "encrypted"},
		"encrypted, one line": {leaf, strings.ReplaceAll(legacy, "\n", " "), "encrypted"},
		"encrypted and stale": {leaf, keyOf(h.root) + legacy, "block 2 .*encrypted"},
		"X25519":              {leaf, armor("PRIVATE KEY", exchangeDER), "unsupported type"},
		"cut key":             {leaf, key[:100], `^tls.key: block 1 is truncated`},
		"short key":           {leaf, armor("PRIVATE KEY", exchangeDER[:30]), "is damaged"},
		"cut chain":           {leaf + mid[:100], key, second + "is truncated"},
		"line number":         {"\r\n\r\n" + mid[:100] + leaf, key, `block 1 \(line 3\) is truncated`},
		"bad base64":          {leaf + strings.Replace(mid, "M", "*", 1), key, second + "is damaged: .*base64"},
		"short body":          {leaf + armor("CERTIFICATE", h.mid.X509.Raw[:200]), key, second + "is damaged"},
		"no BEGIN":            {leaf + mid[28:], key, second + ".*BEGIN line is missing"},
		"bad END":             {leaf + strings.Replace(mid, "END CERT", "END CRT", 1), key, second + "is damaged: its BEGIN and END"},
		"disabled leaf":       {"# " + leaf + mid, key, "^tls.crt: block 1 .*text before it.*no other certificate there matches"},
		"disabled key":        {leaf, "OLD " + key, "^tls.key: block 1 .*text before it"},
		"trusted leaf":        {armor("TRUSTED CERTIFICATE", h.leaf.X509.Raw), key, "TRUSTED CERTIFICATE.*openssl x509 -in FILE"},
		"base64 appended":     {leaf + inBase64(mid), key, "block 2 .*still base64"},
		"mislabelled request": {armor("CERTIFICATE", request(t, h.leaf)), key, "wrong label.*certificate request"},
		"negative serial":     {armor("CERTIFICATE", negativeSerial(h.leaf)), key, "negative serial number"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := readPair(test.cert, test.key)
			require.Error(t, err)
			require.Regexp(t, test.want, err.Error())
		})
	}
}

// If a message is the same whatever the key, it holds nothing of the key.
func TestMessagesDoNotDependOnKeyBytes(t *testing.T) {
	leaf, _ := smallChain()
	messages := func() []string {
		secret, _ := smallChain()
		der := keyBlocks(t, secret.Key)[0].Bytes
		body := inBase64(string(der))

		// crypto/x509 quotes a URI that it cannot parse.
		template := &x509.Certificate{URIs: []*url.URL{{Scheme: "a", Opaque: "//%zz" + body}}}
		quoting, err := x509.CreateCertificate(rand.Reader, template, template, secret.Key.Public(), secret.Key)
		require.NoError(t, err)
		_, err = x509.ParseCertificate(quoting)
		require.ErrorContains(t, err, body)

		var out []string
		for _, data := range []string{
			body, keyOf(secret), keyOf(secret)[:80], string(der[:40]),
			armor("CERTIFICATE", der), armor("CERTIFICATE", quoting), armor(body, der), armor(body+" PRIVATE KEY", der[:40]),
			"-----BEGIN " + body + "\n-----END PRIVATE KEY-----\n",
			"-----BEGIN PRIVATE KEY-----\n-----END " + body + "-----\n",
		} {
			_, asCert := readPair(data, keyOf(leaf))
			_, asKey := readPair(pemOf(leaf), data)
			_, skipped, asBundle := readBundle(data)
			for _, err := range append(skipped, asCert, asKey, asBundle) {
				require.Error(t, err)
				out = append(out, err.Error())
			}
		}
		return out
	}
	first := messages()
	require.Equal(t, first, messages())
}
