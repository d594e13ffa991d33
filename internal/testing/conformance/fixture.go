package conformance

import (
	"context"
	"crypto/tls"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/internal/testing/testtls"
	"github.com/livecert/livecert/provider"
)

const (
	patience = time.Minute
	tick     = 2 * time.Millisecond
	host     = "hook.example.test"
)

// Start runs p until the returned function is called or the test ends, and
// checks that it then returns nil.
func Start(t *testing.T, p provider.CertificateProvider) (stop func()) {
	t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- p.Start(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		select {
		case err := <-done:
			assert.NoError(t, err, "Start") //nolint:testifylint // Callers may be on another goroutine.
		case <-time.After(patience):
			assert.Fail(t, "Start did not return after its context ended")
		}
	})
	t.Cleanup(stop)
	return stop
}

// Await follows the snapshots of p, and returns the first that satisfies ok.
func Await(t *testing.T, p provider.CertificateProvider, what string, ok func(*provider.Snapshot) bool) *provider.Snapshot {
	t.Helper()
	deadline := time.NewTimer(patience)
	defer deadline.Stop()
	for {
		s := p.Snapshot()
		if ok(s) {
			return s
		}
		select {
		case <-s.Changed():
		case <-deadline.C:
			require.FailNow(t, "gave up waiting for "+what,
				"%d certificates, counts %+v, LoadErr %v, WatchErr %v", len(s.Certificates), s.Counts, s.LoadErr, s.WatchErr)
		}
	}
}

// AwaitInService waits until p has all of certs in service.
func AwaitInService(t *testing.T, p provider.CertificateProvider, certs ...*testcerts.Cert) *provider.Snapshot {
	t.Helper()
	return Await(t, p, "certificates to be in service", func(s *provider.Snapshot) bool {
		inService := make(map[string]bool, len(s.Certificates))
		for _, cert := range s.Certificates {
			inService[string(cert.TLS.Leaf.Raw)] = true
		}
		for _, cert := range certs {
			if !inService[string(cert.X509.Raw)] {
				return false
			}
		}
		return true
	})
}

// A fixture is one case's storage and provider.
type fixture struct {
	Subject
	t        *testing.T
	provider provider.CertificateProvider
	reports  Reports
	// hooked is set if the provider tells reports anything.
	hooked bool
}

// store makes storage with one slot for each of certs.
func store(t *testing.T, h Harness, certs ...*testcerts.Cert) *fixture {
	t.Helper()
	f := &fixture{Subject: h.New(t, len(certs)), t: t, hooked: !h.NoHooks && !h.Fixed}
	for slot, cert := range certs {
		f.write(slot, cert)
	}
	return f
}

// running returns a started provider that has certs in service.
func running(t *testing.T, h Harness, certs ...*testcerts.Cert) *fixture {
	t.Helper()
	f := store(t, h, certs...)
	f.open(func() {})
	Start(t, f.provider)
	AwaitInService(t, f.provider, certs...)
	awaitStarted(t, h, f.provider)
	return f
}

func awaitStarted(t *testing.T, h Harness, p provider.CertificateProvider) {
	t.Helper()
	if h.IsStarting != nil {
		require.Eventually(t, func() bool { return !h.IsStarting(p) }, patience, tick, "the start")
	}
}

func (f *fixture) open(afterRead func()) {
	f.t.Helper()
	var err error
	f.provider, err = f.Open(Hooks{Logger: f.reports.Logger(), OnError: f.reports.OnError, AfterRead: afterRead})
	require.NoError(f.t, err)
}

func pairOf(cert *testcerts.Cert) Pair { return Pair{Cert: cert.CertPEM(), Key: cert.KeyPEM()} }

func (f *fixture) write(slot int, cert *testcerts.Cert) {
	f.t.Helper()
	require.NoError(f.t, f.Write(slot, pairOf(cert)))
}

// renew writes cert and waits until it is in service.
func (f *fixture) renew(slot int, cert *testcerts.Cert) {
	f.t.Helper()
	f.write(slot, cert)
	AwaitInService(f.t, f.provider, cert)
}

func (f *fixture) awaitLoadErr() *provider.Snapshot {
	f.t.Helper()
	return Await(f.t, f.provider, "LoadErr", func(s *provider.Snapshot) bool { return s.LoadErr != nil })
}

func (f *fixture) awaitHealth() *provider.Snapshot {
	f.t.Helper()
	return Await(f.t, f.provider, "errors to clear", func(s *provider.Snapshot) bool { return s.LoadErr == nil && s.WatchErr == nil })
}

// requireServes checks, in both TLS versions, that a client which asks for name
// and trusts ca gets want.
func (f *fixture) requireServes(name string, want, ca *testcerts.Cert) {
	f.t.Helper()
	server := &tls.Config{}
	provider.ServerTLS(f.provider)(server)
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		result := testtls.Handshake(f.t, server, &tls.Config{ServerName: name, RootCAs: testcerts.Pool(ca), MaxVersion: version})
		require.NoError(f.t, result.Err(), "%s in %s", name, tls.VersionName(version))
		require.Equal(f.t, want.X509.SerialNumber, result.ServerLeaf().SerialNumber, "%s in %s", name, tls.VersionName(version))
	}
}
