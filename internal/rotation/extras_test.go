package rotation_test

import (
	"crypto/x509"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/rotation"
	"github.com/livecert/livecert/internal/rotation/format"
	"github.com/livecert/livecert/internal/rotation/issue"
	"github.com/livecert/livecert/internal/testing/testcerts"
)

const extraHost = "second.shop.svc"

func withServerExtra(c *rotation.Config) *rotation.Config {
	c.Extras = []issue.Subject{{Secret: extraName, Hosts: []string{extraHost}, Usages: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}}}
	return c
}

func (w *world) extra() *format.Secret { return newConfig(0).ReadExtra(w.secrets[extraName]) }

func TestWriterOfAnExtraSecretCannotChooseItsNames(t *testing.T) {
	w, r := started(t, withExtra(newConfig(1)))
	hooks := w.targets[0].object
	hooks.Bundles = append(hooks.Bundles, target.NewBundle("theirs", "other.example", nil))
	planted := testcerts.NewCA("theirs").Leaf(host, "other.example")
	w.edit(extraName, func(s *corev1.Secret) { s.Data["tls.crt"], s.Data["tls.key"] = planted.CertPEM(), planted.KeyPEM() })

	require.Equal(t, reasons{issued}, w.after(0, r), "nor may it choose the entries that get the CA")
	require.Empty(t, w.extra().Leaf.Cert().DNSNames)
	require.Equal(t, []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}, w.extra().Leaf.Cert().ExtKeyUsage)
}

func TestReplicasOfARolloutAgreeOnExtraNames(t *testing.T) {
	w, old := started(t, withServerExtra(newConfig(1)))
	c := withServerExtra(newConfig(1))
	c.Extras[0].Hosts = []string{"added.example"}
	require.Equal(t, reasons{issued}, w.after(0, old, w.replica(c)))
	w.edit(extraName, func(s *corev1.Secret) { s.Data = nil })
	require.Equal(t, reasons{issued}, w.after(0, old))
	require.Equal(t, []string{extraHost, "added.example"}, w.extra().Leaf.Cert().DNSNames)
}

func TestNotReadyWithoutAnExtraCertificate(t *testing.T) {
	for name, trusted := range map[string]bool{"the lost CA is still trusted": true, "reinstalled": false} {
		t.Run(name, func(t *testing.T) {
			w, r := started(t, withServerExtra(newConfig(1)))
			delete(w.secrets, mainName)
			if !trusted {
				w.setBundle(0, nil)
			}
			r = w.replica(r.config)
			w.sync(r)
			require.Contains(t, w.after(3*time.Second, r), created)
			if trusted {
				require.ErrorContains(t, r.memory.Served().NotReady, extraName.String())
				w.after(r.config.Settle, r)
			}
			require.True(t, r.ready())
			require.NoError(t, verify(w.bundle(0), r.memory.Served().Extras[0].Chain, w.now()))
		})
	}
}

func TestExtraCertificateWithoutCAKeyIsReplacedAfterOverlap(t *testing.T) {
	ca := testcerts.NewCA("genCA")
	leaf := ca.Leaf(extraHost)
	w, _ := inherited(t, foreignData(ca, ca.Leaf(host), false))
	w.edit(extraName, func(s *corev1.Secret) { s.Data = foreignData(ca, leaf, false) })
	r := w.replica(withServerExtra(newConfig(1)))
	w.sync(r)
	require.True(t, r.ready())
	mounted := w.extra().CAs

	require.Empty(t, w.after(r.config.Overlap-1, r))
	require.Equal(t, leaf.CertPEM(), w.extra().Leaf.CertPEM)
	require.Equal(t, reasons{promoted, issued}, w.after(1, r))
	require.NoError(t, verify(mounted, w.extra().Leaf.Chain, w.now()))
}

func TestNewcomerLeavesTimeForARestoreWithoutTargets(t *testing.T) {
	w, r := started(t, withExtra(newConfig(0)))
	delete(w.secrets, mainName)
	newcomer := w.replica(r.config)
	require.Empty(t, w.after(0, r, newcomer))
	require.Equal(t, restored, w.after(time.Second, newcomer, r)[0])
}
