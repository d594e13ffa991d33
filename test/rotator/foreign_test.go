package rotator_test

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/rotator"
)

func pairData(cert *testcerts.Cert) map[string][]byte {
	return map[string][]byte{"tls.crt": cert.CertPEM(), "tls.key": cert.KeyPEM()}
}

// awaitLeftAlone waits for the report of what a Secret holds, and checks that nothing writes it.
func (s *scene) awaitLeftAlone(r provider.CertificateProvider, secret *corev1.Secret, content string) {
	s.t.Helper()
	name := secret.Name
	s.awaitProblem(r, "secret "+s.ns+"/"+name+": it holds "+content)
	s.awaitProblem(r, "kubectl -n "+s.ns+" annotate secret "+name+" --overwrite livecert/take-over=true")
	s.awaitEvent(corev1.EventTypeWarning, "SecretRefused")
	s.awaitDecisions()
	require.Equal(s.t, secret.ResourceVersion, s.secretNamed(name).ResourceVersion)
}

func (s *scene) handOver(name string) {
	s.t.Helper()
	s.editSecretNamed(name, func(secret *corev1.Secret) {
		metav1.SetMetaDataAnnotation(&secret.ObjectMeta, "livecert/take-over", "true")
	})
}

func TestSomeoneElsesKeyIsLeftUntilItIsHandedOver(t *testing.T) {
	t.Parallel()
	root := testcerts.NewCA("company root")
	shop := root.Leaf("shop.example.com")
	block, _ := pem.Decode(shop.KeyPEM())
	encrypted := pem.EncodeToMemory(&pem.Block{Type: "ENCRYPTED PRIVATE KEY", Bytes: bytes.Repeat([]byte{0xa5}, 150)})
	const forShop = `a certificate for "shop.example.com" and a key`
	for name, c := range map[string]struct {
		data    map[string][]byte
		content string
	}{
		"an Ingress's certificate": {pairData(shop), forShop},
		"a wildcard":               {pairData(root.Leaf("*.example.com")), `a certificate for "*.example.com" and a key`},
		"a CA issuer's pair":       {pairData(root), `the CA "CN=company root" and a key`},
		"an encrypted key":         {map[string][]byte{"tls.crt": shop.CertPEM(), "tls.key": encrypted}, forShop},
		"a key in tls.crt":         {map[string][]byte{"tls.crt": append(shop.CertPEM(), shop.KeyPEM()...)}, forShop},
		"a DER key alone":          {map[string][]byte{"tls.key": block.Bytes}, "a key in tls.key"},
		"a CA and its key":         {map[string][]byte{"ca.crt": root.CertPEM(), "ca.key": root.KeyPEM()}, `the CA "CN=company root" and its key`},
		"an encrypted CA key":      {map[string][]byte{"ca.crt": root.CertPEM(), "ca.key": encrypted}, "a key in ca.key"},
		"a bundle of client CAs":   {map[string][]byte{"ca.crt": root.CertPEM()}, `the CA "CN=company root"`},
	} {
		t.Run(name, func(t *testing.T) {
			s := parallelScene(t, quickly, func(o *rotator.Options) { o.DNSNames = []string{"hook.example.com"} })
			secret := &corev1.Secret{ObjectMeta: s.meta(secretName), Data: c.data}
			s.create(secret)
			r := s.start()
			s.awaitLeftAlone(r, secret, c.content)
			require.Error(t, r.Ready(nil))
			assert.Empty(t, s.bundle())

			s.handOver(secretName)
			s.awaitHealthy(r)
			s.awaitNoWarning(r)
			assert.NotContains(t, leaf(r).DNSNames, "shop.example.com")
		})
	}
}

// The company's root signs for the Ingress too, so its signature is no evidence.
func TestSomeoneElsesKeyInAnExtraSecret(t *testing.T) {
	s := parallelScene(t, quickly, withExtraCertificates)
	root := testcerts.NewCA("company root")
	s.inherit(root)
	ingress := &corev1.Secret{ObjectMeta: s.meta("metrics"), Data: secretData(root, root.Leaf("shop.example.com"))}
	s.create(ingress)
	r := s.startReady(1)
	assert.Len(t, r.Snapshot().Certificates, 2, "it is not served")
	s.rotate()
	s.awaitLeftAlone(r, ingress, `a certificate for "shop.example.com"`)

	s.handOver("metrics")
	await(t, "our certificate", func() bool {
		return slices.Equal([]string{"metrics.test"}, parse(s.secretNamed("metrics").Data["tls.crt"])[0].DNSNames)
	})
	s.awaitHealthy(r)
}

func TestExtraCertificateFromAnAdoptedCAMayBeRenamed(t *testing.T) {
	s := parallelScene(t, quickly, withExtraCertificates)
	s.inherit(testcerts.NewCA("company root"))
	s.startReady(1).stop()
	s.options.Certificates[0].DNSNames = []string{"renamed.test"}
	s.start()
	await(t, "the new name", func() bool {
		return parse(s.secretNamed("metrics").Data["tls.crt"])[0].VerifyHostname("renamed.test") == nil
	})
}

func TestKeyThatIsPutIntoOurSecretIsLeft(t *testing.T) {
	s := parallelScene(t)
	r := s.startReady(1)
	s.admit()
	signer := s.signer()
	s.editSecret(func(secret *corev1.Secret) {
		maps.Copy(secret.Data, pairData(testcerts.NewCA("public").Leaf("shop.example.com")))
	})
	s.awaitLeftAlone(r, s.secret(), `a certificate for "shop.example.com"`)
	s.awaitCalls()

	s.handOver(secretName)
	s.awaitEvent(corev1.EventTypeNormal, "Restored")
	s.awaitHealthy(r)
	assert.Equal(t, signer, s.signer())
	s.requireNoFailure(1)
}

func TestWhatIsNobodyElsesNeedsNoHandOver(t *testing.T) {
	t.Parallel()
	ca := testcerts.NewCA("genCA")
	everywhere := func(text string) func(*scene) map[string][]byte {
		return func(*scene) map[string][]byte {
			return map[string][]byte{"tls.crt": []byte(text), "tls.key": []byte(text), "ca.crt": []byte(text), "ca.key": []byte(text)}
		}
	}
	for name, data := range map[string]func(*scene) map[string][]byte{
		"a sentence":     everywhere("This is replaced by the operator when it starts for the first time.\n"),
		"an empty block": everywhere("-----BEGIN PRIVATE KEY-----\nPLACEHOLDER\n-----END PRIVATE KEY-----\n"),
		"our name, but expired": func(s *scene) map[string][]byte {
			return pairData(ca.Reissue(ca.Leaf(s.host()), func(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Minute) }))
		},
		"cert-controller with other keys": func(s *scene) map[string][]byte {
			data := certControllerData(s.t, s.host())
			return map[string][]byte{"ca.crt": data["ca.crt"], "ca.key": data["ca.key"], "server.crt": data["tls.crt"], "server.key": data["tls.key"]}
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := parallelScene(t, quickly)
			s.create(&corev1.Secret{ObjectMeta: s.meta(secretName), Data: data(s)})
			s.awaitHealthy(s.start())
			s.admit()
		})
	}
}
