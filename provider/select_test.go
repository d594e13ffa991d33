package provider_test

import (
	"crypto/tls"
	"crypto/x509"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	testingclock "k8s.io/utils/clock/testing"

	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/internal/testing/testtls"
	"github.com/livecert/livecert/provider"
)

func onlyFor(usage x509.ExtKeyUsage, ca *testcerts.Cert, hosts ...string) *testcerts.Cert {
	return ca.Issue(testcerts.Spec{Hosts: hosts, Usages: []x509.ExtKeyUsage{usage}})
}

func TestSelectionOnAServer(t *testing.T) {
	a, b, c := testcerts.NewCA("a"), testcerts.NewCA("b"), testcerts.NewCA("c")
	var (
		exact, exactB, exactC = a.Leaf(host), b.Leaf(host), c.Leaf(host)
		wildcard, wildcardB   = a.Leaf("*.example.test"), b.Leaf("*.example.test")
		other, otherB         = a.Leaf("other.test"), b.Leaf("other.test")
		capitals, address     = a.Leaf("CAPITALS.test"), a.Leaf("127.0.0.1")
		old, oldB, early      = expired(a, host), expired(b, host), notYetValid(a, host)
		deepB                 = b.Intermediate("intermediate").Leaf(host)
		clientOnly            = onlyFor(x509.ExtKeyUsageClientAuth, a, host)
	)
	strict := provider.SelectOptions{Strict: true}
	byDefault := provider.SelectOptions{DefaultName: host}
	strictByDefault := provider.SelectOptions{Strict: true, DefaultName: host}
	issuer := func(i provider.Issuer) provider.SelectOptions {
		return provider.SelectOptions{PreferIssuers: []provider.Issuer{i}}
	}
	for _, c := range []struct {
		name     string
		provider provider.CertificateProvider
		sni      string
		// want is nil for a refusal.
		want *testcerts.Cert
	}{
		{"one certificate serves any name", static(t, old), "unknown.test", old},
		{"by name", static(t, other, exact), host, exact},
		{"name in capitals", static(t, other, exact), "HOOK.EXAMPLE.TEST", exact},
		{"certificate in capitals", static(t, other, capitals), "capitals.test", capitals},
		{"wildcard", static(t, other, wildcard), "Any.Example.test", wildcard},
		{"wildcard covers no second label", static(t, other, wildcard), "a.b.example.test", other},
		{"wildcard covers not its parent", static(t, other, wildcard), "example.test", other},
		{"local address with no name", static(t, other, address), "", address},
		{"local address is ignored with a name", static(t, other, address), "unknown.test", other},
		{"with no match all compete", static(t, old, other), "unknown.test", other},
		{"not one for clients only", static(t, clientOnly, wildcard), host, wildcard},
		{"one for clients only if there is no other", static(t, clientOnly), host, clientOnly},

		{"name before date", static(t, other, old), host, old},
		{"in date before expired", static(t, old, exact), host, exact},
		{"in date before not yet valid", static(t, early, exact), host, exact},
		{"date before issuer", selected(t, static(t, oldB, exact), prefer("b")), host, exact},
		{"date before exact name", static(t, old, wildcard), host, wildcard},
		{"none in date", selected(t, static(t, early, oldB), prefer("b")), host, oldB},
		{"name before issuer", selected(t, static(t, otherB, exact), prefer("b")), host, exact},
		{"issuer before source", selected(t, chain(t, static(t, exact), static(t, exactB)), prefer("b")), host, exactB},
		{"issuer before exact name", selected(t, static(t, exact, wildcardB), prefer("b")), host, wildcardB},
		{"source before exact name", chain(t, static(t, wildcard), static(t, exact)), host, wildcard},
		{"exact name before order", static(t, wildcard, exact), host, exact},
		{"order listed", static(t, exactB, exact), host, exactB},

		{"issuers in order", selected(t, static(t, exact, exactB, exactC), prefer("absent", "c", "b")), host, exactC},
		{"issuer along the chain", selected(t, static(t, exact, deepB), prefer("b")), host, deepB},
		{"issuer by whole subject", selected(t, static(t, exact, exactB), prefer("CN=b")), host, exactB},
		{"issuer by key ID", selected(t, static(t, exact, exactB), issuer(provider.Issuer{KeyID: b.X509.SubjectKeyId})), host, exactB},
		{"issuer must match in both", selected(t, static(t, exact, exactB), issuer(provider.Issuer{Subject: "b", KeyID: c.X509.SubjectKeyId})), host, exact},
		{"a child's preference orders its own", chain(t, selected(t, static(t, exact, exactB), prefer("b")), static(t, exactC)), host, exactB},
		{"a child's preference does not move it", chain(t, selected(t, static(t, exact), prefer("b")), static(t, exactB)), host, exact},

		{"strict serves a match", selected(t, static(t, wildcard), strict), host, wildcard},
		{"strict serves the local address", selected(t, static(t, address), strict), "", address},
		{"strict refuses an unknown name", selected(t, static(t, exact), strict), "unknown.test", nil},
		{"strict refuses no name", selected(t, static(t, exact), strict), "", nil},
		{"strict survives a chain", chain(t, selected(t, static(t, exact), strict)), "unknown.test", nil},
		{"strict leaves a sibling alone", chain(t, selected(t, static(t, exact), strict), static(t, other)), "unknown.test", other},
		{"default for an unknown name", selected(t, static(t, other, exact), byDefault), "unknown.test", exact},
		{"default for no name", selected(t, static(t, other, exact), byDefault), "", exact},
		{"default yields to a match", selected(t, static(t, other, exact), byDefault), "other.test", other},
		{"default that nothing covers", selected(t, static(t, other), byDefault), "", other},
		{"default that is for clients only", selected(t, static(t, clientOnly, other), byDefault), "", other},
		{"strict default for no name", selected(t, static(t, other, exact), strictByDefault), "", exact},
		{"strict default refuses an unknown name", selected(t, static(t, other, exact), strictByDefault), "unknown.test", nil},
	} {
		t.Run(c.name, func(t *testing.T) {
			testtls.EachVersion(t, func(t *testing.T, version uint16) {
				if c.want != nil {
					requireServed(t, c.provider, c.sni, version, c.want)
					return
				}
				result := testtls.Handshake(t, serverConfig(c.provider), anyServer(c.sni, version))
				require.Error(t, result.ClientErr)
				require.ErrorIs(t, result.ServerErr, provider.ErrNoCertificate)
				require.ErrorContains(t, result.ServerErr, "strict mode")
			})
		})
	}
}

