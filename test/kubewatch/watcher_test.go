// Package kubewatch_test tests watches of custom resources on a real API
// server, and the faults that other suites rely on the proxy for.
package kubewatch_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/livecert/livecert/internal/kube/kubewatch"
	"github.com/livecert/livecert/internal/testing/testcluster"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/test/internal/rig"
)

var suite testcluster.Suite

func TestMain(m *testing.M) { os.Exit(suite.Run(m)) }

type config = kubewatch.Config[*unstructured.Unstructured]

type subject struct {
	*kubewatch.Watcher[*unstructured.Unstructured]

	mu     sync.Mutex
	health []error
}

func configFor(t *testing.T, cfg *rest.Config, resource schema.GroupVersionResource, namespace string) config {
	t.Helper()
	cfg, disconnect := kubewatch.RESTConfig(cfg)
	t.Cleanup(disconnect)
	dyn, err := dynamic.NewForConfig(cfg)
	require.NoError(t, err)
	objects := dyn.Resource(resource).Namespace(namespace)
	return config{
		Description: "object", Name: "ours", Watch: objects.Watch,
		List: func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
			return objects.List(ctx, opts)
		},
	}
}

func start(t *testing.T, cfg config) *subject {
	t.Helper()
	s := &subject{}
	cfg.OnHealth = func(err error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.health = append(s.health, err)
	}
	s.Watcher = kubewatch.New(cfg)
	rig.Start(t, func(ctx context.Context) error { s.Run(ctx); return nil })
	rig.Await(t, s.latest)
	return s
}

func (s *subject) latest() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.health) == 0 {
		return errors.New("no report yet")
	}
	return s.health[len(s.health)-1]
}

func (s *subject) reported() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return errors.Join(s.health...)
}

func (s *subject) await(t *testing.T, want kubewatch.Presence) {
	t.Helper()
	rig.AwaitTrue(t, fmt.Sprint("presence ", want), func() bool { _, have := s.Get(); return have == want })
}

var secrets = schema.GroupVersionResource{Version: "v1", Resource: "secrets"}

const thingCRD = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: things.%[1]s}
spec:
  group: %[1]s
  scope: Namespaced
  names: {plural: things, kind: Thing}
  versions:
    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}
