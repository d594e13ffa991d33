package certwatcher_test

import (
	"crypto/tls"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/certwatcher"
	"github.com/livecert/livecert/internal/testfs"
	"github.com/livecert/livecert/internal/testing/conformance"
	"github.com/livecert/livecert/internal/testing/hook"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
)

func TestWebhookServerServesEveryStyle(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("some styles need inotify")
	}
	root := testcerts.NewCA("root")
	issuer := root.Intermediate("issuer")
	for _, style := range testfs.Styles() {
		t.Run(style.Name, func(t *testing.T) {
			site, err := style.Create(t.TempDir(), testfs.PairFiles(issuer.Leaf()))
			require.NoError(t, err)
			watcher, err := certwatcher.New(site.Cert, site.Key)
			require.NoError(t, err)
			conformance.Start(t, watcher.WithWatchInterval(pollOff))

			server, err := hook.Start(t.Context(), func(c *tls.Config) { c.GetCertificate = watcher.GetCertificate })
			require.NoError(t, err)
			defer func() { assert.NoError(t, server.Stop()) }()
			for range 2 {
				cert := issuer.Leaf()
				require.NoError(t, site.Replace(testfs.PairFiles(cert), nil))
				conformance.Await(t, watcher, "the whole chain", func(s *provider.Snapshot) bool {
					served := s.Certificates[0].TLS
					return served.Leaf.Equal(cert.X509) && len(served.Certificate) == len(cert.Chain)
				})
				served, err := server.Review(t.Context(), testcerts.Pool(root))
				require.NoError(t, err)
				assert.True(t, cert.X509.Equal(served))
			}
		})
	}
}
