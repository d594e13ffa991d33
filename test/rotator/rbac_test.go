package rotator_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/livecert/livecert/internal/testing/testcluster"
)

func rule(group, resource string, names []string, verbs ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, ResourceNames: names, Verbs: verbs}
}

func (s *scene) runAs(rbac testcluster.RBAC) *testcluster.User {
	s.t.Helper()
	rbac.Namespace = s.ns
	user, err := s.cluster.User(s.t.Context(), rbac)
	require.NoError(s.t, err)
	s.config = user.Config
	return user
}

// documentedRBAC is the least that the manual asks for, for the scene's Secret and webhook.
func (s *scene) documentedRBAC() testcluster.RBAC {
	return testcluster.RBAC{
		Namespace: s.ns,
		Rules: []rbacv1.PolicyRule{
			rule("", "secrets", []string{secretName}, "get", "list", "watch", "update"),
			rule("", "secrets", nil, "create"),
			rule("", "events", nil, "create", "patch"),
		},
		ClusterRules: []rbacv1.PolicyRule{rule("admissionregistration.k8s.io", webhookResource, []string{s.ns}, "get", "list", "watch", "patch")},
	}
}

func TestLeastRBAC(t *testing.T) {
	s := parallelScene(t, quickly, withExtraCertificates)
	rbac := testcluster.RBAC{Rules: []rbacv1.PolicyRule{
		rule("", "secrets", []string{secretName, "metrics", "client"}, "get", "list", "watch", "update"),
		rule("", "secrets", nil, "create"),
		rule("", "events", nil, "create", "patch"),
	}}
	for _, h := range s.installEveryKind() {
		if r := rule(h.group, h.resource, []string{h.name}, "get", "list", "watch", "patch"); h.namespace != "" {
			rbac.Rules = append(rbac.Rules, r)
		} else {
			rbac.ClusterRules = append(rbac.ClusterRules, r)
		}
	}
	s.runAs(rbac)

	r := s.startReady(1)
	s.rotate()
	old := s.signer()
	s.deleteSecret()
	s.awaitReplaced(old)
	s.awaitHealthy(r)
	s.awaitEvent(corev1.EventTypeNormal, "Restored")
	assert.Zero(t, r.proxy.Count(func(r testcluster.Request) bool { return r.Code == http.StatusForbidden }))
}

// With the Secret in the manifests, nothing has to be granted without a name.
func TestWithoutCreateOrEvents(t *testing.T) {
	s := parallelScene(t, quickly)
	rbac := s.documentedRBAC()
	rbac.Rules = rbac.Rules[:1]
	s.runAs(rbac)
	r := s.start()
	s.awaitProblem(r, `cannot create resource "secrets"`)

	s.create(&corev1.Secret{ObjectMeta: s.meta(secretName)})
	s.awaitHealthy(r)
	s.rotate()
	s.awaitHealthy(r)
}
