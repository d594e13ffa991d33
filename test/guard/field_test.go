package guard_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/livecert/livecert/cabundle"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/test/internal/rig"
)

// installGateway returns a function that makes a target in a new Gateway.
func (s *scene) installGateway(crd rig.GatewayCRD) func(path ...string) cabundle.Target {
	resource, name := s.Gateway(s.t, crd)
	return func(path ...string) cabundle.Target { return cabundle.Field(resource, name, path...) }
}

func TestFieldWhoseNamespaceDoesNotFitIsRefused(t *testing.T) {
	s := injectScene(t)
	gateways, edge := s.Gateway(t, rig.GatewayCRD{})
	namespaces := corev1.SchemeGroupVersion.WithResource("namespaces")
	_, files := s.issue("a")
	for want, field := range map[string]cabundle.Target{
		"is namespaced, so give Field the object's namespace": cabundle.Field(gateways, types.NamespacedName{Name: edge.Name}, "spec", "caBundle"),
		"is cluster-scoped, so give Field an empty namespace": cabundle.Field(namespaces, types.NamespacedName{Namespace: s.Name, Name: s.Name}, "spec", "caBundle"),
	} {
		s.opts.Targets = []cabundle.Target{field}
		rig.AwaitError(t, want, s.start(files).ready)
	}

	// With a selector, no namespace means all.
	s.opts.Targets = []cabundle.Target{cabundle.Field(gateways, types.NamespacedName{}, "spec", "caBundle").Matching("scene=" + s.Name)}
	s.start(files).awaitReady()
}

func TestFieldUnderStatus(t *testing.T) {
	t.Run("that is a subresource", func(t *testing.T) {
		s := injectScene(t)
		s.opts.Targets = []cabundle.Target{s.installGateway(rig.GatewayCRD{StatusSubresource: true})("status", "caBundle")}
		_, files := s.issue("a")
		r := s.start(files)
		rig.AwaitError(t, "accepts the write to status.caBundle but drops it, because status is a subresource", r.ready)
		assert.Empty(t, r.reports.Lines("another writer"))
	})
	t.Run("that is a plain field", func(t *testing.T) {
		s := injectScene(t)
		s.opts.Targets = []cabundle.Target{s.installGateway(rig.GatewayCRD{})("status", "caBundle")}
		_, files := s.issue("a")
		s.start(files).awaitReady().awaitQuiet()
	})
}

func TestFightNamesTheOtherFieldManager(t *testing.T) {
	s := injectScene(t)
	s.edit(func(c *admissionv1.ValidatingWebhookConfiguration) {
		c.Webhooks = append(c.Webhooks, s.newWebhooks("", "theirs").Webhooks...)
	})
	_, files := s.issue("a")
	r := s.start(files).awaitReady()
	set := func(manager string, entry int) {
		patch := fmt.Appendf(nil, `[{"op":"add","path":"/webhooks/%d/clientConfig/caBundle","value":"Cg=="}]`, entry)
		require.NoError(t, s.Cluster.Client.Patch(t.Context(), s.webhooks(s.Name), client.RawPatch(types.JSONPatchType, patch), client.FieldOwner(manager)))
	}
	set("bystander", 1)
	err := rig.CatchError(t, `another writer keeps undoing our writes: the field manager "gitops"`, func() error {
		set("gitops", 0)
		s.awaitNames("a", s.bundle)
		return r.loadErr()
	})
	assert.NotContains(t, err.Error(), "bystander")
}

func TestFieldInAList(t *testing.T) {
	start := func(t *testing.T, crd rig.GatewayCRD) (*scene, *replica) {
		s := injectScene(t)
		s.opts.Targets = []cabundle.Target{s.installGateway(crd)("spec", "backends", "*", "caBundle")}
		_, files := s.issue("a")
		return s, s.start(files).awaitReady()
	}
	t.Run("that is atomic", func(t *testing.T) {
		_, r := start(t, rig.GatewayCRD{})
		assert.Contains(t, rig.AwaitReason(t, r, provider.ReasonListTakenOver).Message, "the list spec.backends is atomic")
	})
	t.Run("that is a map", func(t *testing.T) {
		s, r := start(t, rig.GatewayCRD{KeyedList: true})
		require.NoError(t, s.ApplyGateway(t))
		r.awaitQuiet()
	})
}
