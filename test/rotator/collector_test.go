package rotator_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/livecert/livecert/internal/testing/testcluster"
)

var ownedSecrets = []string{secretName, "metrics", "client"}

// startOwned runs two replicas, whose Secrets hold up a foreground deletion of their owner.
func (s *scene) startOwned(mayGetOwner bool) *corev1.ServiceAccount {
	s.t.Helper()
	owner, rbac := s.withOwner(), s.documentedRBAC()
	s.options.Owner.BlockOwnerDeletion = ptr.To(true)
	rbac.Rules[0].ResourceNames = ownedSecrets
	rbac.Rules = append(rbac.Rules, rule("", "serviceaccounts/finalizers", []string{owner.Name}, "update"))
	if mayGetOwner {
		rbac.Rules = append(rbac.Rules, rule("", "serviceaccounts", []string{owner.Name}, "get"))
	}
	s.runAs(rbac)
	s.startReady(2)
	for _, name := range ownedSecrets {
		require.Len(s.t, s.secretNamed(name).OwnerReferences, 1, name)
	}
	return owner
}

func (s *scene) awaitGone(object client.Object) {
	s.t.Helper()
	await(s.t, object.GetName()+" to go", func() bool {
		return apierrors.IsNotFound(s.cluster.Client.Get(s.t.Context(), client.ObjectKeyFromObject(object), object))
	})
}

// awaitCollected waits until every replica has given up on the Secrets, and checks that they still serve.
func (s *scene) awaitCollected() {
	s.t.Helper()
	for _, r := range s.running() {
		s.awaitProblem(r, secretName+": it is not created, because its owner ServiceAccount owner")
	}
	for _, name := range ownedSecrets {
		s.awaitGone(&corev1.Secret{ObjectMeta: s.meta(name)})
	}
	writes := s.writes("secrets")
	s.awaitCalls()
	s.requireNoFailure(len(s.fleet.Handshakes()))
	assert.Equal(s.t, writes, s.writes("secrets"))
}

func TestOwnerWithTheRealControllers(t *testing.T) {
	t.Parallel()
	cluster := testcluster.WithControllers(t, suite.Flags...)
	newOwnedScene := func(t *testing.T) *scene {
		t.Parallel()
		return newSceneOn(t, cluster, withExtraCertificates)
	}
	for rights, mayGetOwner := range map[string]bool{"owner readable": true, "owner not readable": false} {
		for _, policy := range []metav1.DeletionPropagation{metav1.DeletePropagationBackground, metav1.DeletePropagationForeground} {
			t.Run(string(policy)+", "+rights, func(t *testing.T) {
				s := newOwnedScene(t)
				owner := s.startOwned(mayGetOwner)
				s.admit()
				require.NoError(t, cluster.Client.Delete(t.Context(), owner, client.PropagationPolicy(policy)))
				s.awaitGone(owner)
				s.awaitCollected()
			})
		}
		t.Run("Orphan, "+rights, func(t *testing.T) {
			s := newOwnedScene(t)
			owner := s.startOwned(mayGetOwner)
			s.admit()
			uid := s.secret().UID
			require.NoError(t, cluster.Client.Delete(t.Context(), owner, client.PropagationPolicy(metav1.DeletePropagationOrphan)))
			s.awaitGone(owner)
			s.rotate()
			assert.Equal(t, uid, s.secret().UID)
			for _, name := range ownedSecrets {
				assert.Empty(t, s.secretNamed(name).OwnerReferences, name)
			}
			s.requireNoFailure(2)
		})
	}
	// Their rights do not go with the namespace, so only the API server stops their writes.
	t.Run("namespace", func(t *testing.T) {
		s := newOwnedScene(t)
		s.withOwner()
		s.startReady(2)
		namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.ns}}
		s.delete(namespace)
		s.awaitGone(namespace)
		for _, r := range s.running() {
			s.awaitProblem(r, "secret "+s.ns+"/"+secretName)
			awaitNoError(t, func(context.Context) error { return r.Ready(nil) })
		}
		left := &corev1.SecretList{}
		require.NoError(t, cluster.Client.List(t.Context(), left, client.InNamespace(s.ns)))
		assert.Empty(t, left.Items)
	})
}
