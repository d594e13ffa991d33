package rotation_test

import (
	"crypto/x509"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/livecert/livecert/internal/rotation"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
)

const takeOver = "livecert/take-over"

// inherited returns a world whose Secret and target someone else has filled.
func inherited(t *testing.T, data map[string][]byte) (*world, *replica) {
	w := newWorld(t, 1)
	w.edit(mainName, func(s *corev1.Secret) { s.Data = data })
	w.setBundle(0, data["ca.crt"])
	return w, w.replica(newConfig(1))
}

func caLasting(age, remaining time.Duration) *testcerts.Cert {
	return testcerts.NewCAFrom(testcerts.Spec{CommonName: "inherited", NotBefore: time.Now().Add(-age), NotAfter: time.Now().Add(remaining)})
}

func TestAdoptedCAStaysByteForByte(t *testing.T) {
	ca := certControllerCA()
	data := foreignData(ca, ca.Leaf("old.example"), true)
	data["ca.crt"] = append([]byte("# as they wrote it\n"), data["ca.crt"]...)
	w, r := inherited(t, data)
	w.annotate(takeOver, "true")

	require.Equal(t, reasons{adopted, issued}, w.after(0, r))
	require.Equal(t, data["ca.crt"], w.secrets[mainName].Data["ca.crt"])
	require.Equal(t, data["ca.key"], w.secrets[mainName].Data["ca.key"])
	leaf := r.leaf().Cert()
	require.Equal(t, []string{"old.example", host}, leaf.DNSNames)
	require.Contains(t, leaf.ExtKeyUsage, x509.ExtKeyUsageClientAuth, "the old replicas check their usages")
	require.Equal(t, 365*day, leaf.NotAfter.Sub(w.now()), "they replace a leaf with under 90 days left")

	w.rotate(r)
	require.NotContains(t, w.bundle(0), ca.X509)
}

func TestAdoptedCAIsNotReplacedForADay(t *testing.T) {
	for name, test := range map[string]struct{ remaining, stagedAfter time.Duration }{
		"old":      {100 * day, day},
		"expiring": {day, 0},
	} {
		t.Run(name, func(t *testing.T) {
			ca := caLasting(900*day, test.remaining)
			w, r := inherited(t, foreignData(ca, ca.Leaf(host), true))
			if test.stagedAfter > 0 {
				require.NotContains(t, w.after(0, r), staged)
				r = w.replica(r.config) // The day outlasts a restart.
				require.NotContains(t, w.after(test.stagedAfter-time.Second, r), staged)
			}
			require.Contains(t, w.after(time.Second, r), staged)
		})
	}
}

func TestCAThatAnOldReplicaRegeneratesIsAdoptedInTurn(t *testing.T) {
	first, second := caLasting(day, 3650*day), caLasting(day, 3650*day)
	w, r := inherited(t, foreignData(first, first.Leaf(host), true))
	w.sync(r)
	w.edit(mainName, func(s *corev1.Secret) {
		for key, value := range foreignData(second, second.Leaf(host), true) {
			s.Data[key] = value
		}
	})
	w.setBundle(0, second.CertPEM())
	require.Equal(t, reasons{adopted}, w.after(0, r))
	require.NoError(t, verify(w.bundle(0), r.leaf().Chain, w.now()), "its own leaf is of no use any more")
}

func TestCertificateWithoutCAKeyIsReplacedAfterOverlap(t *testing.T) {
	root, bystander := testcerts.NewCA("root"), testcerts.NewCA("bystander")
	for name, test := range map[string]struct {
		leaf *testcerts.Cert
		cas  []byte
	}{
		"with its CA":      {root.Intermediate("intermediate").Leaf(host), testcerts.Bundle(bystander, root)},
		"without a ca.crt": {root.Leaf(host), nil},
		"self-signed":      {testcerts.SelfSigned(testcerts.Spec{Hosts: []string{host}}), nil},
	} {
		t.Run(name, func(t *testing.T) {
			w, r := inherited(t, map[string][]byte{"tls.crt": test.leaf.CertPEM(), "tls.key": test.leaf.KeyPEM(), "ca.crt": test.cas})
			w.setBundle(0, nil)
			require.Equal(t, reasons{adopted, injected}, w.after(0, r))
			require.True(t, r.ready())
			require.NoError(t, verify(w.bundle(0), test.leaf.Chain, w.now()))
			require.NotContains(t, w.bundle(0), bystander.X509, "that would widen what the API server trusts")

			require.Empty(t, w.after(r.config.Overlap-1, r))
			require.Equal(t, test.leaf.CertPEM(), r.leaf().CertPEM)
			require.Equal(t, reasons{promoted}, w.after(1, r))
			require.Equal(t, w.state().Leaf.CertPEM, r.leaf().CertPEM)
			require.Equal(t, reasons{pruned, injected}, w.after(r.config.Overlap, r))
			require.Equal(t, w.state().Published(), w.bundle(0))
			require.Equal(t, test.cas != nil, slices.ContainsFunc(w.state().Unrelated, bystander.X509.Equal))
		})
	}
}

