package target_test

import (
	"crypto/x509"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/internal/testing/testcerts"
)

var (
	wantedCA, retiredCA, theirCA = testcerts.NewCA("wanted"), testcerts.NewCA("retired"), testcerts.NewCA("theirs")
	wanted, retired, theirs      = string(wantedCA.CertPEM()), string(retiredCA.CertPEM()), string(theirCA.CertPEM())
)

const (
	unparsable    = "-----BEGIN CERTIFICATE-----\nbm90IGZvciBHbw==\n-----END CERTIFICATE-----\n"
	byteOrderMark = "\ufeff"
)

// merged returns text as Merge leaves it, and whether it changed it.
func merged(text string) (string, bool) {
	bundles := []target.Bundle{target.NewBundle("", "", []byte(text))}
	changes := target.Merge(bundles, []*x509.Certificate{wantedCA.X509}, func(ca *x509.Certificate) bool { return !ca.Equal(theirCA.X509) })
	if len(changes) == 0 {
		return text, false
	}
	return string(changes[0].Data), true
}

func unterminated(pem string) string { return strings.TrimSuffix(pem, "\n") }

func indented(pem string) string {
	return "  " + strings.ReplaceAll(unterminated(pem), "\n", "\n  ") + "\n"
}

func withCRLF(pem string) string { return strings.ReplaceAll(pem, "\n", "\r\n") }

func TestMergeEditsTheText(t *testing.T) {
	crl := string(theirCA.Revoke(theirCA.Leaf("listed")).PEM())
	for name, c := range map[string]struct{ have, want string }{
		"comments stay":             {"# theirs\n" + theirs + "# old\n" + retired + "# end\n", "# theirs\n" + theirs + "# old\n# end\n" + wanted},
		"so does what Go refuses":   {unparsable + retired, unparsable + wanted},
		"and a CRL":                 {theirs + crl, theirs + crl + wanted},
		"even a damaged one":        {theirs + crl[:99], theirs + crl[:99] + "\n" + wanted},
		"and the line ends":         {withCRLF(retired + theirs), withCRLF(theirs) + wanted},
		"a placeholder goes":        {"\n", wanted},
		"junk goes":                 {"fill me in", wanted},
		"any order will do":         {theirs + "# ours\n" + wanted, theirs + "# ours\n" + wanted},
		"every copy is cut out":     {retired + wanted + indented(retired) + theirs + unterminated(retired), wanted + theirs},
		"a hidden CA is added anew": {byteOrderMark + wanted, byteOrderMark + wanted + wanted},
		"a cut hides no neighbour":  {byteOrderMark + retired + theirs + wanted, byteOrderMark + "\n" + theirs + wanted},
	} {
		got, changed := merged(c.have)
		assert.Equal(t, c.want, got, name)
		assert.Equal(t, c.want != c.have, changed, name)
	}
}

func TestOneMergeIsEnoughAndCostsNobodyTheirCA(t *testing.T) {
	pieces := []string{"# note\n", "# ", byteOrderMark, "\n", unparsable, theirs[:200], retired[200:]}
	for _, pem := range []string{wanted, retired, theirs} {
		pieces = append(pieces, pem, unterminated(pem), indented(pem), withCRLF(pem), strings.ReplaceAll(pem, " ", "\u00a0"), strings.ReplaceAll(pem, "\n", `\n`))
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 400 {
		var text string
		for range random.IntN(6) {
			text += pieces[random.IntN(len(pieces))]
		}
		got, _ := merged(text)
		before, after := target.NewBundle("", "", []byte(text)), target.NewBundle("", "", []byte(got))
		require.True(t, trust.Contains(trust.ParseBundle(after.Data).CAs(), wantedCA.X509), "%q", text)
		require.False(t, trust.Contains(after.Recovered, retiredCA.X509), "%q", text)
		if trust.Contains(before.Trusted, theirCA.X509) {
			require.True(t, trust.Contains(after.Trusted, theirCA.X509), "%q", text)
		}
		_, changedAgain := merged(got)
		require.False(t, changedAgain, "%q", text)
	}
}
