package provider_test

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/fips140"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/internal/testing/testtls"
	"github.com/livecert/livecert/provider"
)

func clientConfig(t *testing.T, opts provider.ClientOptions) *tls.Config {
	t.Helper()
	config, err := provider.ClientConfig(opts)
	require.NoError(t, err)
	return config
}

func dialer(t *testing.T, opts provider.ClientOptions) testtls.DialFunc {
	t.Helper()
	d, err := provider.NewDialer(opts)
	require.NoError(t, err)
	return d.DialContext
}

type makeClient func(*testing.T, provider.ClientOptions) testtls.DialFunc

// eachClient runs test for ClientConfig and for Dialer, in both versions. The
// base config that it gets expects host.
func eachClient(t *testing.T, test func(t *testing.T, client makeClient, base *tls.Config)) {
	t.Helper()
	for name, client := range map[string]makeClient{
		"Dialer": dialer,
		"ClientConfig": func(t *testing.T, opts provider.ClientOptions) testtls.DialFunc {
			return (&tls.Dialer{Config: clientConfig(t, opts)}).DialContext
		},
	} {
		t.Run(name, func(t *testing.T) {
			testtls.EachVersion(t, func(t *testing.T, version uint16) {
				test(t, client, &tls.Config{ServerName: host, MaxVersion: version})
			})
		})
	}
}

func TestRootsFailClosedUntilLoadedAndThenFollowTheBundle(t *testing.T) {
	a, b := testcerts.NewCA("a"), testcerts.NewCA("b")
	ofA, ofB := serverConfig(static(t, a.Intermediate("intermediate").Leaf(host))), serverConfig(static(t, b.Leaf(host)))
	eachClient(t, func(t *testing.T, client makeClient, base *tls.Config) {
		roots := newLiveCAs(t)
		dial := client(t, provider.ClientOptions{Base: base, RootCAs: roots})
		require.ErrorContains(t, testtls.Dial(t, ofA, dial).ClientErr, "no CA to verify the peer with")

		roots.set(t, a)
		require.NoError(t, testtls.Dial(t, ofA, dial).Err())
		requireUnverified(t, testtls.Dial(t, ofB, dial).ClientErr)
		roots.set(t, b)
		require.NoError(t, testtls.Dial(t, ofB, dial).Err())
		requireUnverified(t, testtls.Dial(t, ofA, dial).ClientErr)
	})
}

func TestClientRefusesAnUnfitServer(t *testing.T) {
	ca := testcerts.NewCA("root")
	eachClient(t, func(t *testing.T, client makeClient, base *tls.Config) {
		dial := client(t, provider.ClientOptions{Base: base, RootCAs: newLiveCAs(t, ca)})
		for want, cert := range map[string]*testcerts.Cert{
			"not " + host:            ca.Leaf("other.test", "127.0.0.1"),
			"expired":                expired(ca, host),
			"incompatible key usage": onlyFor(x509.ExtKeyUsageClientAuth, ca, host),
		} {
			require.ErrorContains(t, testtls.Dial(t, serverConfig(static(t, cert)), dial).ClientErr, want)
		}

		base.Time = func() time.Time { return time.Now().Add(48 * time.Hour) }
		dial = client(t, provider.ClientOptions{Base: base, RootCAs: newLiveCAs(t, ca)})
		require.ErrorContains(t, testtls.Dial(t, serverConfig(static(t, ca.Leaf(host))), dial).ClientErr, "expired")
	})
}

func TestClientCertificateFollowsItsProvider(t *testing.T) {
	ca := testcerts.NewCA("root")
	own := loaded(t, newMemory("server", ca.Leaf(host)).setCAs(ca))
	server := serverConfig(own, provider.WithClientCAs(own))
	eachClient(t, func(t *testing.T, client makeClient, base *tls.Config) {
		m := newMemory("client")
		certs := unstarted(t, m)
		dial := client(t, provider.ClientOptions{Base: base, Certificates: certs, RootCAs: newLiveCAs(t, ca)})
		require.ErrorIs(t, testtls.Dial(t, server, dial).ClientErr, provider.ErrNoCertificate)
		for range 2 {
			cert := ca.Leaf("client")
			m.set(cert)
			require.NoError(t, certs.Reload(t.Context()))
			result := testtls.Dial(t, server, dial)
			require.NoError(t, result.Err())
			requireSame(t, cert, result.ClientLeaf())
		}
	})
}