func TestWhatCannotWorkIsReplacedAtOnce(t *testing.T) {
	ca := caLasting(day, 3650*day)
	expire := func(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Minute) }
	expired, expiredRoot := ca.Reissue(ca.Intermediate("expired"), expire), ca.Reissue(ca, expire)
	constrained := ca.Reissue(ca, func(c *x509.Certificate) { c.PermittedDNSDomains = []string{"corp.example"} })
	underExpired := expired.Leaf(host)
	forClients := ca.Reissue(ca, func(c *x509.Certificate) { c.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth} })
	for name, data := range map[string]map[string][]byte{
		"other names":                    foreignData(ca, ca.Leaf("placeholder.example"), false),
		"only the short name":            foreignData(ca, ca.Leaf("hook", "hook.staging.svc"), false),
		"expired":                        foreignData(ca, ca.Issue(testcerts.Spec{Hosts: []string{host}, NotAfter: time.Now().Add(-time.Minute)}), false),
		"expired intermediate":           foreignData(ca, underExpired, false),
		"expired intermediate, with key": foreignData(ca, expired.Leaf(host, "hook"), true),
		"expired intermediate, no root":  {"tls.crt": underExpired.CertPEM(), "tls.key": underExpired.KeyPEM()},
		"expired root":                   foreignData(expiredRoot, ca.Intermediate("current").Leaf(host), false),
		"constrained CA":                 foreignData(constrained, constrained.Leaf("www.corp.example"), true),
		"constrained CA, broken leaf":    foreignData(constrained, constrained.Leaf(host, "hook"), true),
		"constrained CA, no leaf":        {"ca.crt": constrained.CertPEM(), "ca.key": constrained.KeyPEM()},
		"CA for clients":                 foreignData(forClients, forClients.Leaf(host), true),
	} {
		t.Run(name, func(t *testing.T) {
			w, r := inherited(t, data)
			w.annotate(takeOver, "true")
			r.config.Main.Hosts = append(r.config.Main.Hosts, "hook")
			w.sync(r)
			require.True(t, r.ready())
			require.Empty(t, r.plan.Conditions)
			roots := x509.NewCertPool()
			roots.AppendCertsFromPEM(w.targets[0].object.Bundles[0].Data)
			_, err := r.leaf().Cert().Verify(x509.VerifyOptions{DNSName: host, Roots: roots})
			require.NoError(t, err)
		})
	}
}

func TestWhatPartlyWorksIsReplacedAfterAWait(t *testing.T) {
	ca := caLasting(day, 3650*day)
	constrained := ca.Reissue(ca, func(c *x509.Certificate) { c.PermittedDNSDomains = []string{"svc"} })
	for name, test := range map[string]struct {
		data   map[string][]byte
		change func(*world, *rotation.Config)
		wait   time.Duration
	}{
		"a name that no target calls": {foreignData(constrained, constrained.Leaf(host), true), func(_ *world, c *rotation.Config) {
			c.Main.Hosts = append(c.Main.Hosts, "hook")
		}, time.Hour},
		"no target that tells the names": {foreignData(ca, ca.Leaf(host), false), func(_ *world, c *rotation.Config) {
			c.Main.Hosts, c.Targets = append(c.Main.Hosts, "hook"), nil
		}, time.Hour},
		"an extra certificate": {foreignData(constrained, constrained.Leaf(host), true), func(_ *world, c *rotation.Config) {
			withServerExtra(c).Extras[0].Hosts = []string{"hook"}
		}, time.Hour},
		"a name that a target calls": {foreignData(ca, ca.Leaf(host), false), func(w *world, c *rotation.Config) {
			c.Main.Hosts, c.Targets = append(c.Main.Hosts, extraHost), newConfig(2).Targets
			w.targets = append(w.targets, &hook{host: extraHost})
			w.setBundle(1, nil)
		}, 10 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			w, r := inherited(t, test.data)
			test.change(w, r.config)
			r = w.replica(r.config)
			w.sync(r)
			require.Empty(t, w.after(test.wait-1, r))
			require.Equal(t, test.data["tls.crt"], r.leaf().CertPEM)
			require.Contains(t, w.after(1, r), promoted)
			require.Len(t, r.leaf().Chain, 1, "no path through the old CA could work")
			require.True(t, r.ready())
			require.Empty(t, slices.DeleteFunc(r.plan.Conditions, func(f provider.Condition) bool { return f.Reason == provider.ReasonNoTargets }))
		})
	}
}

