// Package scale_test counts what a selector's objects cost on a real API server.
// It has one of its own, which so many objects would slow down for other tests.
package scale_test

import (
	"context"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/livecert/livecert/internal/kube/kubewatch"
	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/testing/crowd"
	"github.com/livecert/livecert/internal/testing/testcluster"
	"github.com/livecert/livecert/test/internal/rig"
)

var suite testcluster.Suite

func TestMain(m *testing.M) { os.Exit(suite.Run(m)) }

func TestReplicasShareTheWork(t *testing.T) {
	const objects, replicas = 100, 3
	for _, name := range []string{"Guard", "rotator"} {
		t.Run(name, func(t *testing.T) {
			cluster := suite.Cluster(t)
			c := crowd.Webhooks(t, cluster, objects)
			issuer, err := crowd.Guard(c.Namespace, c.Target, t.TempDir())
			require.NoError(t, err)
			if name == "rotator" {
				issuer = crowd.Rotator(c.Namespace, c.Target, cluster.Client)
			}
			install, change := c.Run(issuer, replicas)
			for _, cost := range []crowd.Cost{install, change} {
				t.Logf("%s, %+v, %d lines of log", cost.Took, cost.Traffic, len(cost.Log))
				assert.Empty(t, cost.Errors)
				assert.Less(t, cost.Patches, 2*objects, "replicas that race for each object send three")
				assert.LessOrEqual(t, cost.Gets, cost.Conflicts, "only a conflict calls for a read")
				assert.LessOrEqual(t, cost.PeakInFlight, 4+2, "four writes, a list and a probe")
				for _, line := range cost.Log {
					assert.NotContains(t, strings.ToLower(line), "cannot be fulfilled")
				}
			}
			assert.Less(t, change.Pages, objects/2, "events cause lists")
			assert.Less(t, len(change.Log), objects+10*replicas, "a line for each write, and a few more")
		})
	}
}

func connect(t *testing.T, c *crowd.Crowd) (*target.Client, *crowd.Wire) {
	t.Helper()
	wire := &crowd.Wire{Resource: target.Spec(c.Target).Resource().Resource}
	targets, disconnect, err := target.Connect(wire.Tap(suite.Cluster(t).Config))
	require.NoError(t, err)
	t.Cleanup(disconnect)
	return targets, wire
}

func liveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // for what pools held
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestCRDsAreListedInPagesAndNeitherKeptNorProbedWhole(t *testing.T) {
	const objects, schemaBytes = 55, 20_000
	c := crowd.CRDs(t, suite.Cluster(t), objects, schemaBytes)
	targets, wire := connect(t, c)
	cfg := targets.WatchConfig(target.Spec(c.Target))
	cfg.ProbeInterval = 200 * time.Millisecond
	probe, probing := cfg.ListMetadata, make(chan struct{})
	cfg.ListMetadata = func(ctx context.Context, opts metav1.ListOptions) (apiruntime.Object, error) {
		select {
		case probing <- struct{}{}:
		case <-ctx.Done():
		}
		return probe(ctx, opts)
	}
	watcher, before := kubewatch.New(cfg), liveHeap()
	rig.Start(t, func(ctx context.Context) error { watcher.Run(ctx); return nil })
	rig.AwaitTrue(t, "all pages", func() bool { all, _ := watcher.All(); return len(all) == objects })
	list := wire.Take()
	assert.Equal(t, 2, list.Pages)
	assert.Greater(t, list.ListBytes, objects*schemaBytes)
	assert.Less(t, liveHeap()-before, objects*schemaBytes/2, "the schemas are kept")

	<-probing
	<-probing // The first probe has ended, and the second has read little if anything.
	assert.Less(t, wire.Take().ListBytes, list.ListBytes/4, "a probe reads schemas")
	require.NoError(t, watcher.Err())

	held, _ := watcher.All()
	targets, wire = connect(t, c)
	_, err := targets.Read(t.Context(), target.Spec(c.Target), held...)
	require.NoError(t, err)
	assert.Less(t, wire.Take().ListBytes, list.ListBytes/4, "a live read that finds nothing new reads schemas")
}

