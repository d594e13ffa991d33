package provider_test

import (
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"flag"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	testingclock "k8s.io/utils/clock/testing"
	"pgregory.net/rapid"

	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
)

// TestMain fixes the seed, so that runs repeat. -rapid.seed=0 draws a new one.
func TestMain(m *testing.M) {
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.nofailfile", "true")); err != nil {
		panic(err)
	}
	m.Run()
}

// An entry is a certificate with the facts that the rules speak of.
type entry struct {
	cert *testcerts.Cert
	// issuers are the names of the CAs along its chain.
	issuers []string
	source  int
}

// rules states selection plainly: each rule in turn keeps the entries that pass
// it, unless none does, and the first that remains is the answer.
type rules struct {
	entries []entry
	opts    provider.SelectOptions
	now     time.Time
}

func filter(entries []entry, pass func(entry) bool) []entry {
	return slices.DeleteFunc(slices.Clone(entries), func(e entry) bool { return !pass(e) })
}

func narrow(entries []entry, passes ...func(entry) bool) []entry {
	for _, pass := range passes {
		if kept := filter(entries, pass); len(kept) > 0 {
			entries = kept
		}
	}
	return entries
}

func covers(name string) func(entry) bool {
	return func(e entry) bool { return e.cert.X509.VerifyHostname(name) == nil }
}

func allows(usage x509.ExtKeyUsage) func(entry) bool {
	return func(e entry) bool { return slices.Contains(e.cert.X509.ExtKeyUsage, usage) }
}

func (r rules) inDate(e entry) bool {
	return !r.now.Before(e.cert.X509.NotBefore) && !r.now.After(e.cert.X509.NotAfter)
}

func (r rules) preferred(entries []entry) []entry {
	for _, issuer := range r.opts.PreferIssuers {
		if kept := filter(entries, func(e entry) bool { return slices.Contains(e.issuers, issuer.Subject) }); len(kept) > 0 {
			return kept
		}
	}
	return entries
}

// forHello returns nil for a refusal.
func (r rules) forHello(hello *tls.ClientHelloInfo) *testcerts.Cert {
	name := hello.ServerName
	if name == "" {
		name = hello.Conn.LocalAddr().(*net.TCPAddr).IP.String()
	}
	all := narrow(r.entries, allows(x509.ExtKeyUsageServerAuth))
	entries := filter(all, covers(name))
	if len(entries) == 0 {
		defaults := filter(filter(all, covers(r.opts.DefaultName)), allows(x509.ExtKeyUsageServerAuth))
		switch {
		case r.opts.Strict && (hello.ServerName != "" || len(defaults) == 0):
			return nil
		case len(defaults) > 0:
			entries = defaults
		default:
			entries = all
		}
	}

	usable := func(e entry) bool {
		h, cert := *hello, e.cert.TLS()
		h.ServerName = ""
		return h.SupportsCertificate(&cert) == nil
	}
	entries = r.preferred(narrow(entries, usable, r.inDate))
	entries = filter(entries, func(e entry) bool { return e.source == entries[0].source })
	return narrow(entries, func(e entry) bool {
		return slices.ContainsFunc(e.cert.X509.DNSNames, func(exact string) bool { return strings.EqualFold(exact, name) })
	})[0].cert
}

// forRequest returns nil if no certificate is sent.
func (r rules) forRequest(request *tls.CertificateRequestInfo) *testcerts.Cert {
	passes := func(request tls.CertificateRequestInfo) func(entry) bool {
		return func(e entry) bool {
			cert := e.cert.TLS()
			return request.SupportsCertificate(&cert) == nil
		}
	}
	usable := passes(tls.CertificateRequestInfo{Version: request.Version, SignatureSchemes: request.SignatureSchemes})
	accepted := passes(tls.CertificateRequestInfo{Version: request.Version, SignatureSchemes: slices.Concat(schemeFamilies()...), AcceptableCAs: request.AcceptableCAs})

	entries := narrow(r.entries, allows(x509.ExtKeyUsageClientAuth))
	if r.opts.Strict {
		if entries = filter(entries, accepted); len(entries) == 0 {
			return nil
		}
	}
	return r.preferred(narrow(entries, usable, r.inDate, accepted))[0].cert
}

func schemeFamilies() [][]tls.SignatureScheme {
	return [][]tls.SignatureScheme{
		{tls.ECDSAWithP256AndSHA256}, {tls.PSSWithSHA256, tls.PSSWithSHA512}, {tls.ECDSAWithP384AndSHA384},
		{tls.Ed25519}, {tls.PKCS1WithSHA256}, {tls.ECDSAWithP521AndSHA512},
	}
}

func someOf[T comparable](t *rapid.T, label string, least int, values ...T) []T {
	return rapid.SliceOfNDistinct(rapid.SampledFrom(values), least, len(values), rapid.ID).Draw(t, label)
}

func oneOf[T any](t *rapid.T, label string, values ...T) T {
	return rapid.SampledFrom(values).Draw(t, label)
}

// pick is like oneOf for values that must not be printed, such as keys.
func pick[T any](t *rapid.T, label string, values []T) T {
	return values[rapid.IntRange(0, len(values)-1).Draw(t, label)]
}

