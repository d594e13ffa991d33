package rotation_test

import (
	"crypto/x509"
	"encoding/json"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/livecert/livecert/internal/rotation"
	"github.com/livecert/livecert/internal/rotation/format"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
)

// emergency requests an emergency rotation and lets every wait run out.
func (w *world) emergency(r *replica) {
	w.annotate(format.RotateEmergencyAnnotation, w.nextVersion())
	w.idle(r)
}

// applyData sets some keys of the CA's Secret, and leaves the others, as kubectl apply does.
func (w *world) applyData(data map[string][]byte) {
	w.edit(mainName, func(s *corev1.Secret) {
		s.Data = maps.Collect(maps.All(s.Data))
		maps.Copy(s.Data, data)
	})
}

func certgenData(ca, leaf *testcerts.Cert) map[string][]byte {
	return map[string][]byte{"ca": ca.CertPEM(), "cert": leaf.CertPEM(), "key": leaf.KeyPEM()}
}

func TestSecretWithOtherDataIsRefused(t *testing.T) {
	for _, name := range []types.NamespacedName{mainName, extraName} {
		t.Run(name.Name, func(t *testing.T) {
			w := newWorld(t, 1)
			data := map[string][]byte{"password": []byte("hunter2")}
			w.edit(name, func(s *corev1.Secret) { s.Data = maps.Clone(data) })
			r := w.replica(withExtra(newConfig(1)))
			w.idle(r)
			require.Equal(t, data, w.secrets[name].Data)
			require.Contains(t, r.finding(provider.ReasonSecretRefused), `"password"`)
			require.NotContains(t, r.finding(provider.ReasonSecretRefused), "hunter2")

			w.edit(name, func(s *corev1.Secret) { s.Annotations = map[string]string{takeOver: "true"} })
			w.idle(r)
			require.Empty(t, r.finding(provider.ReasonSecretRefused))
			require.Contains(t, w.secrets[name].Data, "tls.key")
			require.Equal(t, data["password"], w.secrets[name].Data["password"])
		})
	}
}

func TestCopyOfOurCADoesNotMakeASecretOurs(t *testing.T) {
	w, _ := started(t, newConfig(1))
	data := map[string][]byte{"ca.crt": w.secrets[mainName].Data["ca.crt"], "password": []byte("hunter2")}
	w.edit(extraName, func(s *corev1.Secret) { s.Data = maps.Clone(data) })
	w.idle(w.replica(withExtra(newConfig(1))))
	require.Equal(t, data, w.secrets[extraName].Data)
}

func TestRestoreBringsBackOnlyOurKeysAndCRLs(t *testing.T) {
	partner := testcerts.NewCA("partner")
	w, r := started(t, withExtra(newConfig(1)))
	for name := range w.secrets {
		w.edit(name, func(s *corev1.Secret) {
			s.Type = corev1.SecretTypeBasicAuth
			s.Data["password"], s.Data["ca.crl"] = []byte("hunter2"), partner.Revoke().PEM()
		})
	}
	w.sync(r)
	require.Empty(t, r.finding(provider.ReasonSecretRefused))
	clear(w.secrets)
	w.sync(r)
	w.after(time.Second, r)
	require.Len(t, w.secrets, 2)
	for _, secret := range w.secrets {
		require.NotContains(t, secret.Data, "password")
		require.Contains(t, secret.Data, "ca.crl")
		require.Equal(t, corev1.SecretTypeTLS, secret.Type, "the API server refuses that type without its keys")
	}
}

func TestRestoreOfAnEmptiedSecretLiftsNoRevocation(t *testing.T) {
	crl := testcerts.NewCA("partner").Revoke().PEM()
	w, r := started(t, newConfig(1))
	w.applyData(map[string][]byte{"ca.crl": crl})
	w.sync(r)
	w.edit(mainName, func(s *corev1.Secret) { s.Data = nil })
	require.Equal(t, reasons{restored}, w.after(0, r))
	require.Equal(t, crl, r.memory.Served().CRLs["ca.crl"])

	w.edit(mainName, func(s *corev1.Secret) { delete(s.Data, "ca.crl") })
	require.Empty(t, w.after(0, r), "to remove it from a sound Secret is the user's choice")
}

