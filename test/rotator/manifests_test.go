package rotator_test

import (
	"context"
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/livecert/livecert/cabundle"
	"github.com/livecert/livecert/test/internal/rig"
)

// The manifests take the namespace and the balancer's port.
const (
	widgetCRD = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.%[1]s.test}
spec:
  group: %[1]s.test
  scope: Cluster
  names: {plural: widgets, kind: Widget}
  versions:
  - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}
  - {name: v2, served: true, storage: false, schema: {openAPIV3Schema: {type: object}}}
`
	convertedWidgetCRD = widgetCRD + `  conversion:
    strategy: Webhook
    webhook:
      conversionReviewVersions: [v1]
      clientConfig:
        service: {namespace: %[1]s, name: hook, port: %[2]d, path: /convert}
`
	apiService = `
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.api.%[1]s.test}
spec:
  group: api.%[1]s.test
  version: v1
  groupPriorityMinimum: 100
  versionPriority: 100
  service: {namespace: %[1]s, name: hook, port: %[2]d}
`
	mutatingWebhook = `
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: %[1]s}
webhooks:
- name: never.livecert.test
  sideEffects: None
  admissionReviewVersions: [v1]
  reinvocationPolicy: IfNeeded
  clientConfig:
    service: {namespace: %[1]s, name: hook, port: %[2]d}
`
	providerCRD = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: providers.externaldata.gatekeeper.sh}
spec:
  group: externaldata.gatekeeper.sh
  scope: Cluster
  names: {plural: providers, kind: Provider}
  versions:
  - name: v1beta1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec:
            type: object
            properties: {url: {type: string}, timeout: {type: integer}, caBundle: {type: string}}
`
	dataProvider = `
apiVersion: externaldata.gatekeeper.sh/v1beta1
kind: Provider
metadata: {name: %[1]s}
spec: {url: "https://hook.%[1]s:%[2]d/lookup", timeout: 3}
`
)

func (s *scene) install(manifest string) {
	s.t.Helper()
	s.apply(manifest, s.ns, s.fleet.Port())
	if strings.Contains(manifest, "kind: APIService") {
		// The aggregator would keep calling a port that another test may get.
		s.t.Cleanup(func() {
			err := s.cluster.Clientset.CoreV1().RESTClient().Delete().AbsPath(s.apiServicePath()).Do(context.Background()).Error()
			assert.NoError(s.t, client.IgnoreNotFound(err))
		})
	}
}

func (s *scene) apiServicePath() string {
	return "/apis/apiregistration.k8s.io/v1/apiservices/v1.api." + s.ns + ".test"
}

func (s *scene) crdTarget() cabundle.Target {
	return cabundle.CRDConversion("widgets." + s.ns + ".test")
}

func (s *scene) apiTarget() cabundle.Target { return cabundle.APIService("v1.api." + s.ns + ".test") }

// A holder is a target of one kind, and the place of its bundle.
type holder struct {
	target                    cabundle.Target
	group, version, kind      string
	resource, namespace, name string
	// field is the path to the bundle, with "0" for the first webhook entry.
	field []string
}

// installEveryKind creates a target of each kind but the scene's own, and
// returns them all.
func (s *scene) installEveryKind() []holder {
	s.t.Helper()
	for _, manifest := range []string{mutatingWebhook, convertedWidgetCRD, apiService} {
		s.install(manifest)
	}
	s.apply(providerCRD)
	s.install(dataProvider)
	s.createTrustMap()
	const admission = "admissionregistration.k8s.io"
	entry := []string{"webhooks", "0", "clientConfig", "caBundle"}
	holders := []holder{
		{cabundle.ValidatingWebhook(s.ns), admission, "v1", "ValidatingWebhookConfiguration", webhookResource, "", s.ns, entry},
		{cabundle.MutatingWebhook(s.ns), admission, "v1", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations", "", s.ns, entry},
		{s.crdTarget(), "apiextensions.k8s.io", "v1", "CustomResourceDefinition", "customresourcedefinitions", "", "widgets." + s.ns + ".test",
			[]string{"spec", "conversion", "webhook", "clientConfig", "caBundle"}},
		{s.apiTarget(), "apiregistration.k8s.io", "v1", "APIService", "apiservices", "", "v1.api." + s.ns + ".test", []string{"spec", "caBundle"}},
		{cabundle.ExternalDataProvider(s.ns), "externaldata.gatekeeper.sh", "v1beta1", "Provider", "providers", "", s.ns, []string{"spec", "caBundle"}},
		{cabundle.ConfigMap(s.ns, "trust", "ca.pem"), "", "v1", "ConfigMap", "configmaps", s.ns, "trust", []string{"data", "ca.pem"}},
	}
	s.options.Targets = nil
	for _, h := range holders {
		s.options.Targets = append(s.options.Targets, h.target)
	}
	s.serveAPIs()
	return holders
}

// createTrustMap applies the ConfigMap "trust" in a way that the scene's webhook lets pass.
func (s *scene) createTrustMap() {
	s.t.Helper()
	config := s.webhooks()
	config.Webhooks[0].ObjectSelector = &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{
		{Key: "exempt", Operator: metav1.LabelSelectorOpDoesNotExist},
	}}
	require.NoError(s.t, s.cluster.Client.Update(s.t.Context(), config))
	s.apply(`{apiVersion: v1, kind: ConfigMap, metadata: {namespace: %s, name: trust, labels: {exempt: "yes"}}}`, s.ns)
}

func (s *scene) read(h holder) (object *unstructured.Unstructured, bundle []byte) {
	s.t.Helper()
	object = &unstructured.Unstructured{}
	object.SetAPIVersion(strings.TrimPrefix(h.group+"/"+h.version, "/"))
	object.SetKind(h.kind)
	require.NoError(s.t, s.cluster.Client.Get(s.t.Context(), types.NamespacedName{Namespace: h.namespace, Name: h.name}, object))
	fields, path := object.Object, h.field
	if path[1] == "0" {
		fields, path = fields[path[0]].([]any)[0].(map[string]any), path[2:]
	}
	text, _, err := unstructured.NestedString(fields, path...)
	require.NoError(s.t, err)
	if h.kind == "ConfigMap" {
		return object, []byte(text)
	}
	bundle, err = base64.StdEncoding.DecodeString(text)
	require.NoError(s.t, err)
	return object, bundle
}

// serveAPIs has the replicas convert widgets and answer for the APIService.
func (s *scene) serveAPIs() {
	group := "api." + s.ns + ".test/v1"
	s.handlers = map[string]http.Handler{
		"/convert": http.HandlerFunc(rig.Convert),
		"/apis/" + group: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			rig.WriteJSON(w, metav1.APIResourceList{TypeMeta: metav1.TypeMeta{Kind: "APIResourceList", APIVersion: "v1"}, GroupVersion: group})
		}),
	}
}

// getting returns a call that gets path from the API server, with no retry.
func (s *scene) getting(path, want string) func(context.Context) error {
	return func(ctx context.Context) error {
		body, err := s.cluster.Clientset.CoreV1().RESTClient().Get().AbsPath(path).SetHeader("Accept", "application/json").MaxRetries(0).DoRaw(ctx)
		if err != nil || !strings.Contains(string(body), want) {
			return fmt.Errorf("no %q in %s: %s", want, body, fmt.Sprint(err))
		}
		return nil
	}
}