func TestStrictModeAnswersANilHello(t *testing.T) {
	cert := newLeaf()
	got, err := selected(t, static(t, cert), provider.SelectOptions{Strict: true}).GetCertificate(nil)
	require.NoError(t, err)
	requireSame(t, cert, got.Leaf)
}

func TestDefaultNameThatNothingCoversIsAWarning(t *testing.T) {
	p := selected(t, static(t, newLeaf()), provider.SelectOptions{DefaultName: "typo.test"})
	assert.Equal(t, []string{`no server certificate covers DefaultName "typo.test"`}, p.Snapshot().Warnings)
}

func TestIssuerThatMatchesNothingIsAWarning(t *testing.T) {
	opts := provider.SelectOptions{PreferIssuers: []provider.Issuer{{Subject: "Nwe CA"}, {Subject: "Old CA"}}}
	p := selected(t, static(t, testcerts.NewCA("Old CA").Leaf(host)), opts)
	assert.Equal(t, []string{`PreferIssuers[0] matches no certificate; the first one's issuer is "CN=Old CA"`}, p.Snapshot().Warnings)
}

func TestSelectionFollowsTheClockWithNoReload(t *testing.T) {
	ca, now := testcerts.NewCA("root"), time.Now()
	brief := ca.Issue(testcerts.Spec{Hosts: []string{host}, NotAfter: now.Add(time.Hour)})
	next := ca.Issue(testcerts.Spec{Hosts: []string{host}, NotBefore: now.Add(2 * time.Hour)})
	fallback := ca.Leaf(host)
	testtls.EachVersion(t, func(t *testing.T, version uint16) {
		clock := testingclock.NewFakeClock(now)
		first, _ := reloader(t, newMemory("m", next, brief), provider.Options{Clock: clock})
		require.NoError(t, first.Reload(t.Context()))
		p := chain(t, first, static(t, fallback))
		for _, want := range []*testcerts.Cert{brief, fallback, next} {
			requireServed(t, p, host, version, want)
			clock.Step(61 * time.Minute)
		}
	})
}

