package certwatcher_test

import (
	"crypto/tls"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/testfs"
	"github.com/livecert/livecert/internal/testing/conformance"
	"github.com/livecert/livecert/internal/testing/testcerts"
)

type deliveries chan tls.Certificate

func newDeliveries() deliveries { return make(deliveries, 1000) }

func (d deliveries) callback(cert tls.Certificate) { d <- cert }

func (d deliveries) requireNext(t *testing.T, want ...*testcerts.Cert) {
	t.Helper()
	for _, cert := range want {
		require.Equal(t, cert.TLS().Certificate, receive(t, d).Certificate)
	}
}

func TestFirstCallbackIsSynchronous(t *testing.T) {
	m, got := newMount(t), newDeliveries()
	m.RegisterCallback(got.callback)
	require.Len(t, got, 1)
	got.requireNext(t, m.first)
}

func TestSlowCallbackHoldsUpNoReloadAndGetsAllInOrder(t *testing.T) {
	m, got, gate := newMount(t), newDeliveries(), make(chan struct{}, 1)
	gate <- struct{}{}
	m.RegisterCallback(func(cert tls.Certificate) { <-gate; got <- cert })
	conformance.Start(t, m)
	want := []*testcerts.Cert{m.first}
	for range 20 {
		want = append(want, m.renew())
	}
	close(gate)
	got.requireNext(t, want...)
}

func TestLaterCallbacksWaitForASlowFirstOne(t *testing.T) {
	m, got := newMount(t), newDeliveries()
	conformance.Start(t, m)
	var renewals []*testcerts.Cert
	m.RegisterCallback(func(cert tls.Certificate) {
		if cert.Leaf.Equal(m.first.X509) {
			renewals = append(renewals, m.renew(), m.renew())
		}
		got <- cert
	})
	got.requireNext(t, m.first)
	got.requireNext(t, renewals...)
}

func TestCallbackMayUseTheWatcher(t *testing.T) {
	m, got, replacement := newMount(t), newDeliveries(), newDeliveries()
	m.RegisterCallback(func(cert tls.Certificate) {
		_, err := m.GetCertificate(nil)
		assert.NoError(t, err)
		assert.NoError(t, m.ReadCertificate())
		if assert.True(t, m.TryLock()) {
			m.Unlock()
		}
		if !cert.Leaf.Equal(m.first.X509) {
			m.RegisterCallback(replacement.callback)
		}
		got <- cert
	})
	conformance.Start(t, m)
	second := m.renew()
	got.requireNext(t, m.first, second)
	replacement.requireNext(t, second, m.renew())
	assert.Empty(t, got)
}

func TestReplacedCallbackLosesItsBacklog(t *testing.T) {
	m, old, replacement, gate := newMount(t), newDeliveries(), newDeliveries(), make(chan struct{}, 1)
	gate <- struct{}{}
	m.RegisterCallback(func(cert tls.Certificate) { old <- cert; <-gate })
	conformance.Start(t, m)
	old.requireNext(t, m.first, m.renew())
	queued := m.renew()

	m.RegisterCallback(replacement.callback)
	close(gate)
	replacement.requireNext(t, queued, m.renew())
	assert.Empty(t, old)

	m.RegisterCallback(nil)
	m.renew()
	m.renew()
	assert.Empty(t, replacement)
}

func TestRegisteringDuringReloadsEndsOnTheNewest(t *testing.T) {
	m := newMount(t)
	conformance.Start(t, m)
	for range 50 {
		got := newDeliveries()
		var registering sync.WaitGroup
		registering.Go(func() { m.RegisterCallback(got.callback) })
		newest := m.write()
		registering.Wait()
		if first := receive(t, got); !first.Leaf.Equal(newest.X509) {
			got.requireNext(t, newest)
		}
	}
}

func TestOnlyANewChainCallsBack(t *testing.T) {
	m, got := newMount(t), newDeliveries()
	m.RegisterCallback(got.callback)
	got.requireNext(t, m.first)

	lines := logs.Lines(m.certPath)
	require.Len(t, lines, 1)
	require.NoError(t, os.WriteFile(m.keyPath, append(m.first.KeyPEM(), '\n'), 0o600))
	require.NoError(t, m.ReadCertificate())
	assert.Equal(t, lines, logs.Lines(m.certPath))
	require.NoError(t, os.WriteFile(m.keyPath, nil, 0o600))
	require.Error(t, m.ReadCertificate())

	issuer := m.ca.Intermediate("issuer")
	cert := issuer.Leaf()
	for range 2 {
		cert.Chain[1] = testcerts.NewCA("another root").CrossSign(issuer).X509
		require.NoError(t, m.volume.Write(testfs.PairFiles(cert)))
		require.NoError(t, m.ReadCertificate())
		got.requireNext(t, cert)
	}
}

func TestCallbackGetsARenewalThatWasHeldBack(t *testing.T) {
	m := newMount(t)
	conformance.Start(t, m)
	got := make(chan tls.Certificate, 2)
	m.RegisterCallback(func(cert tls.Certificate) { got <- cert })
	receive(t, got)

	early := m.ca.Issue(testcerts.Spec{NotBefore: time.Now().Add(2 * time.Second)})
	require.NoError(t, m.volume.Write(testfs.PairFiles(early)))
	require.True(t, early.X509.Equal(receive(t, got).Leaf))
	require.False(t, time.Now().Before(early.X509.NotBefore))
}
