package provider_test

import (
	"crypto/tls"
	"crypto/x509"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/internal/testing/testtls"
	"github.com/livecert/livecert/provider"
)

func replaceVerifyConnection(config *tls.Config) *tls.Config {
	config.VerifyConnection = func(tls.ConnectionState) error { return nil }
	return config
}

func replaceVerifyPeerCertificate(config *tls.Config) *tls.Config {
	config.VerifyPeerCertificate = func([][]byte, [][]*x509.Certificate) error { return nil }
	return config
}

// eachReplacement runs test for each way to replace one callback of a
// ClientConfig, in both versions. The base config that it gets expects host.
func eachReplacement(t *testing.T, test func(t *testing.T, client makeClient, base *tls.Config)) {
	t.Helper()
	for name, replace := range map[string]func(*tls.Config) *tls.Config{
		"VerifyConnection":                 replaceVerifyConnection,
		"VerifyPeerCertificate":            replaceVerifyPeerCertificate,
		"VerifyConnection of a clone":      func(c *tls.Config) *tls.Config { return replaceVerifyConnection(c.Clone()) },
		"VerifyPeerCertificate of a clone": func(c *tls.Config) *tls.Config { return replaceVerifyPeerCertificate(c.Clone()) },
	} {
		t.Run(name, func(t *testing.T) {
			testtls.EachVersion(t, func(t *testing.T, version uint16) {
				test(t, func(t *testing.T, opts provider.ClientOptions) testtls.DialFunc {
					return (&tls.Dialer{Config: replace(clientConfig(t, opts))}).DialContext
				}, &tls.Config{ServerName: host, MaxVersion: version})
			})
		})
	}
}

func TestClientConfigFailsClosedWithOneCallbackReplaced(t *testing.T) {
	a, b := testcerts.NewCA("a"), testcerts.NewCA("b")
	good := serverConfig(static(t, a.Intermediate("intermediate").Leaf(host)))
	wrongName := serverConfig(static(t, a.Leaf("other.test")))

	t.Run("on full handshakes", func(t *testing.T) {
		eachReplacement(t, func(t *testing.T, client makeClient, base *tls.Config) {
			roots := newLiveCAs(t)
			dial := client(t, provider.ClientOptions{Base: base, RootCAs: roots})
			require.ErrorContains(t, testtls.Dial(t, good, dial).ClientErr, "no CA to verify the peer with")
			roots.set(t, a)
			require.NoError(t, testtls.Dial(t, good, dial).Err())
			requireUnverified(t, testtls.Dial(t, wrongName, dial).ClientErr)
			for _, cert := range []*testcerts.Cert{b.Leaf(host), expired(a, host), onlyFor(x509.ExtKeyUsageClientAuth, a, host)} {
				requireUnverified(t, testtls.Dial(t, serverConfig(static(t, cert)), dial).ClientErr)
			}
		})
	})

	t.Run("on resumed handshakes", func(t *testing.T) {
		eachReplacement(t, func(t *testing.T, client makeClient, base *tls.Config) {
			roots := newLiveCAs(t, a)
			base.ClientSessionCache = tls.NewLRUClientSessionCache(4)
			dial := client(t, provider.ClientOptions{Base: base, RootCAs: roots})
			requireResumes(t, good, dial)
			roots.set(t, b)
			requireUnverified(t, testtls.Dial(t, good, dial).ClientErr)
		})
	})

	t.Run("on a session that a laxer config left in the cache", func(t *testing.T) {
		eachReplacement(t, func(t *testing.T, client makeClient, base *tls.Config) {
			lax := anyServer(host, base.MaxVersion)
			lax.ClientSessionCache = tls.NewLRUClientSessionCache(4)
			requireResumes(t, wrongName, (&tls.Dialer{Config: lax}).DialContext)
			base.ClientSessionCache = lax.ClientSessionCache
			requireUnverified(t, testtls.Dial(t, wrongName, client(t, provider.ClientOptions{Base: base, RootCAs: newLiveCAs(t, a)})).ClientErr)
		})
	})

	t.Run("with an IP address for a name", func(t *testing.T) {
		eachReplacement(t, func(t *testing.T, client makeClient, base *tls.Config) {
			base.ServerName = "127.0.0.1"
			dial := client(t, provider.ClientOptions{Base: base, RootCAs: newLiveCAs(t, a)})
			require.NoError(t, testtls.Dial(t, serverConfig(static(t, a.Leaf("127.0.0.1"))), dial).Err())
			requireUnverified(t, testtls.Dial(t, good, dial).ClientErr)
		})
	})

	t.Run("with a name that is set later", func(t *testing.T) {
		config := replaceVerifyConnection(clientConfig(t, provider.ClientOptions{RootCAs: newLiveCAs(t, a)}))
		config.ServerName = host
		require.NoError(t, testtls.Handshake(t, good, config).Err())
		requireUnverified(t, testtls.Handshake(t, wrongName, config).ClientErr)
	})

	// This is how net/http and gRPC use a config.
	t.Run("with a name that only a clone has", func(t *testing.T) {
		config := clientConfig(t, provider.ClientOptions{RootCAs: newLiveCAs(t, a)}).Clone()
		config.ServerName = host
		for _, config := range []*tls.Config{config, replaceVerifyPeerCertificate(config.Clone())} {
			require.NoError(t, testtls.Handshake(t, good, config).Err())
			requireUnverified(t, testtls.Handshake(t, wrongName, config).ClientErr)
		}
		requireUnverified(t, testtls.Handshake(t, serverConfig(static(t, b.Leaf(host))), replaceVerifyConnection(config)).ClientErr)
	})

	t.Run("and still asks the VerifyPeerCertificate of Base", func(t *testing.T) {
		eachReplacement(t, func(t *testing.T, client makeClient, base *tls.Config) {
			base.VerifyPeerCertificate = func([][]byte, [][]*x509.Certificate) error { return errVetoed }
			dial := client(t, provider.ClientOptions{Base: base, RootCAs: newLiveCAs(t, a)})
			require.ErrorIs(t, testtls.Dial(t, good, dial).ClientErr, errVetoed)
		})
	})
}

