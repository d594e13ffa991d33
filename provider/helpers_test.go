package provider_test

import (
	"crypto/tls"
	"crypto/x509"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/testing/conformance"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/internal/testing/testtls"
	"github.com/livecert/livecert/provider"
)

const host = "hook.example.test"

// bubble runs test in virtual time, where a sleep is exact and
// synctest.Wait shows that nothing more is going to happen.
func bubble(t *testing.T, name string, test func(*testing.T)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

// advance moves the time of a bubble on, and lets everything that is due run.
func advance(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// reloader returns a provider that is not started, and what it reports.
func reloader(t *testing.T, source provider.Source, opts provider.Options) (*provider.Reloader, *conformance.Reports) {
	t.Helper()
	reports := &conformance.Reports{}
	opts.Logger = reports.Logger()
	if opts.OnError == nil {
		opts.OnError = reports.OnError
	}
	p, err := provider.New(source, opts)
	require.NoError(t, err)
	return p, reports
}

func unstarted(t *testing.T, source provider.Source) *provider.Reloader {
	t.Helper()
	p, _ := reloader(t, source, provider.Options{})
	return p
}

// loaded returns a provider that has read source once.
func loaded(t *testing.T, source provider.Source) *provider.Reloader {
	t.Helper()
	p := unstarted(t, source)
	require.NoError(t, p.Reload(t.Context()))
	return p
}

// settled starts p in a bubble and waits until it is idle.
func settled(t *testing.T, p provider.CertificateProvider) (stop func()) {
	t.Helper()
	stop = conformance.Start(t, p)
	synctest.Wait()
	return stop
}

func static(t testing.TB, certs ...*testcerts.Cert) provider.CertificateProvider {
	t.Helper()
	pairs := make([]tls.Certificate, len(certs))
	for i, cert := range certs {
		pairs[i] = cert.TLS()
	}
	p, err := provider.Static(pairs...)
	require.NoError(t, err)
	return p
}

func chain(t testing.TB, children ...provider.CertificateProvider) provider.CertificateProvider {
	t.Helper()
	p, err := provider.Chain(children...)
	require.NoError(t, err)
	return p
}

func selected(t testing.TB, p provider.CertificateProvider, opts provider.SelectOptions) provider.CertificateProvider {
	t.Helper()
	p, err := provider.Select(p, opts)
	require.NoError(t, err)
	return p
}

func prefer(subjects ...string) provider.SelectOptions {
	var opts provider.SelectOptions
	for _, subject := range subjects {
		opts.PreferIssuers = append(opts.PreferIssuers, provider.Issuer{Subject: subject})
	}
	return opts
}

func expired(ca *testcerts.Cert, hosts ...string) *testcerts.Cert {
	return ca.Issue(testcerts.Spec{Hosts: hosts, NotAfter: time.Now().Add(-time.Minute)})
}

func notYetValid(ca *testcerts.Cert, hosts ...string) *testcerts.Cert {
	return ca.Issue(testcerts.Spec{Hosts: hosts, NotBefore: time.Now().Add(time.Hour)})
}

func requireSame(t *testing.T, want *testcerts.Cert, got *x509.Certificate) {
	t.Helper()
	require.NotNil(t, got)
	require.True(t, want.X509.Equal(got), "want %s (serial %x, by %s), got %s (serial %x, by %s)",
		want.X509.Subject, want.X509.SerialNumber, want.X509.Issuer, got.Subject, got.SerialNumber, got.Issuer)
}

// requireAnswer checks the answer to a hello for host, with no network.
func requireAnswer(t *testing.T, p provider.CertificateProvider, want *testcerts.Cert) {
	t.Helper()
	got, err := p.GetCertificate(&tls.ClientHelloInfo{ServerName: host})
	require.NoError(t, err)
	requireSame(t, want, got.Leaf)
}

func serverConfig(p provider.CertificateProvider, opts ...provider.ServerOption) *tls.Config {
	config := &tls.Config{}
	provider.ServerTLS(p, opts...)(config)
	return config
}

// anyServer is a client that takes whatever it is served.
func anyServer(name string, version uint16) *tls.Config {
	return &tls.Config{ServerName: name, InsecureSkipVerify: true, MaxVersion: version}
}

// requireServed checks what a real handshake for name gets.
func requireServed(t *testing.T, p provider.CertificateProvider, name string, version uint16, want *testcerts.Cert) {
	t.Helper()
	result := testtls.Handshake(t, serverConfig(p), anyServer(name, version))
	require.NoError(t, result.Err())
	require.Equal(t, version, result.Client.Version)
	requireSame(t, want, result.ServerLeaf())
}