type unheard struct{}

func (unheard) Watching()    {}
func (unheard) Changed()     {}
func (unheard) Failed(error) {}

func TestAnEventReplacesOnlyItsOwnObject(t *testing.T) {
	cluster := suite.Cluster(t)
	c := crowd.CRDs(t, cluster, 3, 0)
	proxy := rig.Proxy(t, cluster.Config)
	targets, disconnect, err := target.Connect(proxy.Config)
	require.NoError(t, err)
	t.Cleanup(disconnect)
	var group kubewatch.Group
	set := targets.Watch(&group, target.Spec(c.Target))
	rig.Start(t, func(ctx context.Context) error { group.Run(ctx, unheard{}); return nil })
	rig.AwaitTrue(t, "the members", func() bool { return len(set.Members()) == 3 })
	before := set.Members()
	assert.Zero(t, testing.AllocsPerRun(10, func() { set.Members() }))

	crd := func(m target.Member) client.Object {
		_, name, _ := strings.Cut(m.Spec.String(), "/")
		return &apiextensionsv1.CustomResourceDefinition{ObjectMeta: metav1.ObjectMeta{Name: name}}
	}
	merge := func(patch string) client.Patch { return client.RawPatch(types.MergePatchType, []byte(patch)) }
	// The API server's own writes to the status come first, or they would cause conflicts.
	for _, m := range before {
		rig.AwaitTrue(t, "an established CRD", func() bool {
			object := crd(m).(*apiextensionsv1.CustomResourceDefinition)
			require.NoError(t, cluster.Client.Get(t.Context(), client.ObjectKeyFromObject(object), object))
			return apihelpers.IsCRDConditionTrue(object, apiextensionsv1.Established)
		})
	}
	require.NoError(t, cluster.Client.Status().Patch(t.Context(), crd(before[0]),
		client.RawPatch(types.JSONPatchType, []byte(`[{"op":"add","path":"/status/conditions/-","value":{"type":"Tested","status":"True"}}]`))))
	require.NoError(t, cluster.Client.Patch(t.Context(), crd(before[1]),
		merge(`{"metadata":{"annotations":{"a":"b","kubectl.kubernetes.io/last-applied-configuration":"{}"}}}`)))
	rig.AwaitTrue(t, "the change", func() bool { return set.Members()[1].Object != before[1].Object })
	after := set.Members()
	assert.Same(t, before[0].Object, after[0].Object, "only its status changed")
	assert.Same(t, before[2].Object, after[2].Object)
	assert.Equal(t, []bool{false, true}, []bool{before[0].Object.Outdated(), before[1].Object.Outdated()})
	assert.Equal(t, map[string]string{"a": "b"}, after[1].Object.Annotations)
	assert.Equal(t, len("ab"+"kubectl.kubernetes.io/last-applied-configuration{}"), after[1].Object.AnnotationBytes)

	// A new list changes no more than the events that it stands for.
	proxy.Refuse()
	require.NoError(t, cluster.Client.Patch(t.Context(), crd(before[2]), merge(`{"metadata":{"labels":null}}`)))
	require.NoError(t, proxy.Restore())
	rig.AwaitTrue(t, "one member less", func() bool { return len(set.Members()) == 2 })
	assert.True(t, slices.EqualFunc(after[:2], set.Members(), func(a, b target.Member) bool { return a.Object == b.Object }))
	assert.True(t, before[2].Object.Outdated())

	require.NoError(t, targets.Patch(t.Context(), before[0], target.Patch{Annotations: map[string]string{"c": "d"}}))
	assert.Equal(t, 1, proxy.Count(testcluster.Request.IsWrite), "the patch is for the version with the new status")
	require.ErrorIs(t, targets.Patch(t.Context(), before[0], target.Patch{Annotations: map[string]string{"c": "e"}}), target.ErrChanged)
}
