package peers_test

import (
	"fmt"
	"testing"

	"github.com/caddyserver/certmagic"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/livecert/livecert/bench/internal/rig"
	"github.com/livecert/livecert/internal/testing/testcerts"
)

// BenchmarkSNI adds a column to its namesake in the parent directory.
func BenchmarkSNI(b *testing.B) {
	for _, n := range rig.Sizes() {
		b.Run(fmt.Sprintf("names=%d", n), func(b *testing.B) {
			names := rig.Names(n)
			certs := rig.Issue(testcerts.NewCA("bench"), testcerts.ECDSA, names)
			magic := newCertmagic(b)
			for _, cert := range certs {
				_, err := magic.CacheUnmanagedTLSCertificate(b.Context(), cert, nil)
				require.NoError(b, err)
			}
			questions := rig.Questions(b, names, certs)
			b.Run("impl=certmagic", func(b *testing.B) { rig.Lookups(b, magic.GetCertificate, questions) })
		})
	}
}

// newCertmagic is given only unmanaged certificates and staples nothing, so it
// never uses the network.
func newCertmagic(b *testing.B) (magic *certmagic.Config) {
	cache := certmagic.NewCache(certmagic.CacheOptions{
		GetConfigForCert: func(certmagic.Certificate) (*certmagic.Config, error) { return magic, nil },
		Logger:           zap.NewNop(),
	})
	b.Cleanup(cache.Stop)
	return certmagic.New(cache, certmagic.Config{
		OCSP:    certmagic.OCSPConfig{DisableStapling: true},
		Storage: &certmagic.FileStorage{Path: b.TempDir()},
		Logger:  zap.NewNop(),
	})
}
