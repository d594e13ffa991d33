package engine_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/engine"
	"github.com/livecert/livecert/internal/engine/serving"
	"github.com/livecert/livecert/internal/testing/conformance"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
)

type onePair struct{ cert *testcerts.Cert }

func (s *onePair) Load(context.Context) (provider.Content, error) {
	pair := provider.Pair{Cert: provider.Blob{Data: s.cert.CertPEM()}, Key: provider.Blob{Data: s.cert.KeyPEM()}}
	return provider.Content{Pairs: []provider.Pair{pair}}, nil
}

func (*onePair) Watch(context.Context, provider.Notifier) error { return nil }

func TestAStepDoesNotJudgeWhatIsKeptForClients(t *testing.T) {
	old := testcerts.NewCA("old").Leaf()
	renewal := testcerts.NewCA("new").Issue(testcerts.Spec{Usages: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}})
	var reports conformance.Reports
	pair := &onePair{}
	source, err := provider.New(pair, provider.Options{Logger: reports.Logger()})
	require.NoError(t, err)
	for _, pair.cert = range []*testcerts.Cert{old, renewal} {
		require.NoError(t, source.Reload(t.Context()))
	}

	wrapped := engine.New(engine.Config{
		Source: source,
		Logger: reports.Logger(),
		Step: func(source *serving.Set, _ time.Time) (engine.Result, time.Time) {
			assert.Equal(t, [][]*x509.Certificate{renewal.Chain}, serving.Chains(source.Certs))
			return engine.Result{Set: *source}, time.Time{}
		},
	})
	asServer, err := wrapped.GetCertificate(&tls.ClientHelloInfo{})
	require.NoError(t, err)
	assert.Equal(t, renewal.X509, asServer.Leaf)
	asClient, err := wrapped.GetClientCertificate(&tls.CertificateRequestInfo{})
	require.NoError(t, err)
	assert.Equal(t, old.X509, asClient.Leaf)
}
