package provider_test

import (
	"crypto/tls"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	testcerts "github.com/livecert/livecert/internal/testing/certs"
	testtls "github.com/livecert/livecert/internal/testing/tls"
	"github.com/livecert/livecert/provider"
)

// liveCAs is a CA-only provider whose changes take effect at once.
type liveCAs struct {
	*provider.Reloader
	source *memory
}

func newLiveCAs(t *testing.T, cas ...*testcerts.Cert) liveCAs {
	t.Helper()
	m := newMemory("cas")
	live := liveCAs{unstarted(t, m), m}
	if len(cas) > 0 {
		live.set(t, cas...)
	}
	return live
}

func (l liveCAs) set(t *testing.T, cas ...*testcerts.Cert) {
	t.Helper()
	l.source.setCAs(cas...)
	require.NoError(t, l.Reload(t.Context()))
}

// presenting is a client that sends cert whether or not the server lists its CA.
func presenting(cert *testcerts.Cert, version uint16) *tls.Config {
	config, pair := anyServer(host, version), cert.TLS()
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
	return config
}

func requireUnverified(t *testing.T, err error) {
	t.Helper()
	var unverified *tls.CertificateVerificationError
	require.ErrorAs(t, err, &unverified)
}

func TestServerTLS(t *testing.T) {
	t.Run("serves clients that send no name, in place of earlier certificates", func(t *testing.T) {
		cert := newLeaf()
		server := &tls.Config{Certificates: []tls.Certificate{newLeaf().TLS()}}
		provider.ServerTLS(static(t, cert))(server)
		requireSame(t, cert, testtls.Handshake(t, server, anyServer("", 0)).ServerLeaf())
	})

	t.Run("explains a nil provider", func(t *testing.T) {
		for want, server := range map[string]*tls.Config{
			"ServerTLS was given a nil provider":     serverConfig(nil),
			"WithClientCAs was given a nil provider": serverConfig(static(t, newLeaf()), provider.WithClientCAs(nil)),
		} {
			require.ErrorContains(t, testtls.Handshake(t, server, anyServer(host, 0)).ServerErr, want)
		}
	})
}

func TestProviderWithoutCAsSaysWhatToAdd(t *testing.T) {
	serving := static(t, newLeaf())
	result := testtls.Handshake(t, serverConfig(serving, provider.WithClientCAs(serving)), presenting(newLeaf(), tls.VersionTLS13))
	require.ErrorContains(t, result.ServerErr, "give the provider a CA file")
}

func TestClientCAs(t *testing.T) {
	a, b, serving := testcerts.NewCA("a"), testcerts.NewCA("b"), static(t, newLeaf())
	ofA, ofB := a.Intermediate("intermediate").Leaf("client"), b.Leaf("client")
	testtls.EachVersion(t, func(t *testing.T, version uint16) {
		t.Run("fail closed until loaded, then follow the bundle", func(t *testing.T) {
			cas := newLiveCAs(t)
			server := serverConfig(serving, provider.WithClientCAs(cas))
			result := testtls.Handshake(t, server, presenting(ofA, version))
			require.ErrorContains(t, result.ServerErr, "no CA to verify the peer with")
			require.Error(t, result.ClientErr)

			cas.set(t, a)
			result = testtls.Handshake(t, server, presenting(ofA, version))
			require.NoError(t, result.Err())
			assert.Len(t, result.Server.VerifiedChains, 1)
			requireUnverified(t, testtls.Handshake(t, server, presenting(ofB, version)).ServerErr)
			require.Error(t, testtls.Handshake(t, server, anyServer(host, version)).ServerErr)

			cas.set(t, b)
			require.NoError(t, testtls.Handshake(t, server, presenting(ofB, version)).Err())
			requireUnverified(t, testtls.Handshake(t, server, presenting(ofA, version)).ServerErr)
		})

		t.Run("refuse a removed CA on a resumed connection", func(t *testing.T) {
			cas := newLiveCAs(t, a)
			server, client := serverConfig(serving, provider.WithClientCAs(cas)), presenting(ofA, version)
			client.ClientSessionCache = tls.NewLRUClientSessionCache(4)
			require.NoError(t, testtls.Handshake(t, server, client).Err())

			cas.set(t, a, b)
			result := testtls.Handshake(t, server, client)
			require.NoError(t, result.Err())
			require.True(t, result.Server.DidResume)

			cas.set(t, b)
			requireUnverified(t, testtls.Handshake(t, server, client).ServerErr)
		})

		t.Run("may be optional", func(t *testing.T) {
			server := serverConfig(serving, provider.WithClientCAs(newLiveCAs(t, a)))
			server.ClientAuth = tls.VerifyClientCertIfGiven
			require.NoError(t, testtls.Handshake(t, server, anyServer(host, version)).Err())
			requireUnverified(t, testtls.Handshake(t, server, presenting(ofB, version)).ServerErr)
		})

		t.Run("are not weakened by later settings", func(t *testing.T) {
			server := serverConfig(serving, provider.WithClientCAs(newLiveCAs(t, a)))
			server.ClientAuth, server.ClientCAs = tls.NoClientCert, testcerts.Pool(b)
			requireUnverified(t, testtls.Handshake(t, server, presenting(ofB, version)).ServerErr)
		})

		t.Run("fail closed if the callback is replaced", func(t *testing.T) {
			server := serverConfig(serving, provider.WithClientCAs(newLiveCAs(t, a)))
			server.GetConfigForClient = nil
			require.NotNil(t, server.ClientCAs, "nil would mean the system's roots")
			requireUnverified(t, testtls.Handshake(t, server, presenting(ofA, version)).ServerErr)
		})

		t.Run("are those that a wrapper's snapshot lists", func(t *testing.T) {
			inner := newLiveCAs(t, a, b)
			server := serverConfig(serving, provider.WithClientCAs(foreign{snapshot: func() *provider.Snapshot {
				s := *inner.Snapshot()
				s.CAs = s.CAs[:1]
				return &s
			}}))
			require.NoError(t, testtls.Handshake(t, server, presenting(ofA, version)).Err())
			requireUnverified(t, testtls.Handshake(t, server, presenting(ofB, version)).ServerErr)
		})
	})
}