func TestClientResumption(t *testing.T) {
	a, b := testcerts.NewCA("a"), testcerts.NewCA("b")
	// resumed returns a server that dial has resumed a session with, and a
	// function that renews its certificate under b.
	resumed := func(t *testing.T, dial testtls.DialFunc) (*tls.Config, func()) {
		t.Helper()
		m := newMemory("server", a.Leaf(host))
		p := loaded(t, m)
		server := serverConfig(p)
		requireResumes(t, server, dial)
		return server, func() {
			m.set(b.Leaf(host))
			require.NoError(t, p.Reload(t.Context()))
		}
	}

	t.Run("refuses a removed CA", func(t *testing.T) {
		eachClient(t, func(t *testing.T, client makeClient, base *tls.Config) {
			roots := newLiveCAs(t, a)
			base.ClientSessionCache = tls.NewLRUClientSessionCache(4)
			dial := client(t, provider.ClientOptions{Base: base, RootCAs: roots})
			server, _ := resumed(t, dial)
			roots.set(t, b)
			requireUnverified(t, testtls.Dial(t, server, dial).ClientErr)
		})
	})

	t.Run("refuses a removed CA with a cache that was replaced", func(t *testing.T) {
		testtls.EachVersion(t, func(t *testing.T, version uint16) {
			roots := newLiveCAs(t, a)
			base := &tls.Config{ServerName: host, MaxVersion: version, ClientSessionCache: tls.NewLRUClientSessionCache(4)}
			config := clientConfig(t, provider.ClientOptions{Base: base, RootCAs: roots})
			config.ClientSessionCache = tls.NewLRUClientSessionCache(4)
			dial := (&tls.Dialer{Config: config}).DialContext
			server, _ := resumed(t, dial)
			roots.set(t, b)
			requireUnverified(t, testtls.Dial(t, server, dial).ClientErr)
		})
	})

	t.Run("fails no connection with a cache that was added later", func(t *testing.T) {
		testtls.EachVersion(t, func(t *testing.T, version uint16) {
			roots, own := newLiveCAs(t, a), newMemory("server", a.Leaf(host))
			config, p := clientConfig(t, provider.ClientOptions{RootCAs: roots}), loaded(t, own)
			config.ServerName, config.MaxVersion, config.ClientSessionCache = host, version, tls.NewLRUClientSessionCache(4)
			server := serverConfig(p)
			require.NoError(t, testtls.Handshake(t, server, config).Err())
			own.set(b.Leaf(host))
			require.NoError(t, p.Reload(t.Context()))
			roots.set(t, b)
			require.NoError(t, testtls.Handshake(t, server, config).Err())
		})
	})

	// The session's ticket is renewed after the change, too.
	for _, moment := range []string{"before", "after"} {
		t.Run("fails no connection when the CA goes just "+moment+" a session is verified", func(t *testing.T) {
			eachClient(t, func(t *testing.T, client makeClient, base *tls.Config) {
				roots, change := newLiveCAs(t, a, b), map[string]bool{}
				at := func(moment string) {
					if change[moment] {
						roots.set(t, b)
					}
				}
				base.ClientSessionCache = tls.NewLRUClientSessionCache(4)
				base.VerifyConnection = func(tls.ConnectionState) error { at("after"); return nil }
				dial := client(t, provider.ClientOptions{Base: base, RootCAs: roots})
				server, renew := resumed(t, dial)
				server.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) { at("before"); return nil, nil }
				renew()
				change[moment] = true
				for _, wantResumed := range []bool{true, false, true} {
					result := testtls.Dial(t, server, dial)
					require.NoError(t, result.Err())
					require.Equal(t, wantResumed, result.Client.DidResume)
				}
			})
		})
	}

	t.Run("fails no connection to a server that has moved to the new CA", func(t *testing.T) {
		eachClient(t, func(t *testing.T, client makeClient, base *tls.Config) {
			roots := newLiveCAs(t, a, b)
			base.ClientSessionCache = tls.NewLRUClientSessionCache(4)
			dial := client(t, provider.ClientOptions{Base: base, RootCAs: roots})
			server, renew := resumed(t, dial)
			renew()
			roots.set(t, b)
			require.NoError(t, testtls.Dial(t, server, dial).Err())
		})
	})
}