func TestBanOnAnAdoptedRootEndsOnceItHasLeftTheBundles(t *testing.T) {
	root := caLasting(day, 3650*day)
	w, r := withSharedBundle(t, root.X509)
	w.inherit(root)
	w.sync(r)
	w.emergency(r)
	require.NotContains(t, w.bundle(1), root.X509)

	w.add(1, root.X509)
	w.idle(r)
	require.Contains(t, w.bundle(1), root.X509)

	w.emergency(r)
	require.NotContains(t, w.bundle(1), root.X509, "each emergency removes it once")
}

func TestCertificateUnderOtherKeysIsAdopted(t *testing.T) {
	ca := testcerts.NewCA("certgen")
	leaf := ca.Leaf(host)
	w, r := inherited(t, certgenData(ca, leaf))
	w.setBundle(0, ca.CertPEM())
	w.sync(r)
	require.Equal(t, reasons{adopted, injected}, w.after(time.Second, r))
	require.Equal(t, leaf.X509, r.leaf().Cert())

	w.emergency(r)
	require.Error(t, verify(w.bundle(0), leaf.Chain, w.now()))
	require.Subset(t, w.secrets[mainName].Data, certgenData(ca, leaf))

	// The pair is still in the Secret, and must not come back when nothing else is.
	w.edit(mainName, func(s *corev1.Secret) { s.Data = certgenData(ca, leaf) })
	r = w.replica(r.config)
	w.sync(r)
	require.Contains(t, w.after(3*time.Second, r), created)
	require.Error(t, verify(w.bundle(0), leaf.Chain, w.now()))
}

// Earlier releases made a CA of their own beside such a certificate.
func TestCAOfACertificateUnderOtherKeysLeavesWithTheNextRotation(t *testing.T) {
	for name, isEmergency := range map[string]bool{"ordinary": false, "emergency": true} {
		t.Run(name, func(t *testing.T) {
			ca, other := testcerts.NewCA("certgen"), testcerts.NewCA("another server's")
			w, r := withSharedBundle(t, ca.X509)
			w.add(0, ca.X509, other.X509)
			w.idle(r)
			w.applyData(certgenData(ca, ca.Leaf(host)))
			w.applyData(map[string][]byte{"theirs": other.Leaf("db.shop.svc").CertPEM()})
			w.idle(r)
			require.Contains(t, w.bundle(0), ca.X509)

			if isEmergency {
				w.emergency(r)
			} else {
				w.rotate(r)
			}
			require.ElementsMatch(t, append(w.state().Published(), other.X509), w.bundle(0))
			require.Equal(t, !isEmergency, slices.ContainsFunc(w.bundle(1), ca.X509.Equal))
		})
	}
}

func TestEmergencyWaitsForMountsOfExtraCertificates(t *testing.T) {
	for overlap, wait := range map[time.Duration]time.Duration{time.Hour: 2 * time.Minute, time.Minute: time.Minute, time.Second: 10 * time.Second} {
		c := withExtra(newConfig(1))
		c.Overlap = overlap
		w, r := started(t, c)
		w.annotate(format.RotateEmergencyAnnotation, "1")
		w.sync(r)
		for _, step := range []rotation.Reason{promoted, pruned} {
			require.WithinDuration(t, w.now().Add(wait), w.inspect().Rotation.At, 0)
			w.requireForetold(w.now().Add(wait), step, r)
		}
		require.Equal(t, c.Settle, w.inspect().Settle)
	}
}

// requireManaged checks that r repairs bundles and meets requests.
func (w *world) requireManaged(r *replica) {
	for _, ca := range w.state().Published() {
		require.NotContains(w.t, w.state().Retired, id(&testcerts.Cert{X509: ca}))
	}
	w.setBundle(0, nil)
	require.Contains(w.t, w.after(0, r), injected)
	w.idle(r)
	old := w.state().Signer.Cert()
	w.rotate(r)
	require.NotContains(w.t, w.bundle(0), old)
}

func TestRetiredCAIsAdoptedAgain(t *testing.T) {
	for name, withKey := range map[string]bool{"with its key": true, "without its key": false} {
		t.Run(name, func(t *testing.T) {
			ca := caLasting(day, 3650*day)
			data := foreignData(ca, ca.Leaf(host), withKey)
			w, r := inherited(t, maps.Clone(data))
			w.idle(r)
			w.rotate(r)

			w.applyData(data)
			r = w.replica(r.config)
			w.sync(r)
			w.after(3*time.Second, r)
			require.Contains(t, w.state().Published(), ca.X509)
			w.requireManaged(r)
		})
	}
}

