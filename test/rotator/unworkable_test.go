package rotator_test

import (
	"crypto/x509"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/rotator"
)

func constrainedCA(domain string) *testcerts.Cert {
	ca := testcerts.NewCA("constrained")
	return ca.Reissue(ca, func(c *x509.Certificate) { c.PermittedDNSDomains = []string{domain} })
}

func secretData(ca, cert *testcerts.Cert) map[string][]byte {
	return map[string][]byte{"tls.crt": cert.CertPEM(), "tls.key": cert.KeyPEM(), "ca.crt": ca.CertPEM()}
}

func TestWhatCannotWorkIsReplacedAtOnce(t *testing.T) {
	t.Parallel()
	root := testcerts.NewCA("root")
	for name, inherited := range map[string]func(*scene) map[string][]byte{
		"a CA that may not sign for the names": func(*scene) map[string][]byte {
			ca := constrainedCA("corp.example")
			data := secretData(ca, ca.Leaf(serviceName))
			data["ca.key"] = ca.KeyPEM()
			return data
		},
		"a certificate for another namespace": func(*scene) map[string][]byte {
			return secretData(root, root.Leaf(serviceName, serviceName+".staging", serviceName+".staging.svc"))
		},
		"an expired intermediate": func(s *scene) map[string][]byte {
			expired := root.Reissue(root.Intermediate("expired"), func(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Minute) })
			return secretData(root, expired.Leaf(s.host()))
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := parallelScene(t, func(o *rotator.Options) { o.Settle, o.Overlap = time.Hour, time.Hour })
			data := inherited(s)
			s.create(&corev1.Secret{ObjectMeta: s.meta(secretName), Data: data})
			s.setBundle(data["ca.crt"])

			r := s.start()
			s.admit()
			s.awaitHealthy(r)
			s.requireNoFailure(1)
		})
	}
}

// The CA permits the name that the API server calls, but not the Service's short ones.
func TestConstrainedCAThatWorksIsReplacedWithoutAFailure(t *testing.T) {
	s := parallelScene(t)
	ca := constrainedCA("svc")
	data := secretData(ca, ca.Leaf(s.host()))
	data["ca.key"] = ca.KeyPEM()
	oldReplica := s.predecessor(data, ca.CertPEM())
	s.admit()

	r := s.startReady(2)
	oldReplica.Stop()
	s.awaitReplaced(ca.X509)
	require.NoError(t, leaf(r).VerifyHostname(serviceName))
	s.requireNoFailure(2)
}