func TestSelectionByKeyType(t *testing.T) {
	ca, preferredCA := testcerts.NewCA("root"), testcerts.NewCA("preferred")
	rsa := ca.Issue(testcerts.Spec{Hosts: []string{host}, KeyType: testcerts.RSA})
	oldRSA := ca.Issue(testcerts.Spec{Hosts: []string{host}, Key: rsa.Key, NotAfter: time.Now().Add(-time.Minute)})
	ecdsa, preferred := ca.Leaf(host), preferredCA.Leaf(host)
	p384 := ca.Issue(testcerts.Spec{Hosts: []string{host}, KeyType: testcerts.ECDSAP384})
	ed25519 := ca.Issue(testcerts.Spec{Hosts: []string{host}, KeyType: testcerts.Ed25519})
	limited := rsa.TLS()
	limited.SupportedSignatureAlgorithms = []tls.SignatureScheme{tls.PKCS1WithSHA256}
	noPSS, err := provider.Static(limited, ecdsa.TLS())
	require.NoError(t, err)

	const v12, v13 = tls.VersionTLS12, tls.VersionTLS13
	rsaSuite := []uint16{tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256}
	ecdsaSuite := []uint16{tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256}
	legacySuite := []uint16{tls.TLS_RSA_WITH_AES_128_GCM_SHA256}
	for _, c := range []struct {
		name           string
		provider       provider.CertificateProvider
		client, server *tls.Config
		want           *testcerts.Cert
	}{
		{"RSA client", static(t, ecdsa, ed25519, rsa), &tls.Config{MaxVersion: v12, CipherSuites: rsaSuite}, &tls.Config{}, rsa},
		{"ECDSA client", static(t, rsa, ecdsa), &tls.Config{MaxVersion: v12, CipherSuites: ecdsaSuite}, &tls.Config{}, ecdsa},
		{"client of both in 1.2", static(t, ecdsa, rsa), &tls.Config{MaxVersion: v12}, &tls.Config{}, ecdsa},
		{"client of both in 1.3", static(t, rsa, ecdsa), &tls.Config{}, &tls.Config{}, rsa},
		{"Ed25519 in 1.2", static(t, rsa, ed25519), &tls.Config{MaxVersion: v12, CipherSuites: ecdsaSuite}, &tls.Config{}, ed25519},
		{"curve", static(t, p384, ecdsa), &tls.Config{MaxVersion: v12, CurvePreferences: []tls.CurveID{tls.CurveP256}}, &tls.Config{}, ecdsa},
		{"key before date", static(t, ecdsa, oldRSA), &tls.Config{MaxVersion: v12, CipherSuites: rsaSuite}, &tls.Config{}, oldRSA},
		{"server held to 1.2", chain(t, static(t, ecdsa), static(t, rsa)), &tls.Config{CipherSuites: rsaSuite}, &tls.Config{MaxVersion: v12}, rsa},
		{"suites do not matter in 1.3 alone", static(t, ecdsa, rsa), &tls.Config{MinVersion: v13, CipherSuites: rsaSuite}, &tls.Config{}, ecdsa},
		{"issuer before use in 1.2", selected(t, static(t, rsa, preferred), prefer("preferred")), &tls.Config{CipherSuites: rsaSuite}, &tls.Config{}, preferred},
		{"legacy suite that the server enables", static(t, ecdsa, rsa), &tls.Config{MaxVersion: v12, CipherSuites: legacySuite}, &tls.Config{CipherSuites: legacySuite}, rsa},
		{"usual suite before a legacy one", static(t, rsa, ecdsa), &tls.Config{MaxVersion: v12, CipherSuites: append(ecdsaSuite, legacySuite...)}, &tls.Config{}, ecdsa},
		{"key that cannot sign in 1.3", noPSS, &tls.Config{}, &tls.Config{}, ecdsa},
		{"the same key in 1.2", noPSS, &tls.Config{MaxVersion: v12}, &tls.Config{}, rsa},
	} {
		t.Run(c.name, func(t *testing.T) {
			provider.ServerTLS(c.provider)(c.server)
			c.client.ServerName, c.client.InsecureSkipVerify = host, true
			result := testtls.Handshake(t, c.server, c.client)
			require.NoError(t, result.Err())
			requireSame(t, c.want, result.ServerLeaf())
		})
	}
}

func TestSelectionOnAClient(t *testing.T) {
	a, b, c := testcerts.NewCA("a"), testcerts.NewCA("b"), testcerts.NewCA("c")
	intermediate := b.Intermediate("intermediate")
	ofA, ofB, deepB := a.Leaf("client"), b.Leaf("client"), intermediate.Leaf("client")
	strict := provider.SelectOptions{Strict: true}
	type cas = []*testcerts.Cert
	for _, c := range []struct {
		name       string
		provider   provider.CertificateProvider
		acceptable cas
		// want is nil if none is sent.
		want *testcerts.Cert
	}{
		{"by acceptable CA", static(t, ofA, ofB), cas{c, b}, ofB},
		{"by the root of its chain", static(t, ofA, deepB), cas{b}, deepB},
		{"by an intermediate", static(t, ofB, deepB), cas{intermediate}, deepB},
		{"acceptable before preferred", selected(t, static(t, ofA, ofB), prefer("a")), cas{b}, ofB},
		{"preferred among the acceptable", selected(t, static(t, ofA, ofB), prefer("b")), cas{a, b}, ofB},
		{"acceptable before source", chain(t, static(t, ofA), static(t, ofB)), cas{b}, ofB},
		{"in date", static(t, expired(b, "client"), ofB), cas{b}, ofB},
		{"not one for servers only", static(t, onlyFor(x509.ExtKeyUsageServerAuth, b), ofB), cas{b}, ofB},
		{"an empty list accepts any", selected(t, static(t, ofA, ofB), strict), nil, ofA},
		{"the best if none is acceptable", static(t, expired(a, "client"), ofB), cas{c}, ofB},
		{"strict sends none then", selected(t, static(t, ofA), strict), cas{c}, nil},
	} {
		t.Run(c.name, func(t *testing.T) {
			testtls.EachVersion(t, func(t *testing.T, version uint16) {
				server, client := serverConfig(static(t, newLeaf())), anyServer(host, version)
				server.ClientAuth, server.ClientCAs = tls.RequestClientCert, testcerts.Pool(c.acceptable...)
				client.GetClientCertificate = c.provider.GetClientCertificate
				result := testtls.Handshake(t, server, client)
				require.NoError(t, result.Err())
				if c.want == nil {
					require.Nil(t, result.ClientLeaf())
				} else {
					requireSame(t, c.want, result.ClientLeaf())
				}
			})
		})
	}
}
