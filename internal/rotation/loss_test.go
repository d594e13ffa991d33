package rotation_test

import (
	"crypto/x509"
	"maps"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/livecert/livecert/internal/rotation"
	"github.com/livecert/livecert/internal/rotation/format"
	"github.com/livecert/livecert/provider"
)

// inPhase returns a world whose rotation has reached phase.
func inPhase(t *testing.T, phase provider.Phase) (*world, *replica) {
	w, r := started(t, newConfig(1))
	if phase != provider.PhaseSteady {
		w.annotate(format.RotateAnnotation, "1")
		w.sync(r)
	}
	if phase == provider.PhasePromoted {
		w.after(r.config.Settle, r)
	}
	require.Equal(t, phase, w.state().Phase())
	return w, r
}

var phases = []provider.Phase{provider.PhaseSteady, provider.PhaseStaged, provider.PhasePromoted}

func TestDamageToAnyKeyIsRestored(t *testing.T) {
	for _, phase := range phases {
		w, r := inPhase(t, phase)
		sound := w.secrets[mainName].Data
		damages := map[string]func(map[string][]byte){"all": func(data map[string][]byte) { clear(data) }}
		for key := range sound {
			if key == "cross.crt" {
				continue // tls.crt has a copy.
			}
			damages[key+" removed"] = func(data map[string][]byte) { delete(data, key) }
			damages[key+" cut"] = func(data map[string][]byte) { data[key] = data[key][:len(data[key])-40] }
		}
		for name, damage := range damages {
			w.edit(mainName, func(s *corev1.Secret) { damage(s.Data) })
			require.Equal(t, reasons{restored}, w.after(0, r), "%s, %s", phase, name)
			got, want := maps.Clone(w.secrets[mainName].Data), maps.Clone(sound)
			delete(got, "livecert.json")
			delete(want, "livecert.json")
			require.Equal(t, want, got, "%s, %s", phase, name)
			require.Equal(t, phase, w.state().Phase())
		}
	}
}

func TestDeletedSecretIsRestoredAndThenRotated(t *testing.T) {
	for _, phase := range phases {
		t.Run(string(phase), func(t *testing.T) {
			w, r := inPhase(t, phase)
			w.edit(mainName, func(s *corev1.Secret) { s.Labels = map[string]string{"owner": "helm"} })
			w.sync(r)
			before := w.state()
			delete(w.secrets, mainName)

			newcomer := w.replica(r.config)
			require.Empty(t, w.after(0, newcomer, r))
			require.Equal(t, restored, w.after(time.Second, newcomer, r)[0])
			require.Equal(t, before.Leaf.CertPEM, newcomer.leaf().CertPEM)
			require.Equal(t, "helm", w.secrets[mainName].Labels["owner"])

			for range 4 {
				w.after(r.config.Overlap, newcomer, r)
			}
			require.Equal(t, before.Generation+1, w.state().Generation, "no key of the deleted Secret may stay")
			require.Equal(t, []*x509.Certificate{w.state().Signer.Cert()}, w.bundle(0))
		})
	}
}

func TestSecretReplacedByAPlaceholderCountsAsDeleted(t *testing.T) {
	w, r := started(t, newConfig(1))
	delete(w.secrets, mainName)
	w.edit(mainName, func(*corev1.Secret) {})
	require.Equal(t, reasons{restored, staged, injected}, w.after(0, r))
}

func TestStaleReplicaDoesNotRestoreARevokedCA(t *testing.T) {
	for _, phase := range phases {
		t.Run(string(phase), func(t *testing.T) {
			w, stale := inPhase(t, phase)
			revoked := w.state().Published()[0]
			if phase == provider.PhasePromoted {
				revoked = w.state().Previous[0]
			}
			r := w.replica(stale.config)
			w.sync(r)
			if phase == provider.PhaseSteady {
				w.rotate(r)
			}
			w.after(r.config.Settle, r)
			w.after(r.config.Overlap, r)
			require.NotContains(t, w.bundle(0), revoked)

			delete(w.secrets, mainName)
			w.sync(stale)
			w.after(time.Minute, stale)
			require.NotContains(t, w.state().Published(), revoked)
			require.NotContains(t, w.bundle(0), revoked)
		})
	}
}

func TestOldCopyOfTheSecretDoesNotBringBackARetiredCA(t *testing.T) {
	w, r := started(t, newConfig(1))
	backup := w.secrets[mainName].Data
	w.rotate(r)
	current := w.bundle(0)
	w.edit(mainName, func(s *corev1.Secret) { s.Data = backup })
	require.Equal(t, reasons{restored}, w.after(0, r))
	require.Equal(t, current, w.state().Published())
}

func TestNewcomerDoesNotBelieveAnOldCopyOfTheSecret(t *testing.T) {
	w, r := started(t, newConfig(1))
	backup, revoked := w.secrets[mainName].Data, w.state().Signer.Cert()
	w.rotate(r)
	w.edit(mainName, func(s *corev1.Secret) { s.Data = backup })

	r = w.replica(r.config)
	require.Empty(t, w.after(0, r))
	require.Empty(t, r.memory.Served().CAs)
	require.Contains(t, r.finding(provider.ReasonSecretLost), "outdated")
	require.Equal(t, reasons{created, injected}, w.after(3*time.Second, r))
	require.True(t, r.ready())
	require.NotContains(t, w.bundle(0), revoked)
}

