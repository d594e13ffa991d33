package provider_test

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/internal/testing/testtls"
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

var errVetoed = errors.New("vetoed")

// vetoAfterVerifying sets both callbacks, and returns how many chains each was given.
func vetoAfterVerifying(config *tls.Config) *[]int {
	var chains []int
	config.VerifyPeerCertificate = func(_ [][]byte, verified [][]*x509.Certificate) error {
		chains = append(chains, len(verified))
		return nil
	}
	config.VerifyConnection = func(state tls.ConnectionState) error {
		chains = append(chains, len(state.VerifiedChains))
		return errVetoed
	}
	return &chains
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

func TestClientAuthModes(t *testing.T) {
	a, b, serving := testcerts.NewCA("a"), testcerts.NewCA("b"), static(t, newLeaf())
	testtls.EachVersion(t, func(t *testing.T, version uint16) {
		for mode := tls.NoClientCert; mode <= tls.RequireAndVerifyClientCert; mode++ {
			t.Run(mode.String()+" admits whom crypto/tls admits", func(t *testing.T) {
				plain, live := serverConfig(serving), serverConfig(serving, provider.WithClientAuth(mode, newLiveCAs(t, a)))
				plain.ClientAuth, plain.ClientCAs = mode, testcerts.Pool(a)
				for _, client := range []*tls.Config{anyServer(host, version), presenting(a.Leaf("client"), version), presenting(b.Leaf("client"), version)} {
					want, got := testtls.Handshake(t, plain, client), testtls.Handshake(t, live, client)
					assert.Equal(t, want.ServerErr == nil, got.ServerErr == nil)
					assert.Equal(t, want.ClientLeaf(), got.ClientLeaf())
					assert.Len(t, got.Server.VerifiedChains, len(want.Server.VerifiedChains))
				}
			})
		}

		t.Run("a request lists the current CAs, if there are any and they fit", func(t *testing.T) {
			cas, client := newLiveCAs(t), anyServer(host, version)
			server := serverConfig(serving, provider.WithClientAuth(tls.RequestClientCert, cas))
			listed := func() (names [][]byte) {
				client.GetClientCertificate = func(request *tls.CertificateRequestInfo) (*tls.Certificate, error) {
					names = request.AcceptableCAs
					return &tls.Certificate{}, nil
				}
				require.NoError(t, testtls.Handshake(t, server, client).Err())
				return names
			}
			assert.Empty(t, listed())
			for _, ca := range []*testcerts.Cert{a, b} {
				cas.set(t, ca)
				assert.Equal(t, [][]byte{ca.X509.RawSubject}, listed())
			}
			cas.set(t, manyCAs()...)
			assert.Empty(t, listed())
		})
	})
}

// manyCAs returns 1,000 CAs, whose names are more than a CertificateRequest holds.
var manyCAs = sync.OnceValue(func() []*testcerts.Cert {
	cas, key := make([]*testcerts.Cert, 1000), testcerts.NewKey(testcerts.ECDSA)
	for i := range cas {
		cas[i] = testcerts.NewCAFrom(testcerts.Spec{CommonName: fmt.Sprintf("tenant %057d", i), Key: key})
	}
	return cas
})

func TestMoreClientCAsThanARequestCanList(t *testing.T) {
	all, serving := manyCAs(), static(t, newLeaf())
	member, outsider := all[0].Intermediate("intermediate").Leaf("client"), newLeaf()
	testtls.EachVersion(t, func(t *testing.T, version uint16) {
		t.Run("are still enforced", func(t *testing.T) {
			server := serverConfig(serving, provider.WithClientCAs(newLiveCAs(t, all...)))
			require.NoError(t, testtls.Handshake(t, server, presenting(member, version)).Err())
			requireUnverified(t, testtls.Handshake(t, server, presenting(outsider, version)).ServerErr)
			requireUnverified(t, testtls.Handshake(t, server, presenting(onlyFor(x509.ExtKeyUsageServerAuth, all[0], host), version)).ServerErr)
			require.Error(t, testtls.Handshake(t, server, anyServer(host, version)).ServerErr)

			server.ClientAuth = tls.VerifyClientCertIfGiven
			require.NoError(t, testtls.Handshake(t, server, anyServer(host, version)).Err())
			requireUnverified(t, testtls.Handshake(t, server, presenting(outsider, version)).ServerErr)
		})

		t.Run("give callbacks the verified chains", func(t *testing.T) {
			server := serverConfig(serving, provider.WithClientCAs(newLiveCAs(t, all...)))
			chains := vetoAfterVerifying(server)
			require.ErrorIs(t, testtls.Handshake(t, server, presenting(member, version)).ServerErr, errVetoed)
			assert.Equal(t, []int{1, 1}, *chains)
		})

		t.Run("admit a client that has moved to another CA", func(t *testing.T) {
			cas := newLiveCAs(t, all...)
			server, before, after := serverConfig(serving, provider.WithClientCAs(cas)), presenting(member, version), presenting(all[1].Leaf("client"), version)
			before.ClientSessionCache = tls.NewLRUClientSessionCache(4)
			after.ClientSessionCache = before.ClientSessionCache
			require.NoError(t, testtls.Handshake(t, server, before).Err())
			cas.set(t, all[1:]...)
			require.NoError(t, testtls.Handshake(t, server, after).Err())
			requireUnverified(t, testtls.Handshake(t, server, before).ServerErr)
		})

		t.Run("work at every size around the limit", func(t *testing.T) {
			cas, limit := newLiveCAs(t), 1<<16/(2+len(all[0].X509.RawSubject))+1
			server := serverConfig(serving, provider.WithClientCAs(cas))
			for n := limit - 6; n <= limit; n++ {
				cas.set(t, all[:n]...)
				result := testtls.Handshake(t, server, presenting(member, version))
				require.NoError(t, result.Err(), "%d CAs", n)
				if n == limit-6 {
					assert.Len(t, result.Server.VerifiedChains, 1, "crypto/tls verifies for as long as it can")
				}
			}
		})
	})
}