func drawSchemes(t *rapid.T) (schemes []tls.SignatureScheme) {
	for _, i := range someOf(t, "schemes", 1, 0, 1, 2, 3, 4, 5) {
		schemes = append(schemes, schemeFamilies()[i]...)
	}
	return schemes
}

type localConn struct {
	net.Conn
	ip string
}

func (c localConn) LocalAddr() net.Addr { return &net.TCPAddr{IP: net.ParseIP(c.ip)} }

func drawHello(t *rapid.T) *tls.ClientHelloInfo {
	return &tls.ClientHelloInfo{
		ServerName:        oneOf(t, "SNI", "a.x.test", "", "A.X.Test", "b.x.test", "c.x.test", "x.test", "a.a.x.test", "y.test", "10.0.0.1"),
		Conn:              localConn{ip: oneOf(t, "local address", "10.0.0.1", "::1", "10.0.0.2")},
		SupportedVersions: someOf[uint16](t, "versions", 1, tls.VersionTLS13, tls.VersionTLS12),
		SignatureSchemes:  drawSchemes(t),
		CipherSuites:      someOf(t, "suites", 1, tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, tls.TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384, tls.TLS_AES_128_GCM_SHA256),
		SupportedCurves:   append(someOf(t, "curves", 0, tls.CurveP256, tls.CurveP384), tls.X25519),
	}
}

// nest puts children in chains of any shape, keeping their order.
func nest(t *rapid.T, children providers) provider.CertificateProvider {
	if len(children) == 1 {
		return children[0]
	}
	cut := rapid.IntRange(1, len(children)-1).Draw(t, "cut")
	p, err := provider.Chain(nest(t, children[:cut]), nest(t, children[cut:]))
	require.NoError(t, err)
	return p
}

func TestSelectionAgreesWithItsRules(t *testing.T) {
	start := time.Now().Truncate(time.Second)
	keys := []crypto.Signer{
		testcerts.NewKey(testcerts.ECDSA), testcerts.NewKey(testcerts.RSA), testcerts.NewKey(testcerts.Ed25519), testcerts.NewKey(testcerts.ECDSAP384),
	}
	a, b := testcerts.NewCA("a"), testcerts.NewCA("b")
	cas := []entry{{cert: a, issuers: []string{"a"}}, {cert: b, issuers: []string{"b"}}, {cert: b.Intermediate("c"), issuers: []string{"c", "b"}}}
	both := []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}
	hours := func(n int) time.Time { return start.Add(time.Duration(n) * time.Hour) }

	rapid.Check(t, func(rt *rapid.T) {
		clock := testingclock.NewFakeClock(start)
		var r rules
		var children providers
		for source := range rapid.IntRange(1, 4).Draw(rt, "sources") {
			var certs []*testcerts.Cert
			for range rapid.IntRange(1, 4).Draw(rt, "certificates") {
				ca, life := pick(rt, "CA", cas), oneOf(rt, "life", [2]int{-1, 9}, [2]int{-1, 1}, [2]int{-2, -1}, [2]int{2, 9})
				cert := ca.cert.Issue(testcerts.Spec{
					Hosts:     someOf(rt, "hosts", 1, "a.x.test", "*.x.test", "B.x.test", "x.test", "*.test", "10.0.0.1", "::1"),
					Key:       pick(rt, "key", keys),
					NotBefore: hours(life[0]), NotAfter: hours(life[1]),
					Usages: oneOf(rt, "usages", both, both, both, both[:1], both[1:]),
				})
				certs, r.entries = append(certs, cert), append(r.entries, entry{cert, ca.issuers, source})
			}
			child, _ := reloader(t, newMemory("m", certs...), provider.Options{Clock: clock})
			require.NoError(rt, child.Reload(t.Context()))
			children = append(children, child)
		}
		r.opts = prefer(someOf(rt, "issuers", 0, "a", "b", "c")...)
		r.opts.Strict, r.opts.DefaultName = rapid.Bool().Draw(rt, "strict"), oneOf(rt, "default", "", "b.x.test", "10.0.0.1")
		p, err := provider.Select(nest(rt, children), r.opts)
		require.NoError(rt, err)

		for range 40 {
			clock.Step(oneOf(rt, "step", 0, 0, 0, time.Second, time.Hour))
			r.now = clock.Now()

			hello := drawHello(rt)
			got, err := p.GetCertificate(hello)
			if want := r.forHello(hello); want == nil {
				require.ErrorIs(rt, err, provider.ErrNoCertificate)
			} else {
				require.NoError(rt, err)
				require.True(rt, want.X509.Equal(got.Leaf), "for the hello")
			}

			request := &tls.CertificateRequestInfo{Version: oneOf[uint16](rt, "version", tls.VersionTLS13, tls.VersionTLS12), SignatureSchemes: drawSchemes(rt)}
			for _, i := range someOf(rt, "acceptable CAs", 0, 0, 1, 2) {
				request.AcceptableCAs = append(request.AcceptableCAs, cas[i].cert.X509.RawSubject)
			}
			got, err = p.GetClientCertificate(request)
			require.NoError(rt, err)
			if want := r.forRequest(request); want == nil {
				require.Empty(rt, got.Certificate)
			} else {
				require.True(rt, want.X509.Equal(got.Leaf), "for the request")
			}
		}
	})
}