// Recent versions of Go never resume such a session, so this asks the callback
// as an older one would.
func TestResumedClientsAreVerifiedAgain(t *testing.T) {
	a, b := testcerts.NewCA("a"), testcerts.NewCA("b")
	config, err := serverConfig(static(t, newLeaf()), provider.WithClientCAs(newLiveCAs(t, a))).GetConfigForClient(&tls.ClientHelloInfo{})
	require.NoError(t, err)
	require.NoError(t, config.VerifyConnection(tls.ConnectionState{DidResume: true, PeerCertificates: a.Leaf("client").Chain}))
	requireUnverified(t, config.VerifyConnection(tls.ConnectionState{DidResume: true, PeerCertificates: b.Leaf("client").Chain}))
}

func TestOtherServerOptionsAreKeptInEitherOrder(t *testing.T) {
	ca, serving := testcerts.NewCA("root"), newLeaf()
	errVetoed := errors.New("vetoed")
	for name, c := range map[string]struct {
		option func(*tls.Config)
		check  func(*testing.T, testtls.Result)
	}{
		"ALPN": {
			func(c *tls.Config) { c.NextProtos = []string{"http/1.1"} },
			func(t *testing.T, r testtls.Result) {
				require.NoError(t, r.Err())
				assert.Equal(t, "http/1.1", r.Client.NegotiatedProtocol)
			},
		},
		"MaxVersion": {
			func(c *tls.Config) { c.MaxVersion = tls.VersionTLS12 },
			func(t *testing.T, r testtls.Result) {
				require.NoError(t, r.Err())
				assert.EqualValues(t, tls.VersionTLS12, r.Client.Version)
			},
		},
		"VerifyConnection": {
			func(c *tls.Config) { c.VerifyConnection = func(tls.ConnectionState) error { return errVetoed } },
			func(t *testing.T, r testtls.Result) { require.ErrorIs(t, r.ServerErr, errVetoed) },
		},
	} {
		for _, order := range []string{"before", "after"} {
			t.Run(name+" "+order, func(t *testing.T) {
				opts := []func(*tls.Config){c.option, provider.ServerTLS(static(t, serving), provider.WithClientCAs(newLiveCAs(t, ca)))}
				if order == "after" {
					opts[0], opts[1] = opts[1], opts[0]
				}
				testtls.EachVersion(t, func(t *testing.T, version uint16) {
					server, client := &tls.Config{NextProtos: []string{"h2"}}, presenting(ca.Leaf("client"), version)
					for _, opt := range opts {
						opt(server)
					}
					client.NextProtos = []string{"h2", "http/1.1"}
					c.check(t, testtls.Handshake(t, server, client))
					requireUnverified(t, testtls.Handshake(t, server, presenting(newLeaf(), version)).ServerErr)
				})
			})
		}
	}
}

func TestEarlierGetConfigForClientIsKept(t *testing.T) {
	ca, serving := testcerts.NewCA("root"), newLeaf()
	shared, errClosed := &tls.Config{NextProtos: []string{"special"}}, errors.New("closed")
	server := &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		switch hello.ServerName {
		case "special.test":
			return shared, nil
		case "closed.test":
			return nil, errClosed
		default:
			return nil, nil
		}
	}}
	provider.ServerTLS(static(t, serving), provider.WithClientCAs(newLiveCAs(t, ca)))(server)
	testtls.EachVersion(t, func(t *testing.T, version uint16) {
		connect := func(name string, cert *testcerts.Cert) testtls.Result {
			client := presenting(cert, version)
			client.ServerName, client.NextProtos = name, []string{"special"}
			return testtls.Handshake(t, server, client)
		}
		for name, protocol := range map[string]string{"special.test": "special", host: ""} {
			result := connect(name, ca.Leaf("client"))
			require.NoError(t, result.Err())
			assert.Equal(t, protocol, result.Client.NegotiatedProtocol)
			requireSame(t, serving, result.ServerLeaf())
			requireUnverified(t, connect(name, newLeaf()).ServerErr)
		}
		require.ErrorIs(t, connect("closed.test", ca.Leaf("client")).ServerErr, errClosed)
		assert.Nil(t, shared.ClientCAs, "the callback's own config is not modified")
	})
}