`

func TestResourceComesAndGoes(t *testing.T) {
	t.Parallel()
	ns := rig.NewNamespace(t, &suite)
	group := ns.Name + ".livecert.test"
	w := start(t, configFor(t, ns.Cluster.Config, schema.GroupVersionResource{Group: group, Version: "v1", Resource: "things"}, ns.Name))
	w.await(t, kubewatch.Absent)
	require.NoError(t, w.reported())

	for range 2 {
		crd, err := ns.Cluster.Apply(t.Context(), fmt.Appendf(nil, thingCRD, group))
		require.NoError(t, err)
		rig.Await(t, func() error {
			_, err := ns.Cluster.Apply(t.Context(), fmt.Appendf(nil, "apiVersion: %s/v1\nkind: Thing\nmetadata: {name: ours, namespace: %s}", group, ns.Name))
			return err
		})
		w.await(t, kubewatch.Present)

		require.NoError(t, ns.Cluster.Client.Delete(t.Context(), crd[0]))
		rig.AwaitError(t, "not found", func() error {
			return ns.Cluster.Client.Get(t.Context(), client.ObjectKeyFromObject(crd[0]), crd[0])
		})
		w.await(t, kubewatch.Absent)
		rig.Await(t, w.latest)
	}
}

// The server's own refusal of an old resource version, not the proxy's imitation.
func TestExpiredResourceVersion(t *testing.T) {
	ns := rig.NewNamespace(t, &suite)
	ns.Put(t, "ours", nil)
	require.NoError(t, ns.Cluster.Restart()) // which forgets the history of changes

	cfg := configFor(t, ns.Cluster.Config, secrets, ns.Name)
	open := cfg.Watch
	cfg.Watch = func(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
		opts.ResourceVersion = "1"
		return open(ctx, opts)
	}
	overflowed := make(chan struct{})
	markOverflowed := sync.OnceFunc(func() { close(overflowed) })
	cfg.OnHealth = func(err error) {
		if errors.Is(err, provider.ErrOverflow) {
			markOverflowed()
		}
	}
	rig.Start(t, func(ctx context.Context) error { kubewatch.New(cfg).Run(ctx); return nil })
	select {
	case <-overflowed:
	case <-time.After(2 * time.Minute):
		t.Fatal("no overflow was reported")
	}
}

func TestProbeFindsRevokedAccess(t *testing.T) {
	t.Parallel()
	ns := rig.NewNamespace(t, &suite)
	user := ns.Reader(t, "ours")
	cfg := configFor(t, user.Config, secrets, ns.Name)
	cfg.ProbeInterval = 100 * time.Millisecond
	w := start(t, cfg)
	require.NoError(t, user.Grant(t.Context(), testcluster.RBAC{}))
	rig.AwaitError(t, "list object: denied", w.latest)
	ns.Put(t, "ours", nil)
	w.await(t, kubewatch.Present) // by the watch, which outlives its permission
}

func TestProbeFindsHeldEvents(t *testing.T) {
	t.Parallel()
	ns := rig.NewNamespace(t, &suite)
	proxy := rig.Proxy(t, ns.Cluster.Config)
	cfg := configFor(t, proxy.Config, secrets, ns.Name)
	cfg.ProbeInterval = 100 * time.Millisecond
	w := start(t, cfg)
	proxy.HoldEvents()
	ns.Put(t, "ours", nil)
	w.await(t, kubewatch.Present)
	require.ErrorIs(t, w.reported(), provider.ErrWatchClosed)
}

func TestWorksOverHTTP1(t *testing.T) {
	t.Parallel()
	ns := rig.NewNamespace(t, &suite)
	proxy := rig.Proxy(t, ns.Cluster.Config)
	proxy.Config.NextProtos = []string{"http/1.1"}
	w := start(t, configFor(t, proxy.Config, secrets, ns.Name))
	proxy.Cut()
	ns.Put(t, "ours", nil)
	w.await(t, kubewatch.Present)
	require.ErrorIs(t, w.reported(), provider.ErrWatchClosed)
}

func TestProxyLagsDelaysAndCounts(t *testing.T) {
	t.Parallel()
	const pause = 300 * time.Millisecond
	ns := rig.NewNamespace(t, &suite)
	proxy := rig.Proxy(t, ns.Cluster.Config)
	w := start(t, configFor(t, proxy.Config, secrets, ns.Name))
	require.Equal(t, 1, proxy.Watches())
	require.Positive(t, proxy.Dials())

	proxy.Lag(pause)
	began := time.Now()
	ns.Put(t, "ours", nil)
	w.await(t, kubewatch.Present)
	require.GreaterOrEqual(t, time.Since(began), pause)

	proxy.Delay(pause)
	writer, err := dynamic.NewForConfig(proxy.Config)
	require.NoError(t, err)
	began = time.Now()
	remove := func() error {
		return writer.Resource(secrets).Namespace(ns.Name).Delete(t.Context(), "ours", metav1.DeleteOptions{})
	}
	require.NoError(t, remove())
	require.GreaterOrEqual(t, time.Since(began), pause)
	require.Error(t, remove())
	require.Equal(t, 2, proxy.Count(testcluster.Request.IsWrite))
	require.Equal(t, 1, proxy.Count(func(r testcluster.Request) bool { return r.IsWrite() && r.Accepted() && r.Name == "ours" }))
}

func TestSelectorFollowsMembersWithOneWatch(t *testing.T) {
	t.Parallel()
	ns := rig.NewNamespace(t, &suite)
	label := func(name, value string) {
		_, err := ns.Cluster.Apply(t.Context(), fmt.Appendf(nil,
			"apiVersion: v1\nkind: Secret\nmetadata: {name: %s, namespace: %s, labels: {team: %s}}", name, ns.Name, value))
		require.NoError(t, err)
	}
	label("b", "ours")
	label("c", "theirs")
	proxy := rig.Proxy(t, ns.Cluster.Config)
	cfg := configFor(t, proxy.Config, secrets, ns.Name)
	cfg.Selector = labels.SelectorFromSet(labels.Set{"team": "ours"})
	w := start(t, cfg)
	holds := func(names ...string) {
		t.Helper()
		rig.AwaitTrue(t, fmt.Sprint("holds ", names), func() bool {
			objects, read := w.All()
			return read && slices.EqualFunc(objects, names, func(o *unstructured.Unstructured, name string) bool { return o.GetName() == name })
		})
	}
	holds("b")
	label("a", "ours")
	label("c", "ours")
	holds("a", "b", "c")
	label("b", "theirs")
	ns.Delete(t, "a")
	holds("c")
	require.NoError(t, w.reported())
	require.Equal(t, 1, proxy.Watches())
	for _, r := range proxy.Requests() {
		require.Equal(t, "team=ours", r.Query.Get("labelSelector"))
	}
}
