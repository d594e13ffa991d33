package rotator_test

import (
	"context"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// withOwner makes a ServiceAccount the owner of the scene's Secrets.
func (s *scene) withOwner() *corev1.ServiceAccount {
	s.t.Helper()
	owner := &corev1.ServiceAccount{ObjectMeta: s.meta("owner")}
	s.create(owner)
	s.options.Owner = &metav1.OwnerReference{APIVersion: "v1", Kind: "ServiceAccount", Name: owner.Name, UID: owner.UID}
	return owner
}

// There is no garbage collector here, so the test takes its steps. It would
// delete a Secret whose reference had come back.
func TestOrphanedSecretStaysOrphaned(t *testing.T) {
	t.Parallel()
	for name, mayGetOwner := range map[string]bool{"owner readable": true, "owner not readable": false} {
		t.Run(name, func(t *testing.T) {
			s := parallelScene(t, quickly)
			owner, rbac := s.withOwner(), s.documentedRBAC()
			rbac.Rules = append(rbac.Rules, rule("", "secrets", []string{secretName}, "delete"))
			if mayGetOwner {
				rbac.Rules = append(rbac.Rules, rule("", "serviceaccounts", []string{owner.Name}, "get"))
			}
			s.runAs(rbac)
			s.startReady(1)
			require.Len(t, s.secret().OwnerReferences, 1)

			require.NoError(t, s.cluster.Client.Delete(t.Context(), owner, client.PropagationPolicy(metav1.DeletePropagationOrphan)))
			s.editSecret(func(secret *corev1.Secret) { secret.OwnerReferences = nil })
			s.rotate()
			require.Empty(t, s.secret().OwnerReferences, "while the owner terminates")

			require.NoError(t, s.cluster.Client.Patch(t.Context(), owner, client.RawPatch(client.Merge.Type(), []byte(`{"metadata":{"finalizers":null}}`))))
			s.replicas[0].stop()
			r := s.startReady(1)
			s.rotate()
			assert.Empty(t, s.secret().OwnerReferences, "once it is gone")
			s.awaitWarning(r, "has no owner reference")

			s.editSecret(func(secret *corev1.Secret) { delete(secret.Data, "ca.key") })
			await(t, "a restore", func() bool { return s.secret().Data["ca.key"] != nil })
			assert.Empty(t, s.secret().OwnerReferences, "after a restore")
			s.awaitHealthy(r)
		})
	}
}

func TestLiveOwnerIsPutBack(t *testing.T) {
	s := parallelScene(t, quickly, withExtraCertificates)
	s.startReady(1).stop()
	s.withOwner()
	s.startReady(1)
	awaitOwner := func(name string) {
		await(t, "the owner of "+name, func() bool { return len(s.secretNamed(name).OwnerReferences) == 1 })
	}
	awaitOwner("client")
	awaitOwner(secretName)
	s.editSecret(func(secret *corev1.Secret) { secret.OwnerReferences = nil })
	awaitOwner(secretName)
}

func TestOwnerDoesNotTakeOthersDataWithIt(t *testing.T) {
	s := parallelScene(t, quickly)
	s.withOwner()
	s.create(&corev1.Secret{ObjectMeta: s.meta(secretName), StringData: map[string]string{"password": "hunter2"}})
	s.handOver(secretName)
	r := s.startReady(1)
	require.Empty(t, s.secret().OwnerReferences)
	s.awaitWarning(r, `would also delete its "password"`)
	s.rotate()
	require.Equal(t, "hunter2", string(s.secret().Data["password"]))

	// A restore leaves the password out, so nothing stands in the owner's way.
	require.NoError(t, s.cluster.Client.Delete(t.Context(), s.secret()))
	await(t, "the owner", func() bool { return len(s.secret().OwnerReferences) == 1 })
	require.NotContains(t, s.secret().Data, "password")
}

// The suite's API server has the OwnerReferencesPermissionEnforcement plugin.
func TestRefusedOwnerFailsNoWrite(t *testing.T) {
	t.Parallel()
	for name, prepare := range map[string]func(*scene){
		"update needs delete":     func(s *scene) { s.create(&corev1.Secret{ObjectMeta: s.meta(secretName)}) },
		"create needs finalizers": func(s *scene) { s.options.Owner.BlockOwnerDeletion = ptr.To(true) },
	} {
		t.Run(name, func(t *testing.T) {
			s := parallelScene(t, quickly)
			owner, rbac := s.withOwner(), s.documentedRBAC()
			rbac.Rules = append(rbac.Rules, rule("", "serviceaccounts", []string{owner.Name}, "get"))
			user := s.runAs(rbac)
			prepare(s)
			r := s.startReady(1)
			s.rotate()
			s.awaitWarning(r, "adding one takes delete on the Secret")
			s.awaitEvent(corev1.EventTypeWarning, "OwnerNotSet")
			assert.Empty(t, r.Errors())

			rbac.Rules = append(rbac.Rules, rule("", "secrets", nil, "delete"), rule("", "serviceaccounts/finalizers", nil, "update"))
			require.NoError(t, user.Grant(t.Context(), rbac))
			await(t, "the owner", func() bool { return len(s.secret().OwnerReferences) == 1 })
			s.awaitNoWarning(r)
		})
	}
}

func TestRestoredSecretIsNotPrunedAgain(t *testing.T) {
	s := parallelScene(t, quickly)
	const trackingID, instance = "argocd.argoproj.io/tracking-id", "app.kubernetes.io/instance"
	shipped := &corev1.Secret{ObjectMeta: s.meta(secretName)}
	shipped.Labels = map[string]string{instance: "shop", "webhook": "exempt"}
	shipped.Annotations = map[string]string{trackingID: "shop:/Secret:" + s.ns + "/tls", "note": "kept"}
	s.create(shipped)
	s.startReady(1)
	old := s.signer()

	s.delete(shipped) // It has left git.
	awaitNoError(t, func(ctx context.Context) error { return s.cluster.Client.Get(ctx, s.options.Secret, &corev1.Secret{}) })
	s.awaitReplaced(old)
	assert.Equal(t, map[string]string{"webhook": "exempt"}, s.secret().Labels)
	assert.Equal(t, "kept", s.secret().Annotations["note"])
}

func TestMissingWriteVerbIsFoundAtStart(t *testing.T) {
	s := parallelScene(t, quickly)
	s.startReady(1).stop()
	readOnly := s.documentedRBAC()
	for _, rule := range []*[]string{&readOnly.Rules[0].Verbs, &readOnly.ClusterRules[0].Verbs} {
		*rule = slices.DeleteFunc(*rule, func(verb string) bool { return verb == "update" || verb == "patch" })
	}
	user := s.runAs(readOnly)

	r := s.startReady(1)
	s.awaitWarning(r, "RBAC does not allow update on secrets/"+s.ns+"/tls")
	s.awaitWarning(r, "RBAC does not allow patch on "+webhookResource+".admissionregistration.k8s.io/"+s.ns)
	s.awaitEvent(corev1.EventTypeWarning, "PermissionMissing")
	assert.Zero(t, r.attempts("secrets")+r.attempts(webhookResource))

	require.NoError(t, user.Grant(t.Context(), s.documentedRBAC()))
	s.awaitNoWarning(r)
}
