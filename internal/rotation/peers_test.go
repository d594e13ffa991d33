package rotation_test

import (
	"crypto/x509"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/livecert/livecert/internal/pki/pemread"
	"github.com/livecert/livecert/internal/testing/testcerts"
)

func TestCRLInTheSecretOutlastsARotation(t *testing.T) {
	ca, partner := caLasting(day, 3650*day), testcerts.NewCA("partner")
	crl := partner.Revoke(partner.Leaf("listed")).PEM()
	for _, withKey := range []bool{true, false} {
		data := foreignData(ca, ca.Leaf(host), withKey)
		data["ca.crt"] = slices.Concat(data["ca.crt"], partner.CertPEM(), crl)
		w, _ := inherited(t, data)
		r := w.replica(withExtra(newConfig(1)))
		w.idle(r)
		w.rotate(r)
		for _, secret := range w.secrets {
			require.Contains(t, string(secret.Data["ca.crt"]), string(slices.Concat(partner.CertPEM(), crl)))
		}
	}
}

// Without it the bundle would read cleanly, which lifts the revocations of the CRL before.
func TestDamagedCRLOutlastsARotation(t *testing.T) {
	ca, partner := caLasting(day, 3650*day), testcerts.NewCA("partner")
	crl := string(partner.Revoke(partner.Leaf("listed")).PEM())
	_, headless, _ := strings.Cut(crl, "\n")
	for name, damaged := range map[string]string{
		"bad base64":  strings.Replace(crl, "\n", "\n!", 1),
		"truncated":   crl[:len(crl)/2],
		"no BEGIN":    headless,
		"text before": "crl: " + crl,
	} {
		t.Run(name, func(t *testing.T) {
			data := foreignData(ca, ca.Leaf(host), true)
			data["ca.crt"] = slices.Concat(data["ca.crt"], partner.CertPEM(), []byte(damaged))
			w, r := inherited(t, data)
			w.idle(r)
			for range 2 {
				w.rotate(r)
				bundle := w.secrets[mainName].Data["ca.crt"]
				require.Equal(t, 1, strings.Count(string(bundle), strings.TrimSpace(damaged)))
				read, err := pemread.ReadTrust(pemread.Input{Data: r.memory.Served().CRLs["ca.crt"]})
				require.True(t, err != nil || len(read.BadCRLs) > 0, "the damage still shows")
				require.Len(t, r.memory.Served().CAs, 2)
			}
		})
	}
}

func TestTrustDoesNotHangOnThePair(t *testing.T) {
	ca, partner, next := testcerts.NewCA("ca"), testcerts.NewCA("partner"), testcerts.NewCA("next")
	crl := next.Revoke(next.Leaf("listed")).PEM()
	for name, key := range map[string][]byte{"mismatched": next.KeyPEM(), "refused by the targets": nil} {
		t.Run(name, func(t *testing.T) {
			leaf := ca.Leaf(host)
			w, r := inherited(t, foreignData(ca, leaf, false))
			w.edit(mainName, func(s *corev1.Secret) {
				metav1.SetMetaDataAnnotation(&s.ObjectMeta, "cert-manager.io/certificate-name", "webhook")
				s.Data["ca.crt"] = slices.Concat(ca.CertPEM(), partner.CertPEM())
			})
			w.after(0, r)
			require.Len(t, r.memory.Served().CAs, 2)

			w.edit(mainName, func(s *corev1.Secret) {
				s.Data = foreignData(next, next.Leaf(host), false)
				if s.Data["ca.crl"] = crl; key != nil {
					s.Data["tls.key"] = key
				}
			})
			w.after(0, r)
			require.Equal(t, []*x509.Certificate{next.X509, ca.X509}, r.memory.Served().CAs, "the partner is out at once")
			require.Equal(t, crl, r.memory.Served().CRLs["ca.crl"])
			w.after(3*time.Minute, r)
			require.Equal(t, []*x509.Certificate{next.X509}, r.memory.Served().CAs)
			require.Equal(t, leaf.CertPEM(), r.leaf().CertPEM)
		})
	}
}

func TestReplacingAnExpiredCertificateKeepsAPartnersCA(t *testing.T) {
	ca, partner := caLasting(10*day, 3650*day), testcerts.NewCA("partner")
	expired := ca.Issue(testcerts.Spec{Hosts: []string{host}, NotBefore: time.Now().Add(-2 * day), NotAfter: time.Now().Add(-day)})
	theirs := slices.Concat(partner.CertPEM(), partner.Revoke(partner.Leaf("listed")).PEM())
	data := foreignData(ca, expired, false)
	data["ca.crt"] = slices.Concat(data["ca.crt"], theirs)
	w, r := inherited(t, data)

	w.idle(r)
	require.True(t, r.ready())
	require.Contains(t, string(w.secrets[mainName].Data["ca.crt"]), string(theirs))
	require.NotContains(t, string(w.secrets[mainName].Data["ca.crt"]), string(ca.CertPEM()))
}
