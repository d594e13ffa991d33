package manager_test

import (
	"context"
	"encoding/base64"
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/internal/testing/testcluster"
	"github.com/livecert/livecert/test/internal/rig"
)

const convertedCRD = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: things.%[1]s.livecert.test}
spec:
  group: %[1]s.livecert.test
  scope: Namespaced
  names: {plural: things, kind: Thing}
  versions:
    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}
    - {name: v2, served: %[4]t, storage: false, schema: {openAPIV3Schema: {type: object}}}
  conversion:
    strategy: Webhook
    webhook:
      conversionReviewVersions: [v1]
      clientConfig:
        caBundle: %[2]s
        service: {namespace: %[1]s, name: hook, path: /convert, port: %[3]d}
`

func TestCacheThatNeedsItsOwnConversionWebhook(t *testing.T) {
	ns, ca := rig.NewNamespace(t, &suite), testcerts.NewCA("ca")
	r := newReplica(t, ns, ctrl.Options{}, ownRegistry())
	r.GetWebhookServer().Register("/convert", testcluster.WithoutKeepAlives(http.HandlerFunc(rig.Convert)))

	require.NoError(t, ns.Cluster.LoopbackService(t.Context(), ns.Name, "hook"))
	applyCRD := func(serveV2 bool) {
		bundle := base64.StdEncoding.EncodeToString(ca.CertPEM())
		_, err := ns.Cluster.Apply(t.Context(), fmt.Appendf(nil, convertedCRD, ns.Name, bundle, r.webhookPort, serveV2))
		require.NoError(t, err)
	}
	thing := func(version string) *unstructured.Unstructured {
		object := &unstructured.Unstructured{}
		object.SetGroupVersionKind(schema.GroupVersionKind{Group: ns.Name + ".livecert.test", Version: version, Kind: "Thing"})
		object.SetNamespace(ns.Name)
		object.SetName("stored-as-v1")
		return object
	}
	// v2 comes after the object, or the API server's own cache of v2 could start
	// empty and let the manager sync without a conversion.
	applyCRD(false)
	rig.Await(t, func() error { return ns.Cluster.Client.Create(t.Context(), thing("v1")) })
	t.Cleanup(func() { require.NoError(t, ns.Cluster.Client.Delete(context.Background(), thing("v1"))) })
	applyCRD(true)

	// An index makes an informer before Start, so the manager waits for it to sync.
	rig.Await(t, func() error {
		return r.GetFieldIndexer().IndexField(t.Context(), thing("v2"), "any", func(client.Object) []string { return nil })
	})
	rig.Start(t, r.Start)

	rig.AwaitError(t, "does not exist", rig.Probe(r.probeAddr, "/readyz/livecert-default"))
	key := client.ObjectKeyFromObject(thing("v2"))
	rig.AwaitError(t, "tls:", func() error { return ns.Cluster.Client.Get(t.Context(), key, thing("v2")) })
	require.False(t, r.elected(), "the cache cannot have synced")

	ns.Put(t, "tls", rig.Pair(ca.Leaf(host(ns))))
	rig.Await(t, r.ready)
	rig.AwaitTrue(t, "the manager gets past its caches", r.elected)
	require.NoError(t, r.GetCache().Get(t.Context(), key, thing("v2")))
}
