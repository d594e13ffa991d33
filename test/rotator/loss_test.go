package rotator_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/livecert/livecert/internal/testing/testcluster"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/rotator"
)

func (s *scene) emptySecret() {
	s.t.Helper()
	s.editSecret(func(secret *corev1.Secret) { secret.Data = map[string][]byte{"tls.crt": {}, "tls.key": {}} })
}

func (s *scene) deleteSecret() {
	s.t.Helper()
	s.delete(&corev1.Secret{ObjectMeta: s.meta(secretName)})
}

// startDuring starts a replica that finds the loss before anyone can restore it.
func (s *scene) startDuring(lose func()) {
	s.t.Helper()
	var held atomic.Bool
	held.Store(true)
	s.holdSecretWrites(func(context.Context) bool { return held.Load() })
	lose()
	newcomer := s.start()
	newcomer.proxy.Intercept(func(ctx context.Context, r testcluster.Request) *metav1.Status {
		// On a slow machine its waitLimit could run out, which is another test.
		if r.IsWrite() && r.Resource == "secrets" {
			<-ctx.Done()
		}
		return nil
	})
	await(s.t, "the newcomer to wait", func() bool { return len(newcomer.Lines("waiting for a replica that remembers it")) > 0 })
	require.Error(s.t, newcomer.Ready(nil))
	held.Store(false)
	s.awaitReady(newcomer)
	newcomer.proxy.Intercept(nil)
}

func TestEmptiedSecretIsRestored(t *testing.T) {
	s := parallelScene(t)
	s.startReady(3)
	s.admit()
	before := s.secret()
	s.startDuring(s.emptySecret)

	restored := func() bool {
		now := s.secret()
		for _, key := range []string{"tls.crt", "tls.key", "ca.crt", "ca.key"} {
			if string(now.Data[key]) != string(before.Data[key]) {
				return false
			}
		}
		return now.UID == before.UID
	}
	require.True(t, restored())
	for _, key := range []string{"tls.crt", "tls.key", "ca.crt", "ca.key"} {
		s.editSecret(func(secret *corev1.Secret) { secret.Data[key] = secret.Data[key][:40] })
		await(t, "the repair of "+key, restored)
	}
	s.awaitEvent(corev1.EventTypeNormal, "Restored")
	s.rotate()
	s.requireNoFailure(2)
}

func TestDeletedSecretIsRestoredAndRotated(t *testing.T) {
	s := parallelScene(t)
	s.startReady(3)
	s.admit()
	old := s.signer()
	s.startDuring(s.deleteSecret)
	s.awaitReplaced(old)

	// Again, in the middle of a rotation.
	old = s.request(rotator.RotateAnnotation)
	await(t, "promotion", func() bool { return !s.signer().Equal(old) })
	exposed := s.signer()
	for _, r := range s.running() {
		await(t, "every replica to know", func() bool { return leaf(r).CheckSignatureFrom(exposed) == nil })
	}
	s.deleteSecret()
	s.awaitReplaced(exposed)
	s.requireNoFailure(4)
}

// Those that remember the Secret cannot reach the API server, so a newcomer mints.
func TestUnrelatedCAIsTakenUpInOrder(t *testing.T) {
	s := parallelScene(t, func(o *rotator.Options) { o.Settle, o.Overlap = 4*time.Second, 2*overlap })
	s.startReady(3)
	s.admit()
	old, veterans := s.signer(), s.running()
	for _, r := range veterans {
		r.proxy.Refuse()
	}
	s.deleteSecret()
	// Its first readiness does not wait for Settle, so it is kept from calls.
	newcomer := s.startUnlisted()
	s.awaitReady(newcomer)
	require.False(t, s.signer().Equal(old))
	require.True(t, holds(s.bundle(), old), "the veterans still need their CA")

	for _, r := range veterans {
		require.NoError(t, r.proxy.Restore())
	}
	await(t, "a veteran to switch", func() bool { return leaf(veterans[0]).CheckSignatureFrom(old) != nil })
	s.enlist(newcomer)
	s.awaitReplaced(old)
	s.requireNoFailure(2)
}

func TestStaleReplicaDoesNotRestoreARevokedCA(t *testing.T) {
	s := parallelScene(t, quickly)
	stale := s.startReady(2)
	stale.proxy.Refuse()
	revoked := s.request(rotator.RotateEmergencyAnnotation)
	await(t, "the revocation", func() bool { return !holds(s.bundle(), revoked) })
	s.replicas[1].stop()
	s.deleteSecret()

	require.NoError(t, stale.proxy.Restore())
	await(t, "a new CA", func() bool { return leaf(stale).CheckSignatureFrom(revoked) != nil })
	assert.False(t, holds(parse(s.secret().Data["ca.crt"]), revoked))
	assert.False(t, holds(s.bundle(), revoked))
}

func TestUninstallIsNotUndone(t *testing.T) {
	t.Parallel()
	// There is no garbage collector here, so each case deletes the Secret itself.
	for name, c := range map[string]struct {
		begin  func(s *scene, owner *corev1.ServiceAccount)
		reason string
	}{
		"owner gone": {func(s *scene, owner *corev1.ServiceAccount) { s.delete(owner) }, "is gone or terminating"},
		"owner terminating": {func(s *scene, owner *corev1.ServiceAccount) {
			owner.Finalizers = []string{"livecert.test/hold"}
			require.NoError(s.t, s.cluster.Client.Update(s.t.Context(), owner))
			s.delete(owner)
		}, "is gone or terminating"},
		"owner replaced": {func(s *scene, owner *corev1.ServiceAccount) {
			s.delete(owner)
			s.create(&corev1.ServiceAccount{ObjectMeta: s.meta(owner.Name)})
		}, "is gone or terminating"},
		"namespace terminating": {func(s *scene, _ *corev1.ServiceAccount) {
			s.delete(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.ns}})
			await(s.t, "the API server to notice", func() bool {
				probe := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: s.ns, GenerateName: "probe-"}}
				return s.cluster.Client.Create(s.t.Context(), probe) != nil
			})
		}, "being terminated"},
		"targets gone": {func(s *scene, _ *corev1.ServiceAccount) { s.delete(s.webhooks()) }, "every required target is gone"},
	} {
		t.Run(name, func(t *testing.T) {
			s := parallelScene(t, quickly)
			owner := s.withOwner()
			r := s.startReady(1)
			s.deleteSecret()
			await(t, "a restore while it is installed", func() bool { return phaseOf(s.secret()) == provider.PhaseSteady && s.writes("secrets") == 2+3 })

			c.begin(s, owner)
			s.deleteSecret()
			s.awaitProblem(r, c.reason)
			assert.Empty(t, s.secret().UID)
			assert.NoError(t, r.Ready(nil), "it serves until it is stopped")
		})
	}
}

func TestDowntimePastExpiry(t *testing.T) {
	s := parallelScene(t, quickly, func(o *rotator.Options) { o.CALifetime = 6 * time.Second })
	s.startReady(1).stop()
	expired := s.signer()
	for _, ca := range parse(s.secret().Data["ca.crt"]) {
		time.Sleep(time.Until(ca.NotAfter.Add(time.Second)))
	}

	s.options.CALifetime = 0
	s.startReady(3)
	s.admit()
	s.awaitReplaced(expired)
	s.requireNoFailure(1)
}
