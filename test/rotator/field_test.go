package rotator_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/livecert/livecert/cabundle"
	"github.com/livecert/livecert/internal/testing/fleet"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/test/internal/rig"
)

func (s *scene) rigged() rig.Namespace { return rig.Namespace{Name: s.ns, Cluster: s.cluster} }

func TestFieldThatCannotTakeAWriteSaysWhy(t *testing.T) {
	s := parallelScene(t, quickly)
	gateways, edge := s.rigged().Gateway(t, rig.GatewayCRD{StatusSubresource: true})
	s.options.Targets = append(s.options.Targets,
		cabundle.Field(gateways, types.NamespacedName{Name: edge.Name}, "spec", "caBundle"),
		cabundle.Field(gateways, edge, "status", "caBundle"))
	r := s.start()
	s.awaitProblem(r, "is namespaced, so give Field the object's namespace")
	s.awaitProblem(r, "accepts the write to status.caBundle but drops it, because status is a subresource")
	s.awaitRetries(r, "gateways")
	assert.Empty(t, r.Lines("another writer"))
}

func TestFightsNameTheOtherFieldManager(t *testing.T) {
	s := parallelScene(t, quickly)
	r := s.startReady(1)
	backup, config := s.secret(), s.webhooks()
	s.rotate()
	for manager, undo := range map[string]func(context.Context, client.FieldOwner) error{
		"gitops": func(ctx context.Context, manager client.FieldOwner) error {
			patch := []byte(`[{"op":"add","path":"/webhooks/0/clientConfig/caBundle","value":"Cg=="}]`)
			return s.cluster.Client.Patch(ctx, config, client.RawPatch(types.JSONPatchType, patch), manager)
		},
		"backup": func(ctx context.Context, manager client.FieldOwner) error {
			return s.cluster.Client.Update(ctx, &corev1.Secret{ObjectMeta: s.meta(secretName), Type: backup.Type, Data: backup.DeepCopy().Data}, manager)
		},
	} {
		rival := fleet.StartLoad(1, 100*time.Millisecond, func(ctx context.Context) error { return undo(ctx, client.FieldOwner(manager)) })
		t.Cleanup(rival.Stop)
		s.awaitProblem(r, fmt.Sprintf("another writer keeps undoing our writes: the field manager %q", manager))
		rival.Stop()
	}
}

// Between live reads, a selector's objects come from its watch.
func TestSelectorWhoseWatchLagsStillRotatesAndRepairs(t *testing.T) {
	s := parallelScene(t, quickly)
	config := s.webhooks()
	config.Labels = map[string]string{"scene": s.ns}
	require.NoError(t, s.cluster.Client.Update(t.Context(), config))
	s.options.Targets = []cabundle.Target{cabundle.ValidatingWebhook("").Matching("scene=" + s.ns)}
	behind := s.startReady(1)
	behind.proxy.LagOnly(webhookResource, 2*time.Second)
	current := s.startReady(1)
	for range 2 {
		s.rotate()
	}
	current.stop()
	s.awaitStates(behind, provider.TargetInjected)

	s.setBundle(nil)
	await(t, "a repair", func() bool { return s.writes(webhookResource) >= 1+2*2+1 })
	assert.Equal(t, parse(s.secret().Data["ca.crt"]), s.bundle())
	assert.Empty(t, behind.Errors())
}

func TestFieldInAnAtomicListIsWarnedOf(t *testing.T) {
	s := parallelScene(t, quickly)
	gateways, edge := s.rigged().Gateway(t, rig.GatewayCRD{})
	s.options.Targets = append(s.options.Targets, cabundle.Field(gateways, edge, "spec", "backends", "*", "caBundle"))
	rig.AwaitReason(t, s.startReady(1), provider.ReasonListTakenOver)
}

func TestFieldBehindOurOwnConversionWebhook(t *testing.T) {
	s := parallelScene(t, quickly)
	s.serveAPIs()
	gateways, edge := s.rigged().Gateway(t, rig.GatewayCRD{Converter: serviceName, Port: s.fleet.Port()})
	s.options.Targets = append(s.options.Targets, cabundle.CRDConversion(s.rigged().GatewayCRDName()), cabundle.Field(gateways, edge, "spec", "caBundle"))
	r := s.startUnlisted()
	rig.AwaitReason(t, r, provider.ReasonWebhookInterceptsTarget)
	s.enlist(r)
	s.awaitStates(r, provider.TargetInjected, provider.TargetInjected, provider.TargetInjected)
}