func TestRenewalOfAnAdoptedCertificateIsKeptWhileTheTargetsTrustIt(t *testing.T) {
	ca := caLasting(day, 3650*day)
	w, r := inherited(t, nil)
	w.setBundle(0, ca.CertPEM())
	renew := func(leaf *testcerts.Cert) reasons {
		w.edit(mainName, func(s *corev1.Secret) {
			s.Data = maps.Collect(maps.All(s.Data))
			s.Data["tls.crt"], s.Data["tls.key"] = leaf.CertPEM(), leaf.KeyPEM()
		})
		return w.after(0, r)
	}
	require.Equal(t, reasons{adopted, injected}, renew(ca.Leaf(host)))
	require.Empty(t, renew(ca.Leaf(host)))
	require.Equal(t, reasons{promoted}, renew(testcerts.NewCA("unknown").Leaf(host)))
}

func TestControllerReferenceCountsOnlyWithACertificateOfItsOwn(t *testing.T) {
	parent := metav1.OwnerReference{APIVersion: "example.com/v1", Kind: "Shop", Name: "shop", UID: "1", Controller: ptr.To(true)}
	ca := testcerts.NewCA("theirs")
	w, c := newWorld(t, 1), withExtra(newConfig(1))
	names := []types.NamespacedName{extraName, mainName}
	for _, name := range names {
		w.edit(name, func(s *corev1.Secret) { s.OwnerReferences = []metav1.OwnerReference{parent} })
	}
	r := w.replica(c)
	w.sync(r)
	w.rotate(r)
	require.Empty(t, r.plan.Conditions)

	for _, name := range names {
		w.edit(name, func(s *corev1.Secret) { maps.Copy(s.Data, foreignData(ca, ca.Leaf(host), false)) })
		require.Empty(t, w.after(time.Minute, r))
		require.Contains(t, r.finding(provider.ReasonSecretRefused), name.String()+`: its controller "Shop/shop"`)
	}

	c.Owner = &parent
	r = w.replica(c)
	w.sync(r)
	require.NotEmpty(t, w.after(time.Minute, r))
	require.Empty(t, r.finding(provider.ReasonSecretRefused))
}

func TestRefusedSecretIsServedButNotWritten(t *testing.T) {
	yes := true
	for reason, mark := range map[string]func(*corev1.Secret){
		"cert-manager manages it": func(s *corev1.Secret) {
			metav1.SetMetaDataAnnotation(&s.ObjectMeta, "cert-manager.io/certificate-name", "webhook")
		},
		"--cascade=orphan": func(s *corev1.Secret) {
			s.OwnerReferences = []metav1.OwnerReference{{APIVersion: "cert-manager.io/v1", Kind: "Certificate", Name: "webhook"}}
		},
		"it is immutable":  func(s *corev1.Secret) { s.Immutable = &yes },
		"format version 2": func(s *corev1.Secret) { s.Data["livecert.json"] = []byte(`{"version":2,"signer":{"a":"new shape"}}`) },
	} {
		t.Run(reason, func(t *testing.T) {
			ca := testcerts.NewCA("ca")
			leaf := ca.Leaf(host)
			w, r := inherited(t, foreignData(ca, leaf, true))
			w.edit(mainName, mark)
			require.Empty(t, w.after(0, r))
			require.Empty(t, w.after(time.Hour, r))
			require.Contains(t, r.finding(provider.ReasonSecretRefused), reason)
			require.True(t, r.ready())
			require.Equal(t, leaf.CertPEM(), r.leaf().CertPEM)
		})
	}
}
