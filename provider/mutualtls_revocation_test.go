package provider_test

import (
	"crypto/tls"
	"crypto/x509"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/internal/testing/testtls"
	"github.com/livecert/livecert/provider"
)

// write replaces the bundle with blocks, and returns the load error.
func (l liveCAs) write(t *testing.T, blocks ...[]byte) error {
	t.Helper()
	l.source.edit(func(c *provider.Content) { c.CAs = []provider.Blob{{Name: "ca.crt", Data: slices.Concat(blocks...)}} })
	return l.Reload(t.Context())
}

func requireRevoked(t *testing.T, err error) {
	t.Helper()
	requireUnverified(t, err)
	require.ErrorContains(t, err, "is revoked")
}

// A revocationCase is a way to shut a peer out, and another peer whom that spares.
type revocationCase struct {
	cas          []byte
	crl          testcerts.CRL
	peer, spared *testcerts.Cert
}

func eachRevocation(t *testing.T, test func(*testing.T, revocationCase)) {
	t.Helper()
	root := testcerts.NewCA("root")
	mid := root.Intermediate("intermediate")
	direct, indirect, spared := root.Leaf(host), mid.Leaf(host), root.Leaf(host)
	for name, c := range map[string]revocationCase{
		"a leaf":                        {root.CertPEM(), root.Revoke(direct), direct, spared},
		"an intermediate":               {root.CertPEM(), root.Revoke(mid), indirect, spared},
		"an intermediate of the bundle": {testcerts.Bundle(mid, root), root.Revoke(mid), indirect, spared},
		"a leaf, by its intermediate":   {root.CertPEM(), mid.Revoke(indirect, spared), indirect, spared},
	} {
		t.Run(name, func(t *testing.T) { test(t, c) })
	}
}

func TestServerRefusesARevokedClient(t *testing.T) {
	serving := static(t, newLeaf())
	for _, mode := range []tls.ClientAuthType{tls.RequireAndVerifyClientCert, tls.VerifyClientCertIfGiven, tls.RequestClientCert} {
		t.Run(mode.String(), func(t *testing.T) {
			eachRevocation(t, func(t *testing.T, c revocationCase) {
				testtls.EachVersion(t, func(t *testing.T, version uint16) {
					cas := newLiveCAs(t)
					// A clone listens, as under net/http, and the caller has a check of its own.
					server := replaceVerifyConnection(serverConfig(serving, provider.WithClientAuth(mode, cas))).Clone()
					dial := func(cert *testcerts.Cert, cache tls.ClientSessionCache) testtls.DialFunc {
						client := presenting(cert, version)
						client.ClientSessionCache = cache
						return (&tls.Dialer{Config: client}).DialContext
					}
					require.NoError(t, cas.write(t, c.cas, testcerts.NewCA("other").Revoke().PEM()))
					caches := [3]tls.ClientSessionCache{}
					for i, cert := range []*testcerts.Cert{c.peer, c.peer, c.spared} {
						caches[i] = tls.NewLRUClientSessionCache(1)
						requireResumes(t, server, dial(cert, caches[i]))
					}

					require.NoError(t, cas.write(t, c.cas, c.crl.PEM()))
					requireRevoked(t, testtls.Dial(t, server, dial(c.peer, nil)).ServerErr)
					requireRevoked(t, testtls.Dial(t, server, dial(c.peer, caches[0])).ServerErr)
					reissued := testtls.Dial(t, server, dial(c.spared, caches[1]))
					require.NoError(t, reissued.Err(), "the ticket of the old certificate must not shut out the new one")
					requireSame(t, c.spared, reissued.ClientLeaf())
					spared := testtls.Dial(t, server, dial(c.spared, caches[2]))
					require.NoError(t, spared.Err())
					assert.True(t, spared.Server.DidResume)
					if mode != tls.RequireAndVerifyClientCert {
						require.NoError(t, testtls.Handshake(t, server, anyServer(host, version)).Err())
					}
					if mode == tls.RequestClientCert {
						require.NoError(t, testtls.Handshake(t, server, presenting(newLeaf(), version)).Err(), "a stranger is the handler's to refuse")
					}
				})
			})
		})
	}
}