func TestDiallingAnIPAddress(t *testing.T) {
	ca := testcerts.NewCA("root")
	right, wrong := serverConfig(static(t, ca.Leaf("127.0.0.1"))), serverConfig(static(t, ca.Leaf("127.0.0.2", host)))
	testtls.EachVersion(t, func(t *testing.T, version uint16) {
		options := func(serverName string) provider.ClientOptions {
			return provider.ClientOptions{Base: &tls.Config{ServerName: serverName, MaxVersion: version}, RootCAs: newLiveCAs(t, ca)}
		}
		dial := dialer(t, options(""))
		result := testtls.Dial(t, right, dial)
		require.NoError(t, result.Err())
		assert.Len(t, result.Client.VerifiedChains, 1)
		requireUnverified(t, testtls.Dial(t, wrong, dial).ClientErr)

		told := clientConfig(t, options("127.0.0.1"))
		require.NoError(t, testtls.Handshake(t, right, told).Err())
		requireUnverified(t, testtls.Handshake(t, wrong, told).ClientErr)

		untold := &tls.Dialer{Config: clientConfig(t, options(""))}
		require.ErrorContains(t, testtls.Dial(t, right, untold.DialContext).ClientErr, "cannot tell which server name")

		clone := clientConfig(t, options(host)).Clone()
		clone.ServerName = "127.0.0.1"
		require.ErrorContains(t, testtls.Handshake(t, wrong, clone).ClientErr, "cannot tell which server name")
	})

	_, err := dialer(t, provider.ClientOptions{RootCAs: newLiveCAs(t, ca)})(t.Context(), "tcp", "no-port")
	require.ErrorContains(t, err, "cannot tell which server name")
}

func TestBaseCallbacksRunWithVerifiedChains(t *testing.T) {
	ca := testcerts.NewCA("root")
	server := serverConfig(static(t, ca.Leaf(host)))
	eachClient(t, func(t *testing.T, client makeClient, base *tls.Config) {
		chains := vetoAfterVerifying(base)
		dial := client(t, provider.ClientOptions{Base: base, RootCAs: newLiveCAs(t, ca)})
		require.ErrorIs(t, testtls.Dial(t, server, dial).ClientErr, errVetoed)
		assert.Equal(t, []int{1, 1}, *chains)
		assert.False(t, base.InsecureSkipVerify, "Base is not modified")
	})
}

func TestRootsAreAnExplicitChoice(t *testing.T) {
	ca := testcerts.NewCA("root")
	roots := newLiveCAs(t, ca)
	for _, c := range []struct {
		opts provider.ClientOptions
		want string
	}{
		{provider.ClientOptions{}, "exactly one"},
		{provider.ClientOptions{RootCAs: roots, SystemRoots: true}, "exactly one"},
		{provider.ClientOptions{RootCAs: roots, Base: &tls.Config{RootCAs: testcerts.Pool(ca)}}, "exactly one"},
		{provider.ClientOptions{RootCAs: roots, Base: &tls.Config{InsecureSkipVerify: true}}, "InsecureSkipVerify"},
	} {
		_, err := provider.ClientConfig(c.opts)
		require.ErrorContains(t, err, c.want)
		_, err = provider.NewDialer(c.opts)
		require.ErrorContains(t, err, c.want)
	}

	server := serverConfig(static(t, ca.Leaf(host)))
	eachClient(t, func(t *testing.T, client makeClient, base *tls.Config) {
		requireUnverified(t, testtls.Dial(t, server, client(t, provider.ClientOptions{Base: base, SystemRoots: true})).ClientErr)
		base.RootCAs = testcerts.Pool(ca)
		require.NoError(t, testtls.Dial(t, server, client(t, provider.ClientOptions{Base: base})).Err())
	})
}