func TestCAOfASecretThatAnotherIssuerReplacedLeavesTheBundles(t *testing.T) {
	w, r := started(t, newConfig(1))
	w.inherit(caLasting(day, 3650*day))
	w.idle(w.replica(r.config))
	require.Equal(t, w.state().Published(), w.bundle(0))
}

func TestCAThatAnEmergencyRetiredNeedsAHandOver(t *testing.T) {
	for name, withKey := range map[string]bool{"with its key": true, "without its key": false} {
		t.Run(name, func(t *testing.T) {
			ca := caLasting(day, 3650*day)
			data := foreignData(ca, ca.Leaf(host), withKey)
			w, r := inherited(t, maps.Clone(data))
			w.annotate(takeOver, "true") // The first hand-over must not count for a second.
			w.sync(r)
			w.emergency(r)

			w.applyData(data)
			require.Equal(t, reasons{restored}, w.after(0, r), "a replica that remembers the Secret puts it back")
			w.applyData(data)
			r = w.replica(r.config)
			w.idle(r)
			require.NotContains(t, w.bundle(0), ca.X509)
			require.Nil(t, r.leaf())
			require.Contains(t, r.finding(provider.ReasonSecretRefused), takeOver)

			w.annotate(takeOver, "true")
			w.sync(r)
			require.Contains(t, w.bundle(0), ca.X509)
			w.edit(mainName, func(s *corev1.Secret) { delete(s.Annotations, takeOver) })
			w.requireManaged(r)
		})
	}
}

func TestSecretThatRetiresItsOwnSignerHeals(t *testing.T) {
	for name, isAdopted := range map[string]bool{"adopted": true, "made by the rotator": false} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 1)
			if isAdopted {
				w.inherit(caLasting(day, 3650*day))
			}
			w.sync(w.replica(newConfig(1)))
			signer := w.state().Signer.Cert()
			w.edit(mainName, func(s *corev1.Secret) {
				var record map[string]any
				require.NoError(t, json.Unmarshal(s.Data["livecert.json"], &record))
				record["retired"] = []any{record["signer"]}
				var err error
				s.Data["livecert.json"], err = json.Marshal(record)
				require.NoError(t, err)
			})

			r := w.replica(newConfig(1))
			w.sync(r)
			w.after(3*time.Second, r)
			require.Equal(t, isAdopted, signer.Equal(w.state().Signer.Cert()), "the rotator's own CAs never come back")
			w.requireManaged(r)
		})
	}
}

func TestLeafLifetimeHoldsUnderAnAdoptedCA(t *testing.T) {
	ca := caLasting(day, 3650*day)
	w, r := inherited(t, foreignData(ca, ca.Leaf(host), true))
	r.config.LeafLifetime = day
	r.config.Main.Hosts = append(r.config.Main.Hosts, "added.shop.svc")
	require.Equal(t, reasons{adopted, issued}, w.after(0, r))
	require.Equal(t, day, r.leaf().Cert().NotAfter.Sub(w.now()))
	require.Equal(t, reasons{issued}, w.after(16*time.Hour, r))
}

func TestPodThatStartsDuringAWaitWritesNothing(t *testing.T) {
	w, first := inPhase(t, provider.PhasePromoted)
	c := first.config
	for range 8 {
		r := w.replica(c)
		require.Empty(t, w.after(0, r))
		require.Empty(t, w.after(c.Overlap/2, r))
	}
	r := w.replica(c)
	w.sync(r)
	require.Contains(t, r.finding(provider.ReasonRotationOverdue), "stays up for 1h0m0s")
	require.Contains(t, w.after(c.Overlap, r), pruned)
}

func TestStoredCheckpointIsIgnoredAndDropped(t *testing.T) {
	w, r := started(t, newConfig(1))
	w.applyData(map[string][]byte{"livecert-checkpoint.json": []byte(releasedCheckpoint)})
	require.Empty(t, w.after(day, r))
	require.Equal(t, reasons{issued}, w.after(20*day, r))
	require.NotContains(t, w.secrets[mainName].Data, "livecert-checkpoint.json")
}

// certControllerCA has the form by which cert-controller recognises its CA.
func certControllerCA() *testcerts.Cert {
	ca := testcerts.NewCAFrom(testcerts.Spec{CommonName: "old-ca", KeyType: testcerts.RSA, NotAfter: time.Now().Add(3650 * day)})
	return ca.Reissue(ca, func(c *x509.Certificate) { c.DNSNames = []string{"old-ca"} })
}
