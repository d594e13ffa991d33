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

	"github.com/livecert/livecert/internal/kube/kubeclient"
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

func connect(t *testing.T, c *crowd.Crowd) (*kubeclient.Client, *crowd.Wire) {
	t.Helper()
	wire := &crowd.Wire{Resource: target.Spec(c.Target).Resource().Resource}
	targets, disconnect, err := kubeclient.Connect(wire.Tap(suite.Cluster(t).Config))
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

	targets, wire = connect(t, c)
	idle := kubewatch.New(targets.WatchConfig(target.Spec(c.Target)))
	require.NoError(t, idle.Refresh(t.Context()))
	wire.Take()
	require.NoError(t, idle.Refresh(t.Context()))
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
	targets, disconnect, err := kubeclient.Connect(proxy.Config)
	require.NoError(t, err)
	t.Cleanup(disconnect)
	var group kubewatch.Group
	cache := targets.NewCache(&group, target.Spec(c.Target))
	rig.Start(t, func(ctx context.Context) error { group.Run(ctx, unheard{}); return nil })
	rig.AwaitTrue(t, "the objects", func() bool { return len(cache.Objects()) == 3 })
	before := cache.Objects()
	assert.Zero(t, testing.AllocsPerRun(10, func() { cache.Objects() }))

	crd := func(m *target.Object) client.Object {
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
	rig.AwaitTrue(t, "the change", func() bool { return cache.Objects()[1] != before[1] })
	after := cache.Objects()
	assert.Same(t, before[0], after[0], "only its status changed")
	assert.Same(t, before[2], after[2])
	assert.Equal(t, []bool{false, true}, []bool{cache.IsOutdated(before[0]), cache.IsOutdated(before[1])})
	assert.Equal(t, map[string]string{"a": "b"}, after[1].Annotations)
	assert.Equal(t, len("ab"+"kubectl.kubernetes.io/last-applied-configuration{}"), after[1].AnnotationBytes)

	// A new list changes no more than the events that it stands for.
	proxy.Refuse()
	require.NoError(t, cluster.Client.Patch(t.Context(), crd(before[2]), merge(`{"metadata":{"labels":null}}`)))
	require.NoError(t, proxy.Restore())
	rig.AwaitTrue(t, "one object less", func() bool { return len(cache.Objects()) == 2 })
	assert.True(t, slices.Equal(after[:2], cache.Objects()))
	assert.True(t, cache.IsOutdated(before[2]))

	require.NoError(t, cache.Patch(t.Context(), before[0], target.Patch{Annotations: map[string]string{"c": "d"}}))
	assert.Equal(t, 1, proxy.Count(testcluster.Request.IsWrite), "the patch is for the version with the new status")
	require.ErrorIs(t, cache.Patch(t.Context(), before[0], target.Patch{Annotations: map[string]string{"c": "e"}}), kubeclient.ErrChanged)
}
