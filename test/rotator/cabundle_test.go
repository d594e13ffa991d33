package rotator_test

import (
	"crypto/tls"
	"crypto/x509"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/livecert/livecert/cabundle"
	"github.com/livecert/livecert/internal/testing/conformance"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/internal/testing/testcluster"
	"github.com/livecert/livecert/internal/testing/testtls"
	"github.com/livecert/livecert/provider"
)

func (s *scene) casOf(target cabundle.Target) provider.CertificateProvider {
	s.t.Helper()
	cas, err := cabundle.New(s.config, cabundle.Options{Target: target})
	require.NoError(s.t, err)
	return cas
}

func (s *scene) awaitCAs(p provider.CertificateProvider, want ...*x509.Certificate) {
	s.t.Helper()
	conformance.Await(s.t, p, "the CAs", func(snapshot *provider.Snapshot) bool {
		for _, ca := range want {
			if !holds(snapshot.CAs, ca) {
				return false
			}
		}
		return len(snapshot.CAs) == len(want)
	})
}

// Another tool replaces the certificate first, and injects its CA later.
func TestNewCertificateWaitsForItsCA(t *testing.T) {
	s := parallelScene(t)
	s.runAs(testcluster.RBAC{
		Rules:        []rbacv1.PolicyRule{rule("", "secrets", []string{secretName}, "list", "watch")},
		ClusterRules: []rbacv1.PolicyRule{rule("admissionregistration.k8s.io", webhookResource, []string{s.ns}, "list", "watch")},
	})
	oldCA, newCA := testcerts.NewCA("old"), testcerts.NewCA("new")
	old, renewed := oldCA.Leaf(s.host()), newCA.Leaf(s.host())
	s.create(&corev1.Secret{ObjectMeta: s.meta(secretName), Data: map[string][]byte{"tls.crt": old.CertPEM(), "tls.key": old.KeyPEM()}})
	s.setBundle(oldCA.CertPEM())

	stored := s.secretProvider(secretName)
	selected, err := provider.Select(stored, provider.SelectOptions{TrustedBy: s.casOf(cabundle.ValidatingWebhook(s.ns))})
	require.NoError(t, err)
	conformance.Start(t, selected)
	server, err := s.fleet.Add(selected, nil)
	require.NoError(t, err)
	s.admit()

	s.editSecret(func(secret *corev1.Secret) {
		secret.Data = map[string][]byte{"tls.crt": renewed.CertPEM(), "tls.key": renewed.KeyPEM()}
	})
	conformance.AwaitInService(t, stored, renewed)
	before := s.fleet.Handshakes()["old"]
	await(t, "more admissions", func() bool { return s.fleet.Handshakes()["old"] > before+10 })
	require.Zero(t, s.fleet.Handshakes()["new"])
	// We may hear of the bundle a moment before the API server's own informer does.
	s.requireNoFailure(1)

	s.setBundle(testcerts.Bundle(oldCA, newCA))
	await(t, "an admission with the new certificate", func() bool {
		return s.cluster.Admit(t.Context(), s.ns) == nil && server.Issuer() == "new"
	})
}

func TestConfigMapAsClientCAs(t *testing.T) {
	s := parallelScene(t)
	serverCA, first, second := testcerts.NewCA("server"), testcerts.NewCA("first"), testcerts.NewCA("second")
	certs, err := provider.Static(serverCA.Leaf("api.test").TLS())
	require.NoError(t, err)
	cas := s.casOf(cabundle.ConfigMap(s.ns, "trust", "ca.pem"))
	conformance.Start(t, cas)
	config := &tls.Config{}
	provider.ServerTLS(certs, provider.WithClientCAs(cas))(config)
	admits := func(ca *testcerts.Cert) bool {
		client := &tls.Config{ServerName: "api.test", RootCAs: testcerts.Pool(serverCA), Certificates: []tls.Certificate{ca.Leaf().TLS()}}
		return testtls.Handshake(t, config, client).Err() == nil
	}
	trust := &corev1.ConfigMap{ObjectMeta: s.meta("trust")}
	put := func(bundle []byte) {
		trust.Data = map[string]string{"ca.pem": string(bundle)}
		require.NoError(t, s.cluster.Client.Update(t.Context(), trust))
	}

	s.awaitProblem(cas, "does not exist")
	require.Error(t, cas.Ready(nil))
	assert.False(t, admits(first))

	s.createTrustMap()
	for _, c := range []struct{ in, out *testcerts.Cert }{{first, second}, {second, first}} {
		put(c.in.CertPEM())
		s.awaitCAs(cas, c.in.X509)
		assert.True(t, admits(c.in))
		assert.False(t, admits(c.out))
	}
	s.delete(trust)
	s.awaitProblem(cas, "does not exist")
	assert.True(t, admits(second), "the last good CAs stay")
}

func TestEveryKindIsASourceOfCAs(t *testing.T) {
	s := parallelScene(t, quickly)
	var sources []provider.CertificateProvider
	for _, h := range s.installEveryKind() {
		cas := s.casOf(h.target)
		conformance.Start(t, cas)
		sources = append(sources, cas)
	}
	s.awaitProblem(sources[0], "has it been injected?")
	s.startReady(1)
	s.rotate()
	for _, cas := range sources {
		s.awaitCAs(cas, s.signer())
		s.awaitHealthy(cas)
	}
}

func TestSourceHasTheCAsThatAllEntriesTrust(t *testing.T) {
	s := parallelScene(t)
	a, b, c := testcerts.NewCA("a"), testcerts.NewCA("b"), testcerts.NewCA("c")
	s.editWebhooks(func(config *admissionv1.ValidatingWebhookConfiguration) {
		config.Webhooks = append(config.Webhooks, entryFor(config, "second.livecert.test", "second"))
		config.Webhooks[0].ClientConfig.CABundle, config.Webhooks[1].ClientConfig.CABundle = testcerts.Bundle(a, b), testcerts.Bundle(b, c)
	})
	target := cabundle.ValidatingWebhook(s.ns)
	all, second := s.casOf(target), s.casOf(target.Entries("second.livecert.test"))
	conformance.Start(t, all)
	conformance.Start(t, second)
	s.awaitCAs(all, b.X509)
	s.awaitCAs(second, b.X509, c.X509)

	s.setBundle(a.CertPEM())
	s.awaitProblem(all, "no CA in common")
	s.awaitCAs(all, b.X509)
}
