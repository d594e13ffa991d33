package rotator_test

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"math/big"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/livecert/livecert/internal/testing/fleet"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
)

// certControllerData has that tool's shape: RSA keys in PKCS#1, fixed serial
// numbers, and ten years for both certificates.
func certControllerData(t *testing.T, host string) map[string][]byte {
	t.Helper()
	data := map[string][]byte{}
	issue := func(name string, template, parent *x509.Certificate, signer *rsa.PrivateKey) *rsa.PrivateKey {
		key, err := rsa.GenerateKey(rand.Reader, 2048)
		require.NoError(t, err)
		if signer == nil {
			signer = key
		}
		template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().AddDate(10, 0, 0)
		template.BasicConstraintsValid = true
		der, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), signer)
		require.NoError(t, err)
		data[name+".crt"] = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
		data[name+".key"] = pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})
		return key
	}
	const usage = x509.KeyUsageDigitalSignature | x509.KeyUsageKeyEncipherment
	ca := &x509.Certificate{
		SerialNumber: big.NewInt(0), Subject: pkix.Name{CommonName: "old-ca", Organization: []string{"old"}},
		DNSNames: []string{"old-ca"}, KeyUsage: usage | x509.KeyUsageCertSign, IsCA: true,
	}
	caKey := issue("ca", ca, ca, nil)
	issue("tls", &x509.Certificate{
		SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: host},
		DNSNames: []string{host}, KeyUsage: usage, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}, parse(data["ca.crt"])[0], caKey)
	return data
}

// predecessor installs another tool's Secret and bundle, and one of its replicas.
func (s *scene) predecessor(data map[string][]byte, bundle []byte) *fleet.Replica {
	s.t.Helper()
	s.create(&corev1.Secret{ObjectMeta: s.meta(secretName), Data: data})
	s.setBundle(bundle)
	pair, err := tls.X509KeyPair(data["tls.crt"], data["tls.key"])
	require.NoError(s.t, err)
	static, err := provider.Static(pair)
	require.NoError(s.t, err)
	server, err := s.fleet.Add(static, nil)
	require.NoError(s.t, err)
	return server
}

func TestTakesOverFromCertController(t *testing.T) {
	s := parallelScene(t)
	data := certControllerData(t, s.host())
	oldReplica := s.predecessor(data, data["ca.crt"])
	s.admit()
	uid := s.secret().UID

	r := s.startReady(3)
	s.awaitEvent(corev1.EventTypeNormal, "Adopted")
	await(t, "the Service's other names", func() bool { return leaf(r).VerifyHostname(serviceName) == nil })
	s.awaitCalls()
	adopted := s.secret()
	assert.True(t, string(data["ca.crt"]) == string(adopted.Data["ca.crt"]) && string(data["ca.key"]) == string(adopted.Data["ca.key"]),
		"old replicas would replace any other CA")
	assert.Greater(t, time.Until(leaf(r).NotAfter), 90*24*time.Hour, "old replicas would replace a shorter leaf")
	assert.Zero(t, s.writes(webhookResource))

	oldReplica.Stop()
	s.rotate()
	assert.Equal(t, uid, s.secret().UID)
	assert.Equal(t, corev1.SecretTypeOpaque, s.secret().Type)
	s.requireNoFailure(2)
}

func TestTakesOverWithoutCAKey(t *testing.T) {
	t.Parallel()
	for name, hasCA := range map[string]bool{"with ca.crt": true, "without ca.crt": false} {
		t.Run(name, func(t *testing.T) {
			s := parallelScene(t)
			ca := testcerts.NewCA("key thrown away")
			cert := ca.Leaf(s.host())
			data := map[string][]byte{"tls.crt": cert.CertPEM(), "tls.key": cert.KeyPEM()}
			if hasCA {
				data["ca.crt"] = ca.CertPEM()
			}
			oldReplica := s.predecessor(data, ca.CertPEM())
			s.admit()

			s.startReady(3)
			oldReplica.Stop()
			for _, r := range s.running() {
				await(t, "our own CA", func() bool { return status(r).Phase == provider.PhaseSteady && !leaf(r).Equal(cert.X509) })
			}
			await(t, "the bundle to be pruned", func() bool { return !holds(s.bundle(), cert.X509) && holds(s.bundle(), ca.X509) != hasCA })
			s.requireNoFailure(2)
		})
	}
}

func TestRefusals(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		edit   func(*corev1.Secret)
		reason string
	}{
		"cert-manager": {func(s *corev1.Secret) {
			s.Annotations = map[string]string{"cert-manager.io/certificate-name": "hook"}
		}, `delete Certificate "hook"`},
		"immutable":    {func(s *corev1.Secret) { s.Immutable = ptr.To(true) }, "it is immutable"},
		"newer format": {func(s *corev1.Secret) { s.Data["livecert.json"] = []byte(`{"version":2}`) }, "format version 2"},
	} {
		t.Run(name, func(t *testing.T) {
			s := parallelScene(t, quickly)
			ca := testcerts.NewCA("theirs")
			cert := ca.Leaf(s.host())
			secret := &corev1.Secret{ObjectMeta: s.meta(secretName), Data: map[string][]byte{
				"tls.crt": cert.CertPEM(), "tls.key": cert.KeyPEM(), "ca.crt": ca.CertPEM(), "ca.key": ca.KeyPEM(),
			}}
			c.edit(secret)
			s.create(secret)
			s.setBundle(ca.CertPEM())

			r := s.startReady(1)
			s.awaitProblem(r, c.reason)
			s.awaitEvent(corev1.EventTypeWarning, "SecretRefused")
			assert.True(t, leaf(r).Equal(cert.X509), "what is there is still served")
			assert.Zero(t, r.attempts("secrets")+r.attempts(webhookResource))

			s.deleteSecret()
			s.awaitHealthy(r)
			await(t, "our own CA", func() bool { return !leaf(r).Equal(cert.X509) })
		})
	}
}