func TestHTTP2SurvivesMutualTLS(t *testing.T) {
	ca := testcerts.NewCA("root")
	own := loaded(t, newMemory("server", ca.Leaf(host, "127.0.0.1")).setCAs(ca))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := &http.Server{
		TLSConfig:         serverConfig(own, provider.WithClientCAs(own)),
		ReadHeaderTimeout: time.Minute,
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.WriteString(w, r.TLS.VerifiedChains[0][0].Subject.CommonName)
		}),
	}
	served := make(chan error, 1)
	go func() { served <- server.ServeTLS(listener, "", "") }()
	defer func() {
		require.NoError(t, server.Close())
		assert.ErrorIs(t, <-served, http.ErrServerClosed)
	}()

	testtls.EachVersion(t, func(t *testing.T, version uint16) {
		opts := provider.ClientOptions{
			Base:         &tls.Config{MaxVersion: version, NextProtos: []string{"h2", "http/1.1"}},
			Certificates: static(t, ca.Leaf("client")),
			RootCAs:      own,
		}
		toListener := func(ctx context.Context, network, _ string) (net.Conn, error) {
			return (&net.Dialer{}).DialContext(ctx, network, listener.Addr().String())
		}
		for url, transport := range map[string]*http.Transport{
			"https://" + host:                     {ForceAttemptHTTP2: true, TLSClientConfig: clientConfig(t, opts), DialContext: toListener},
			"https://" + listener.Addr().String(): {ForceAttemptHTTP2: true, DialTLSContext: dialer(t, opts)},
		} {
			response, err := (&http.Client{Transport: transport, Timeout: time.Minute}).Get(url)
			require.NoError(t, err)
			body, err := io.ReadAll(response.Body)
			require.NoError(t, errors.Join(err, response.Body.Close()))
			assert.Equal(t, "HTTP/2.0", response.Proto)
			assert.Equal(t, "client", string(body))
			transport.CloseIdleConnections()
		}
	})
}

func TestFIPSModeRefusesWhatCryptoTLSRefuses(t *testing.T) {
	if !fips140.Enabled() {
		// The mode is fixed when a process starts.
		again := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-test.v")
		again.Env = append(os.Environ(), "GODEBUG=fips140=on")
		output, err := again.CombinedOutput()
		require.NoError(t, err, "%s", output)
		require.Contains(t, string(output), "--- PASS: "+t.Name()+"/")
		return
	}
	for name, spec := range map[string]testcerts.Spec{
		"RSA-1024": {Key: must(rsa.GenerateKey(rand.Reader, 1024))},
		"P-224":    {Key: must(ecdsa.GenerateKey(elliptic.P224(), rand.Reader))},
		"RSA-2048": {KeyType: testcerts.RSA},
		"P-384":    {KeyType: testcerts.ECDSAP384},
		"Ed25519":  {KeyType: testcerts.Ed25519},
	} {
		t.Run(name, func(t *testing.T) {
			spec.CommonName = name
			ca := testcerts.NewCAFrom(spec)
			server := &tls.Config{Certificates: []tls.Certificate{ca.Leaf(host).TLS()}}
			want := testtls.Handshake(t, server, &tls.Config{ServerName: host, RootCAs: testcerts.Pool(ca)}).ClientErr
			require.Equal(t, spec.Key != nil, want != nil, "crypto/tls said: %v", want)
			eachClient(t, func(t *testing.T, client makeClient, base *tls.Config) {
				got := testtls.Dial(t, server, client(t, provider.ClientOptions{Base: base, RootCAs: newLiveCAs(t, ca)})).ClientErr
				assert.Equal(t, want != nil, got != nil, "crypto/tls said %v, and we %v", want, got)
			})
		})
	}
}