func requireResumes(t *testing.T, server *tls.Config, dial testtls.DialFunc) {
	t.Helper()
	for _, want := range []bool{false, true} {
		result := testtls.Dial(t, server, dial)
		require.NoError(t, result.Err())
		require.Equal(t, want, result.Client.DidResume)
	}
}

// One clone leaves its verification behind, and the other finds it.
func TestAnotherHandshakesVerificationAdmitsNobody(t *testing.T) {
	a := testcerts.NewCA("a")
	server := serverConfig(static(t, a.Leaf(host)))
	for name, change := range map[string]func(*testing.T, liveCAs, *tls.Config, *time.Time){
		"after the CA has gone": func(t *testing.T, roots liveCAs, _ *tls.Config, _ *time.Time) { roots.set(t, testcerts.NewCA("b")) },
		"under another name":    func(_ *testing.T, _ liveCAs, second *tls.Config, _ *time.Time) { second.ServerName = "other.test" },
		"after expiry":          func(_ *testing.T, _ liveCAs, _ *tls.Config, now *time.Time) { *now = now.Add(48 * time.Hour) },
	} {
		t.Run(name, func(t *testing.T) {
			roots, now := newLiveCAs(t, a), time.Now()
			config := clientConfig(t, provider.ClientOptions{Base: &tls.Config{ServerName: host, Time: func() time.Time { return now }}, RootCAs: roots})
			first, second := replaceVerifyConnection(config.Clone()), replaceVerifyPeerCertificate(config.Clone())
			require.NoError(t, testtls.Handshake(t, server, first).Err())
			change(t, roots, second, &now)
			requireUnverified(t, testtls.Handshake(t, server, second).ClientErr)
		})
	}
}

func TestClientConfigVerifiesOnce(t *testing.T) {
	a := testcerts.NewCA("a")
	server := serverConfig(static(t, a.Leaf(host)))
	// Each verification builds chains of its own.
	var built sync.Map
	var asked, rebuilt atomic.Int32
	config := clientConfig(t, provider.ClientOptions{RootCAs: newLiveCAs(t, a), Base: &tls.Config{
		ServerName: host,
		VerifyPeerCertificate: func(_ [][]byte, chains [][]*x509.Certificate) error {
			asked.Add(1)
			built.Store(&chains[0][0], true)
			return nil
		},
		VerifyConnection: func(state tls.ConnectionState) error {
			if _, found := built.Load(&state.VerifiedChains[0][0]); !found {
				rebuilt.Add(1)
			}
			return nil
		},
	}})
	var handshakes sync.WaitGroup
	for range 8 {
		handshakes.Go(func() { assert.NoError(t, testtls.Handshake(t, server, config).Err()) })
	}
	handshakes.Wait()
	assert.EqualValues(t, 8, asked.Load())
	assert.Zero(t, rebuilt.Load())
}