func TestServerRefusesASessionFromBeforeTheFirstCRL(t *testing.T) {
	ca, serving := testcerts.NewCA("root"), static(t, newLeaf())
	peer := ca.Leaf("client")
	testtls.EachVersion(t, func(t *testing.T, version uint16) {
		for name, own := range map[string]func(*tls.Config) *tls.Config{
			"the config itself": func(c *tls.Config) *tls.Config { return c },
			"a clone":           (*tls.Config).Clone,
			"tickets of its own": func(c *tls.Config) *tls.Config {
				keys := &tls.Config{}
				c.WrapSession, c.UnwrapSession = keys.EncryptTicket, keys.DecryptTicket
				return c
			},
		} {
			t.Run(name, func(t *testing.T) {
				cas, client := newLiveCAs(t, ca), presenting(peer, version)
				server := own(serverConfig(serving, provider.WithClientCAs(cas)))
				client.ClientSessionCache = tls.NewLRUClientSessionCache(1)
				dial := (&tls.Dialer{Config: client}).DialContext
				requireResumes(t, server, dial)
				require.NoError(t, cas.write(t, ca.CertPEM(), ca.Revoke(peer).PEM()))
				requireRevoked(t, testtls.Dial(t, server, dial).ServerErr)

				// If a release of Go hides the session's chains, this check is all that is left.
				config, err := server.GetConfigForClient(&tls.ClientHelloInfo{})
				require.NoError(t, err)
				requireRevoked(t, config.VerifyConnection(tls.ConnectionState{DidResume: true, PeerCertificates: peer.Chain}))
			})
		}
	})
}

func TestRevocationAmongVeryManyCAs(t *testing.T) {
	many, serving := testcerts.Bundle(manyCAs()...), static(t, newLeaf())
	eachRevocation(t, func(t *testing.T, c revocationCase) {
		cas := newLiveCAs(t)
		require.NoError(t, cas.write(t, many, c.cas, c.crl.PEM()))
		server := serverConfig(serving, provider.WithClientCAs(cas))
		testtls.EachVersion(t, func(t *testing.T, version uint16) {
			requireRevoked(t, testtls.Handshake(t, server, presenting(c.peer, version)).ServerErr)
			result := testtls.Handshake(t, server, presenting(c.spared, version))
			require.NoError(t, result.Err())
			assert.Empty(t, result.Server.VerifiedChains, "crypto/tls was not the one to verify")
		})
	})
}

func TestClientRefusesARevokedServer(t *testing.T) {
	eachRevocation(t, func(t *testing.T, c revocationCase) {
		test := func(t *testing.T, client makeClient, base *tls.Config) {
			roots, own := newLiveCAs(t), newMemory("server", c.peer)
			require.NoError(t, roots.write(t, c.cas))
			p := loaded(t, own)
			server, fresh := serverConfig(p), client(t, provider.ClientOptions{Base: base, RootCAs: roots})
			var resuming [2]testtls.DialFunc
			for i := range resuming {
				base.ClientSessionCache = tls.NewLRUClientSessionCache(1)
				resuming[i] = client(t, provider.ClientOptions{Base: base, RootCAs: roots})
				requireResumes(t, server, resuming[i])
			}

			require.NoError(t, roots.write(t, c.cas, c.crl.PEM()))
			requireRevoked(t, testtls.Dial(t, server, fresh).ClientErr)
			requireRevoked(t, testtls.Dial(t, server, resuming[0]).ClientErr)
			own.set(c.spared)
			require.NoError(t, p.Reload(t.Context()))
			requireResumes(t, server, resuming[1])
		}
		eachClient(t, test)
		eachReplacement(t, test)
	})
}

func TestCRLsPassThroughWhateverWrapsAProvider(t *testing.T) {
	ca, serving := testcerts.NewCA("root"), static(t, newLeaf())
	peer, cas := ca.Leaf("client"), newLiveCAs(t)
	require.NoError(t, cas.write(t, testcerts.Bundle(ca, testcerts.NewCA("other")), ca.Revoke(peer).PEM()))
	copied := func(keep func([]*x509.Certificate) []*x509.Certificate) provider.CertificateProvider {
		return foreign{snapshot: func() *provider.Snapshot {
			s := *cas.Snapshot()
			s.CAs = keep(s.CAs)
			return &s
		}}
	}
	edited := copied(func(all []*x509.Certificate) []*x509.Certificate { return all[:1] })
	for name, p := range map[string]provider.CertificateProvider{
		"Chain":                  chain(t, unstarted(t, newMemory("empty")), cas),
		"Select":                 selected(t, cas, provider.SelectOptions{}),
		"a copy":                 copied(slices.Clone),
		"an edited copy":         edited,
		"a Chain around the one": chain(t, edited),
	} {
		t.Run(name, func(t *testing.T) {
			server := serverConfig(serving, provider.WithClientCAs(p))
			requireRevoked(t, testtls.Handshake(t, server, presenting(peer, 0)).ServerErr)
			require.NoError(t, testtls.Handshake(t, server, presenting(ca.Leaf("client"), 0)).Err())
		})
	}
}
