package peers_test

import (
	"crypto/tls"
	"crypto/x509"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/bench/internal/rig"
)

// BenchmarkRotatorHandshake serves what each rotator issues by default.
func BenchmarkRotatorHandshake(b *testing.B) {
	b.Run("impl=cert-controller", func(b *testing.B) {
		ca, certPEM, keyPEM := issueAsCertController(b, rig.Host, 24*time.Hour)
		cert, err := tls.X509KeyPair(certPEM, keyPEM)
		require.NoError(b, err)
		roots := x509.NewCertPool()
		roots.AddCert(ca.Cert)
		rig.Handshakes(b, func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return &cert, nil }, roots)
	})
	b.Run("impl=livecert", func(b *testing.B) {
		p := rig.DefaultRotator(b, suite.Cluster(b))
		roots := x509.NewCertPool()
		roots.AddCert(p.Snapshot().CAs[0])
		rig.Handshakes(b, p.GetCertificate, roots)
	})
}
