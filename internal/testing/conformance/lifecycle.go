package conformance

import (
	"context"
	"crypto/tls"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/livecert/livecert/internal/testing/testcerts"
)

func serves(t *testing.T, h Harness) {
	ca := testcerts.NewCA("root")
	cert := ca.Intermediate("intermediate").Leaf(host)
	f := running(t, h, cert)

	f.requireServes(host, cert, ca)
	require.NoError(t, f.provider.Ready(nil))
	assert.False(t, f.provider.NeedLeaderElection())

	served, err := f.provider.GetCertificate(nil)
	require.NoError(t, err)
	assert.True(t, cert.X509.Equal(served.Leaf), "Leaf is set")
	sent, err := f.provider.GetClientCertificate(&tls.CertificateRequestInfo{})
	require.NoError(t, err)
	assert.Equal(t, cert.TLS().Certificate, sent.Certificate)

	s := f.awaitHealth()
	require.Len(t, s.Certificates, 1)
	assert.NotEmpty(t, s.Certificates[0].Source)
	assert.False(t, s.ChangedAt.IsZero())
	assert.Empty(t, s.Warnings)
}

func refusesSecondStart(t *testing.T, h Harness) {
	ca := testcerts.NewCA("root")
	cert := ca.Leaf(host)
	f := store(t, h, cert)
	f.open(func() {})

	// Either call may be the second.
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	results := make(chan error, 2)
	for range 2 {
		go func() { results <- f.provider.Start(ctx) }()
	}
	require.Error(t, <-results)
	if !h.Fixed {
		cert = ca.Leaf(host)
		f.renew(0, cert)
	}
	f.requireServes(host, cert, ca)

	cancel()
	require.NoError(t, <-results)
	require.Error(t, f.provider.Start(ctx), "a start after the stop")
}

func stopsCleanly(t *testing.T, h Harness) {
	ca := testcerts.NewCA("root")
	cert := ca.Leaf(host)
	f := store(t, h, cert)
	ignored := append([]goleak.Option{goleak.IgnoreCurrent()}, h.IgnoreGoroutines...)
	f.open(func() {})
	stop := Start(t, f.provider)
	awaitStarted(t, h, f.provider)
	if !h.Fixed {
		cert = ca.Leaf(host)
		f.renew(0, cert)
	}
	before := f.awaitHealth()

	stop()
	// goleak's own patience is too short for a loaded machine.
	deadline := time.Now().Add(patience)
	for err := goleak.Find(ignored...); err != nil; err = goleak.Find(ignored...) {
		require.True(t, time.Now().Before(deadline), err)
	}
	f.write(0, ca.Leaf(host))
	f.requireServes(host, cert, ca)
	require.NoError(t, f.provider.Ready(nil))
	after := f.provider.Snapshot()
	require.NoError(t, after.WatchErr, "a stop is no error")
	assert.Equal(t, before.Counts.WatchCloses, after.Counts.WatchCloses)
}

func stopsIfAlreadyCancelled(t *testing.T, h Harness) {
	f := store(t, h, testcerts.NewCA("root").Leaf(host))
	f.open(func() {})
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	require.NoError(t, f.provider.Start(ctx))
	s := f.provider.Snapshot()
	require.NoError(t, s.LoadErr)
	require.NoError(t, s.WatchErr)
}

func servesExpired(t *testing.T, h Harness) {
	ca := testcerts.NewCA("root")
	expired := ca.Issue(testcerts.Spec{Hosts: []string{host}, NotAfter: time.Now().Add(-time.Minute)})
	f := running(t, h, expired)

	served, err := f.provider.GetCertificate(&tls.ClientHelloInfo{ServerName: host})
	require.NoError(t, err)
	assert.True(t, expired.X509.Equal(served.Leaf))
	require.ErrorContains(t, f.provider.Ready(nil), "expired")
	warnings := f.awaitHealth().Warnings
	require.Len(t, warnings, 1)
	assert.Contains(t, warnings[0], "expired")

	if !h.Fixed {
		f.renew(0, ca.Leaf(host))
		awaitStarted(t, h, f.provider) // The expiry has hidden any other cause until now.
		require.NoError(t, f.provider.Ready(nil))
		assert.Empty(t, f.provider.Snapshot().Warnings)
	}
}