func TestRestoredSecretGetsTheOwnerThatIsAlive(t *testing.T) {
	ownedBy := func(uid types.UID) *rotation.Config {
		c := newConfig(1)
		c.Owner = &metav1.OwnerReference{APIVersion: "apps/v1", Kind: "Deployment", Name: "operator", UID: uid}
		return c
	}
	w, _ := started(t, ownedBy("dead"))
	w.store(mainName, ownedBy("dead").WithOwner(w.secrets[mainName]))
	r := w.replica(ownedBy("alive"))
	require.Empty(t, w.after(0, r))
	delete(w.secrets, mainName)
	w.sync(r)
	w.after(time.Second, r)
	require.Equal(t, []metav1.OwnerReference{*r.config.Owner}, r.config.WithOwner(w.secrets[mainName]).OwnerReferences)
}

func TestFirstInstallWithAnUnreadableTargetHasLostNothing(t *testing.T) {
	w := newWorld(t, 1)
	r := w.replica(newConfig(1))
	r.unreadable[0] = true
	require.Empty(t, w.after(0, r))
	require.Contains(t, r.finding(provider.ReasonTargetFailed), "denied")
	require.Empty(t, r.finding(provider.ReasonSecretLost))
	require.Equal(t, reasons{created}, w.after(3*time.Second, r))
}

func TestNoRestoreWithoutAReadableTarget(t *testing.T) {
	w, r := started(t, newConfig(1))
	w.edit(mainName, func(s *corev1.Secret) { s.Data = nil })
	r.unreadable[0] = true
	require.Empty(t, w.after(time.Minute, r))
	require.Contains(t, r.finding(provider.ReasonSecretLost), "newer CA cannot be ruled out")
}

func TestUnrelatedCAIsServedOnlyAfterSettle(t *testing.T) {
	w, slow := started(t, newConfig(1))
	own := slow.leaf()
	delete(w.secrets, mainName)

	newcomer := w.replica(slow.config)
	require.Empty(t, w.after(0, newcomer))
	require.Empty(t, w.after(2*time.Second, newcomer), "it must leave time for a restore")
	require.Equal(t, reasons{created, injected}, w.after(time.Second, newcomer))
	require.Equal(t, 2, w.state().Generation)

	w.sync(slow)
	require.Equal(t, reasons{noted}, w.after(slow.config.Settle-1, slow), "the search for lost CAs is over")
	require.Same(t, own, slow.leaf())
	require.Len(t, slow.memory.Served().CAs, 2)
	w.after(1, slow)
	require.Equal(t, newcomer.leaf().CertPEM, slow.leaf().CertPEM)

	require.Empty(t, w.after(slow.config.Overlap-1, slow))
	require.Equal(t, reasons{injected, noted}, w.after(1, slow))
	require.Equal(t, w.state().Published(), w.bundle(0))
}

func TestLostCAStaysWhileAnExtraCertificateNeedsIt(t *testing.T) {
	w, r := started(t, withExtra(newConfig(1)))
	client := r.memory.Served().Extras[0]
	delete(w.secrets, mainName)
	w.denied[extraName] = true
	r = w.replica(r.config)
	for range 4 {
		w.after(2*time.Hour, r)
	}
	require.NoError(t, verify(w.bundle(0), client.Chain, w.now()))
}

func TestExtraCertificateOfALostCAStaysWhileATargetCannotGetTheNewOne(t *testing.T) {
	w, r := started(t, withExtra(newConfig(2)))
	delete(w.secrets, mainName)
	w.targets[1].denied = true
	r = w.replica(r.config)
	for range 4 {
		w.after(time.Minute, r)
	}
	require.NoError(t, verify(w.bundle(1), w.extra().Leaf.Chain, w.now()))

	w.targets[1].denied = false
	w.idle(r)
	require.NoError(t, verify(w.state().Published(), w.extra().Leaf.Chain, w.now()))
}

func TestUninstallIsNotUndone(t *testing.T) {
	w, r := started(t, withExtra(newConfig(2)))
	clear(w.secrets)
	require.Empty(t, w.after(0, r), "the rest of the uninstall is still to come")
	w.targets[0].object, w.targets[1].object = nil, nil
	require.Empty(t, w.after(time.Hour, r))
	require.Contains(t, r.finding(provider.ReasonSecretLost), "every required target is gone")
	require.True(t, r.ready())

	w.setBundle(0, nil)
	require.Equal(t, restored, w.after(0, r)[0], "a reinstall brings it back")
}

func TestRestoreOfAnEarlierPhaseRestartsOverlap(t *testing.T) {
	w, lagging := inPhase(t, provider.PhaseStaged)
	r := w.replica(lagging.config)
	w.sync(r)
	require.Equal(t, reasons{promoted}, w.after(r.config.Settle, r))

	// Unseen by r, the old leaf is stored again, and then replaced again.
	w.edit(mainName, func(s *corev1.Secret) { s.Data = nil })
	require.Equal(t, reasons{restored}, w.after(r.config.Overlap/2, lagging))
	require.Equal(t, reasons{promoted}, w.after(r.config.Settle, lagging))

	require.Empty(t, w.after(r.config.Overlap/2, r), "a replica that loaded the old leaf then is under Overlap behind")
}
