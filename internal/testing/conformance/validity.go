package conformance

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"math/big"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/internal/testing/testtls"
	"github.com/livecert/livecert/provider"
)

// soon is far enough ahead to be in the future once a certificate has rounded it down.
func soon() time.Time { return time.Now().Add(2 * time.Second) }

func underExpiredIntermediate(ca *testcerts.Cert) *testcerts.Cert {
	return ca.IntermediateFrom(testcerts.Spec{CommonName: "lapsed", NotAfter: time.Now().Add(-time.Minute)}).Leaf(host)
}

func p224Key(t *testing.T) crypto.Signer {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P224(), rand.Reader)
	require.NoError(t, err)
	return key
}

// rsa512Key is put together by hand, because crypto/rsa refuses to generate one.
func rsa512Key(t *testing.T) crypto.Signer {
	t.Helper()
	for {
		key := &rsa.PrivateKey{PublicKey: rsa.PublicKey{N: big.NewInt(1), E: 65537}}
		totient := big.NewInt(1)
		for range 2 {
			prime, err := rand.Prime(rand.Reader, 256)
			require.NoError(t, err)
			key.Primes = append(key.Primes, prime)
			key.N.Mul(key.N, prime)
			totient.Mul(totient, new(big.Int).Sub(prime, big.NewInt(1)))
		}
		key.D = new(big.Int).ModInverse(big.NewInt(int64(key.E)), totient)
		if key.D != nil {
			return key
		}
	}
}

// withOversizedChain has a few large certificates, which are quicker to make than 700.
func withOversizedChain(ca *testcerts.Cert) *testcerts.Cert {
	cert := ca.Leaf(host)
	for range 3 {
		cert.Chain = append(cert.Chain, testcerts.NewCA(strings.Repeat("x", 50_000)).X509)
	}
	return cert
}

func holdsBack(t *testing.T, h Harness) {
	ca := testcerts.NewCA("root")
	issue := func(spec testcerts.Spec) *testcerts.Cert {
		spec.Hosts = []string{host}
		return ca.Issue(spec)
	}
	good := ca.Leaf(host)
	f := running(t, h, good)
	for _, c := range []struct {
		cause string
		cert  *testcerts.Cert
	}{
		{"it expired at", issue(testcerts.Spec{NotAfter: time.Now().Add(-time.Minute)})},
		{"is not valid until", issue(testcerts.Spec{NotBefore: time.Now().Add(time.Hour)})},
		{`the intermediate "CN=lapsed", which expired at`, underExpiredIntermediate(ca)},
		{"its key is on P-224", issue(testcerts.Spec{Key: p224Key(t)})},
		{"its RSA key has 512 bits", issue(testcerts.Spec{Key: rsa512Key(t)})},
		{"its chain of 4 certificates", withOversizedChain(ca)},
	} {
		control := &tls.Config{Certificates: []tls.Certificate{c.cert.TLS()}}
		require.Error(t, testtls.Handshake(t, control, &tls.Config{ServerName: host, RootCAs: testcerts.Pool(ca)}).Err(), "serving it would fail: %s", c.cause)

		f.write(0, c.cert)
		held := Await(t, f.provider, c.cause, func(s *provider.Snapshot) bool {
			return s.LoadErr != nil && strings.Contains(s.LoadErr.Error(), c.cause)
		})
		require.ErrorContains(t, held.LoadErr, "is held back")
		assert.Empty(t, held.Warnings)
		f.requireServes(host, good, ca)
		require.NoError(t, f.provider.Ready(nil))
		if f.hooked {
			require.Eventually(t, func() bool {
				return slices.ContainsFunc(f.reports.Errors(), func(err error) bool { return strings.Contains(err.Error(), c.cause) })
			}, patience, tick, "the hook")
			f.requireLoggedOnce("is held back") // It is one condition throughout.
			assert.Empty(t, f.reports.Lines(c.cert.X509.SerialNumber.Text(16)), "only what is served is logged as updated")
		}
	}
	next := ca.Leaf(host)
	f.renew(0, next)
	f.awaitHealth()
	f.requireServes(host, next, ca)
}

func admitsWhenValid(t *testing.T, h Harness) {
	ca := testcerts.NewCA("root")
	f := running(t, h, ca.Leaf(host))
	early := ca.Issue(testcerts.Spec{Hosts: []string{host}, NotBefore: soon()})
	f.write(0, early)
	entered := AwaitInService(t, f.provider, early)
	assert.False(t, entered.ChangedAt.Before(early.X509.NotBefore))
	f.requireServes(host, early, ca)
	f.awaitHealth()
}

func admitsAtExpiry(t *testing.T, h Harness) {
	ca := testcerts.NewCA("root")
	brief := ca.Issue(testcerts.Spec{Hosts: []string{host}, NotAfter: soon()})
	doubtful := underExpiredIntermediate(ca)
	f := running(t, h, brief)
	f.write(0, doubtful)
	entered := AwaitInService(t, f.provider, doubtful)
	assert.True(t, entered.ChangedAt.After(brief.X509.NotAfter))
	f.awaitWarning(`the intermediate "CN=lapsed", which expired`)
	require.NoError(t, f.provider.Ready(nil), "clients may not need that intermediate")
}

func servesUnusable(t *testing.T, h Harness) {
	f := running(t, h, testcerts.NewCA("root").Issue(testcerts.Spec{Hosts: []string{host}, Key: p224Key(t)}))
	f.awaitWarning("P-224")
	require.ErrorContains(t, f.provider.Ready(nil), "P-224")
}

func warnsByTime(t *testing.T, h Harness) {
	f := running(t, h, testcerts.NewCA("root").Issue(testcerts.Spec{Hosts: []string{host}, NotAfter: soon()}))
	f.awaitWarning("expired at")
	f.requireLoggedOnce("expired at")
}

func warnsOfNarrowerRenewal(t *testing.T, h Harness) {
	ca := testcerts.NewCA("root")
	f := running(t, h, ca.Leaf(host, "dropped.test"))
	narrower := ca.Issue(testcerts.Spec{Hosts: []string{host}, Usages: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}})
	f.renew(0, narrower)
	f.requireServes(host, narrower, ca)
	f.awaitWarning(`no longer has the names "dropped.test" or the usage client auth`)
	f.requireLoggedOnce("no longer has")
}

func passesOverExpiredIntermediate(t *testing.T, h Harness) {
	ca := testcerts.NewCA("root")
	good := ca.Leaf(host)
	running(t, h, underExpiredIntermediate(ca), good).requireServes(host, good, ca)
}

func (f *fixture) awaitWarning(text string) {
	f.t.Helper()
	Await(f.t, f.provider, "the warning "+text, func(s *provider.Snapshot) bool {
		return slices.ContainsFunc(s.Warnings, func(warning string) bool { return strings.Contains(warning, text) })
	})
}

func (f *fixture) requireLoggedOnce(text string) {
	f.t.Helper()
	if f.hooked {
		require.Eventually(f.t, func() bool { return len(f.reports.Lines(text)) > 0 }, patience, tick, "the log: %s", text)
		assert.Len(f.t, f.reports.Lines(text), 1)
	}
}
