package retention_test

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/livecert/livecert/internal/engine/serving"
	"github.com/livecert/livecert/internal/testing/testcerts"
)

// The servers. The worker's certificates have only a URI.
const (
	shop = iota
	billing
	worker
	servers
)

var (
	epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	hosts = [servers]string{shop: "shop.test.svc", billing: "billing.test.svc"}
)

// A leaf is a certificate, with the CAs that verify it by construction. The
// oracle goes by those, and not by the code under test.
type leaf struct {
	name    string
	cert    *testcerts.Cert
	anchors []*x509.Certificate
	served  serving.Cert
}

func (l *leaf) chains() [][]*x509.Certificate { return [][]*x509.Certificate{l.cert.Chain} }

func (l *leaf) isVerifiedBy(bundle []*x509.Certificate) bool {
	return slices.ContainsFunc(l.anchors, func(ca *x509.Certificate) bool { return slices.Contains(bundle, ca) })
}

// A pki has every certificate by name. Each is one pointer throughout.
//
// The CAs are a to d; A, which is a reissued with the same key; and f, which no
// source has. A server's leaves are "a" and "a2" from a, and so on; "a!", which
// lacks its intermediate; and the self-signed "s" and "t".
type pki struct {
	cas    map[rune]*x509.Certificate
	leaves [servers]map[string]*leaf
	names  map[*x509.Certificate]string
	byCert map[*x509.Certificate]*leaf
}

var certs = sync.OnceValue(func() *pki {
	// Small RSA keys are by far the quickest to verify with.
	spec := func(name string) testcerts.Spec {
		return testcerts.Spec{CommonName: name, Key: must(rsa.GenerateKey(rand.Reader, 1024)), NotBefore: epoch.AddDate(-1, 0, 0), NotAfter: epoch.AddDate(1, 0, 0)}
	}
	p := &pki{cas: map[rune]*x509.Certificate{}, names: map[*x509.Certificate]string{}, byCert: map[*x509.Certificate]*leaf{}}
	issuers := map[rune]*testcerts.Cert{}
	for _, letter := range "abcdf" {
		issuers[letter] = testcerts.NewCAFrom(spec(string(letter)))
		p.cas[letter] = issuers[letter].X509
	}
	p.cas['A'] = issuers['a'].Reissue(issuers['a'], func(c *x509.Certificate) { c.NotAfter = c.NotAfter.Add(time.Hour) }).X509
	for letter, ca := range p.cas {
		p.names[ca] = string(letter)
	}
	missing := issuers['f'].IntermediateFrom(spec("missing"))
	for server, host := range hosts {
		p.leaves[server] = map[string]*leaf{}
		template := spec("leaf")
		if template.Hosts = []string{host}; server == worker {
			template.Hosts = []string{}
		}
		add := func(name string, issuer *testcerts.Cert, anchors ...*x509.Certificate) {
			cert := testcerts.SelfSigned(template)
			if issuer != nil {
				cert = issuer.Issue(template)
			}
			if server == worker {
				withURI, signer := *cert.X509, cert
				if withURI.URIs = []*url.URL{{Scheme: "spiffe", Host: "test", Path: "/worker"}}; issuer != nil {
					signer = issuer
				}
				cert.X509 = must(x509.ParseCertificate(must(x509.CreateCertificate(rand.Reader, &withURI, signer.X509, cert.Key.Public(), signer.Key))))
			}
			if cert.Chain = []*x509.Certificate{cert.X509}; issuer == nil {
				anchors, p.names[cert.X509] = cert.Chain, name+"@"+host
			}
			pair := cert.TLS()
			l := &leaf{name, cert, anchors, serving.NewCert(&pair, cert.Chain, "tls.crt")}
			p.leaves[server][name], p.byCert[cert.X509] = l, l
		}
		for _, letter := range "abcd" {
			anchors := []*x509.Certificate{p.cas[letter]}
			if letter == 'a' {
				anchors = append(anchors, p.cas['A'])
			}
			add(string(letter), issuers[letter], anchors...)
			add(string(letter)+"2", issuers[letter], anchors...)
			add(string(letter)+"!", missing)
		}
		add("s", nil)
		add("t", nil)
	}
	return p
})

func cas(letters string) (all []*x509.Certificate) {
	for _, letter := range letters {
		all = append(all, certs().cas[letter])
	}
	return all
}

// namesOf returns the names of some CAs, sorted.
func namesOf(cas []*x509.Certificate) (joined string) {
	for _, ca := range slices.SortedFunc(slices.Values(cas), byName) {
		joined += certs().names[ca]
	}
	return joined
}

func byName(a, b *x509.Certificate) int { return strings.Compare(certs().names[a], certs().names[b]) }

// A version is one content of a source.
type version struct {
	cas  []*x509.Certificate
	leaf *leaf
}

func versionOf(server int, caLetters, leafName string) *version {
	return &version{cas(caLetters), certs().leaves[server][leafName]}
}

// injected is what Inject takes for the source's CAs.
func (v *version) injected() []*x509.Certificate {
	if len(v.cas) == 0 && slices.Contains(v.leaf.anchors, v.leaf.cert.X509) {
		return v.leaf.anchors
	}
	return v.cas
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
