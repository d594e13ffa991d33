package bench_test

import (
	"crypto/tls"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/bench/internal/rig"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/internal/testing/testtls"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/file"
)

// BenchmarkRevocation times mutual TLS 1.3 handshakes on loopback, in which each
// side checks the other against a CRL of their CA. With no serials there is no CRL.
func BenchmarkRevocation(b *testing.B) {
	ca := testcerts.NewCA("bench")
	own, err := provider.Static(ca.Leaf(rig.Host).TLS())
	require.NoError(b, err)
	for _, session := range []string{"new", "resumed"} {
		for _, serials := range []int{0, 100_000} {
			b.Run(fmt.Sprintf("session=%s/serials=%d", session, serials), func(b *testing.B) {
				cas, server := trustWithCRL(b, ca, serials), &tls.Config{}
				provider.ServerTLS(own, provider.WithClientCAs(cas))(server)
				base := &tls.Config{ServerName: rig.Host}
				if session == "resumed" {
					base.ClientSessionCache = tls.NewLRUClientSessionCache(1)
				}
				client, err := provider.ClientConfig(provider.ClientOptions{Base: base, Certificates: own, RootCAs: cas})
				require.NoError(b, err)
				require.NoError(b, testtls.Handshake(b, server, client).Err())
				b.ReportAllocs()
				for b.Loop() {
					result := testtls.Handshake(b, server, client)
					require.NoError(b, result.Err())
					require.Equal(b, session == "resumed", result.Server.DidResume)
				}
			})
		}
	}
}

func trustWithCRL(b *testing.B, ca *testcerts.Cert, serials int) provider.CertificateProvider {
	bundle, path, revoked := ca.CertPEM(), filepath.Join(b.TempDir(), "ca.crt"), ca.Leaf(rig.Host)
	if serials > 0 {
		bundle = append(bundle, ca.RevokeMany(serials-1, revoked).PEM()...)
	}
	require.NoError(b, os.WriteFile(path, bundle, 0o600))
	cas, err := file.New(file.Options{CA: path, Logger: logr.FromSlogHandler(slog.DiscardHandler)})
	require.NoError(b, err)
	require.NoError(b, cas.Close())

	client, err := provider.ClientConfig(provider.ClientOptions{Base: &tls.Config{ServerName: rig.Host}, RootCAs: cas})
	require.NoError(b, err)
	refusal := testtls.Handshake(b, &tls.Config{Certificates: []tls.Certificate{revoked.TLS()}}, client).ClientErr
	require.Equal(b, serials > 0, refusal != nil, "the CRL must be in force: %v", refusal)
	return cas
}
