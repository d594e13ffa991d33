package rotator_test

import (
	"crypto/tls"
	"crypto/x509"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/livecert/livecert/cabundle"
	"github.com/livecert/livecert/internal/pki/pemread"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/rotator"
)

// inherit fills the Secret and the bundle from a CA whose key is there too.
func (s *scene) inherit(ca *testcerts.Cert) {
	s.t.Helper()
	data := secretData(ca, ca.Leaf(s.host()))
	data["ca.key"] = ca.KeyPEM()
	s.create(&corev1.Secret{ObjectMeta: s.meta(secretName), Data: data})
	s.setBundle(ca.CertPEM())
}

// withTrustMap makes the ConfigMap "trust" a target, with cas in it.
func (s *scene) withTrustMap(cas ...*x509.Certificate) {
	s.t.Helper()
	s.createTrustMap()
	s.setTrusted(cas...)
	s.options.Targets = append(s.options.Targets, cabundle.ConfigMap(s.ns, "trust", "ca.pem"))
}

func (s *scene) setTrusted(cas ...*x509.Certificate) {
	s.t.Helper()
	trust := &corev1.ConfigMap{ObjectMeta: s.meta("trust"), Data: map[string]string{"ca.pem": string(pemread.EncodeCertificates(cas...))}}
	trust.Labels = map[string]string{"exempt": "yes"}
	require.NoError(s.t, s.cluster.Client.Update(s.t.Context(), trust))
}

func (s *scene) trusted() []*x509.Certificate {
	s.t.Helper()
	trust := &corev1.ConfigMap{}
	require.NoError(s.t, s.cluster.Client.Get(s.t.Context(), types.NamespacedName{Namespace: s.ns, Name: "trust"}, trust))
	return parse([]byte(trust.Data["ca.pem"]))
}

// rotateEverywhere replaces a CA of the rotator's own, and waits for the ConfigMap too.
func (s *scene) rotateEverywhere(annotation string) {
	s.t.Helper()
	old := s.request(annotation)
	s.awaitReplaced(old)
	await(s.t, "the ConfigMap to be pruned", func() bool { return !holds(s.trusted(), old) })
}

func TestAdoptedRootStaysInASharedBundleUntilAnEmergency(t *testing.T) {
	t.Parallel()
	for name, rotations := range map[string]int{"at once": 0, "after it was replaced": 2} {
		t.Run(name, func(t *testing.T) {
			s := parallelScene(t, quickly)
			root, partner := testcerts.NewCA("company root"), testcerts.NewCA("partner")
			s.inherit(root)
			s.withTrustMap(root.X509, partner.X509)
			s.startReady(2)
			if rotations > 0 {
				s.rotate()
				for _, r := range s.running() {
					r.stop()
				}
				s.startReady(1)
				s.rotateEverywhere(rotator.RotateAnnotation)
				require.ElementsMatch(t, []*x509.Certificate{s.signer(), root.X509, partner.X509}, s.trusted())
			}
			s.rotateEverywhere(rotator.RotateEmergencyAnnotation)
			await(t, "the root to go", func() bool { return !holds(s.trusted(), root.X509) })
			assert.True(t, holds(s.trusted(), partner.X509))
		})
	}
}

func TestAdoptedCAGoesFromWhereTheRotatorPutIt(t *testing.T) {
	s := parallelScene(t, quickly)
	ca := testcerts.NewCA("adopted")
	s.inherit(ca)
	s.withTrustMap()
	s.startReady(1).stop()
	require.True(t, holds(s.trusted(), ca.X509))
	s.startReady(1)
	s.rotateEverywhere(rotator.RotateAnnotation)
}

// otherClustersCA runs the same installation first, and leaves no trace of it.
func (s *scene) otherClustersCA() *x509.Certificate {
	s.t.Helper()
	r := s.startReady(1)
	s.rotate() // So that its generation is ahead of ours.
	r.stop()
	ca := s.signer()
	s.deleteSecret()
	s.setBundle(nil)
	return ca
}

func TestAnotherClustersCAStays(t *testing.T) {
	s := parallelScene(t, quickly)
	theirs := s.otherClustersCA()
	s.withTrustMap()
	r := s.startReady(1)
	ours := s.signer()
	copyIn := func(keeping ...*x509.Certificate) {
		s.setBundle(pemread.EncodeCertificates(append(keeping, theirs)...))
		s.setTrusted(append(keeping, theirs)...)
	}
	requireKept := func() {
		t.Helper()
		for place, cas := range map[string][]*x509.Certificate{"webhook": s.bundle(), "ConfigMap": s.trusted(), "ca.crt": parse(s.secret().Data["ca.crt"])} {
			require.True(t, holds(cas, theirs), place)
		}
	}

	// It replaces ours while no replica runs, as a newer CA would an old backup's.
	r.stop()
	copyIn()
	r = s.startReady(1)
	s.editSecret(func(secret *corev1.Secret) {
		secret.Data["ca.crt"] = slices.Concat(secret.Data["ca.crt"], pemread.EncodeCertificates(theirs))
	})
	s.awaitDecisions()
	require.Equal(t, ours, s.signer())
	require.Equal(t, provider.PhaseSteady, status(r).Phase)
	requireKept()

	for _, annotation := range []string{rotator.RotateAnnotation, rotator.RotateAnnotation, rotator.RotateEmergencyAnnotation} {
		s.rotateEverywhere(annotation)
		requireKept()
	}

	// A replica that remembers the Secret still knows whose it is.
	old := s.signer()
	s.deleteSecret()
	s.awaitReplaced(old)
	s.awaitDecisions()
	requireKept()
}

func TestCAOfALostSecretGoesFromEveryBundle(t *testing.T) {
	s := parallelScene(t, quickly)
	theirs := s.otherClustersCA()
	s.withTrustMap(theirs)
	s.startReady(1).stop()
	lost := s.signer()
	s.deleteSecret()

	s.startReady(1).stop()
	s.startReady(1)
	await(t, "the lost CA to go", func() bool { return !holds(s.bundle(), lost) && !holds(s.trusted(), lost) })
	assert.True(t, holds(s.trusted(), theirs), "it was there before the first install")
}

func TestCRLInTheSecretIsEnforced(t *testing.T) {
	t.Parallel()
	for _, key := range []string{"ca.crt", "ca.crl"} {
		t.Run(key, func(t *testing.T) {
			s := parallelScene(t, quickly)
			root, partner := testcerts.NewCA("company root"), testcerts.NewCA("partner")
			listed, other := partner.Leaf("listed"), partner.Leaf("other")
			s.inherit(root)
			s.startReady(1)
			config := &tls.Config{}
			provider.ServerTLS(s.running()[0], provider.WithClientAuth(tls.RequestClientCert, s.running()[0]))(config)
			refuses := func(client *testcerts.Cert) bool {
				current, err := config.GetConfigForClient(&tls.ClientHelloInfo{})
				return err != nil || current.VerifyConnection != nil &&
					current.VerifyConnection(tls.ConnectionState{PeerCertificates: []*x509.Certificate{client.X509}}) != nil
			}
			add := func(key string, data []byte) {
				s.editSecret(func(secret *corev1.Secret) { secret.Data[key] = slices.Concat(secret.Data[key], data) })
			}

			add("ca.crt", partner.CertPEM())
			await(t, "the partner's CA", func() bool { return holds(s.running()[0].Snapshot().CAs, partner.X509) })
			add(key, partner.Revoke(listed).PEM())
			await(t, "the revocation", func() bool { return refuses(listed) })
			s.rotate()
			assert.True(t, refuses(listed))
			assert.False(t, refuses(other))
		})
	}
}
