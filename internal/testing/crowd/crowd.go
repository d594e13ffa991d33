// Package crowd measures what many objects behind one selector cost Guard and
// the rotator on a real API server, for tests and benchmarks.
package crowd

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/livecert/livecert/cabundle"
	"github.com/livecert/livecert/internal/testing/fixture"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/internal/testing/testcluster"
)

const service = "hook"

// A Crowd is objects with one label, which call one Service and have no bundle.
type Crowd struct {
	// Namespace is that of the Service, and the value of the label.
	Namespace string
	Target    cabundle.Target

	tb      testing.TB
	cluster *testcluster.Cluster
	objects []client.Object
	// pointer leads to the bundle, as in a JSON patch.
	pointer string
}

// Selector matches the crowd that has this namespace.
func Selector(namespace string) string { return "crowd=" + namespace }

// Host is the name that the objects of the crowd with this namespace call.
func Host(namespace string) string { return service + "." + namespace + ".svc" }

// Webhooks creates n webhook configurations that no request matches.
func Webhooks(tb testing.TB, cluster *testcluster.Cluster, n int) *Crowd {
	return create(tb, cluster, n, cabundle.ValidatingWebhook(""), "/webhooks/0/clientConfig/caBundle", func(namespace *fixture.Namespace, i int) client.Object {
		config := namespace.NewIdleWebhooks()
		config.Name = fmt.Sprint(namespace.Name, "-", i)
		return config
	})
}

// CRDs creates n CRDs with a conversion webhook, each with a schema of about that size.
func CRDs(tb testing.TB, cluster *testcluster.Cluster, n, schemaBytes int) *Crowd {
	const fieldBytes = 125
	fields := map[string]apiextensionsv1.JSONSchemaProps{}
	for i := range schemaBytes / fieldBytes {
		fields[fmt.Sprintf("field%05d", i)] = apiextensionsv1.JSONSchemaProps{Type: "string", Description: strings.Repeat("Some words. ", 7)[:78]}
	}
	schema := &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{Type: "object", Properties: fields}}
	empty := &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{Type: "object"}}
	return create(tb, cluster, n, cabundle.CRDConversion(""), "/spec/conversion/webhook/clientConfig/caBundle", func(namespace *fixture.Namespace, i int) client.Object {
		plural := fmt.Sprintf("thing%ds", i)
		group := namespace.Name + ".livecert.test"
		return &apiextensionsv1.CustomResourceDefinition{
			ObjectMeta: metav1.ObjectMeta{Name: plural + "." + group},
			Spec: apiextensionsv1.CustomResourceDefinitionSpec{
				Group: group, Scope: apiextensionsv1.ClusterScoped,
				Names: apiextensionsv1.CustomResourceDefinitionNames{Plural: plural, Kind: fmt.Sprint("Thing", i)},
				// A version that is served would have the API server spend its time on OpenAPI. The
				// second is there because a CRD with one version never calls its webhook.
				Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{Name: "v1", Storage: true, Schema: schema}, {Name: "v2", Schema: empty}},
				Conversion: &apiextensionsv1.CustomResourceConversion{Strategy: apiextensionsv1.WebhookConverter, Webhook: &apiextensionsv1.WebhookConversion{
					ConversionReviewVersions: []string{"v1"},
					ClientConfig:             &apiextensionsv1.WebhookClientConfig{Service: &apiextensionsv1.ServiceReference{Namespace: namespace.Name, Name: service}},
				}},
			},
		}
	})
}

func create(tb testing.TB, cluster *testcluster.Cluster, n int, kind cabundle.Target, pointer string, object func(namespace *fixture.Namespace, i int) client.Object) *Crowd {
	namespace := fixture.New(tb, cluster, service)
	c := &Crowd{Namespace: namespace.Name, Target: kind.Matching(Selector(namespace.Name)), tb: tb, cluster: cluster, pointer: pointer}
	for i := range n {
		o := object(namespace, i)
		o.SetLabels(map[string]string{"crowd": namespace.Name})
		namespace.Create(o.DeepCopyObject().(client.Object))
		c.objects = append(c.objects, o)
	}
	return c
}

// PatchAll says how long one client takes to give each object a new bundle in
// turn. It reads only the metadata of each answer.
func (c *Crowd) PatchAll() time.Duration {
	patch, err := json.Marshal([]map[string]any{{"op": "add", "path": c.pointer, "value": testcerts.NewCA("another signer").CertPEM()}})
	require.NoError(c.tb, err)
	kind, err := c.cluster.Client.GroupVersionKindFor(c.objects[0])
	require.NoError(c.tb, err)
	began := time.Now()
	for _, o := range c.objects {
		named := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Name: o.GetName()}}
		named.SetGroupVersionKind(kind)
		require.NoError(c.tb, c.cluster.Client.Patch(c.tb.Context(), named, client.RawPatch(types.JSONPatchType, patch)))
	}
	return time.Since(began)
}
