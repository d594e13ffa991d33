package rotator_test

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/livecert/livecert/cabundle"
	"github.com/livecert/livecert/internal/testing/conformance"
	"github.com/livecert/livecert/internal/testing/testcluster"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/rotator"
)

// renamed turns a manifest of widgets into one of another kind.
func renamed(manifest, kind string) string {
	return strings.NewReplacer("widgets", strings.ToLower(kind)+"s", "Widget", kind).Replace(manifest)
}

func (s *scene) crd(plural string) *apiextensionsv1.CustomResourceDefinition {
	s.t.Helper()
	crd := &apiextensionsv1.CustomResourceDefinition{}
	require.NoError(s.t, s.cluster.Client.Get(s.t.Context(), types.NamespacedName{Name: plural + "." + s.ns + ".test"}, crd))
	return crd
}

func (s *scene) conversionBundle(plural string) string {
	s.t.Helper()
	return string(s.crd(plural).Spec.Conversion.Webhook.ClientConfig.CABundle)
}

func TestSelectorFollowsItsObjects(t *testing.T) {
	s := parallelScene(t, quickly)
	s.serveAPIs()
	selector := cabundle.CRDConversion("").Matching("scene=" + s.ns)
	s.options.Targets = append(s.options.Targets, selector)
	rbac := s.documentedRBAC()
	rbac.ClusterRules = append(rbac.ClusterRules, rule("apiextensions.k8s.io", "customresourcedefinitions", nil, "get", "list", "watch", "patch"))
	s.runAs(rbac)
	s.install(labelled(renamed(widgetCRD, "Plain")))
	s.install(renamed(convertedWidgetCRD, "Unlabelled"))
	r := s.start()
	s.awaitWarning(r, selector.String()+" matches no object")
	s.awaitReady(r)

	s.install(labelled(strings.Replace(renamed(convertedWidgetCRD, "Alien"), "name: hook", "name: theirs", 1)))
	s.awaitWarning(r, "which call theirs."+s.ns+".svc")
	s.install(labelled(convertedWidgetCRD))
	s.awaitHealthy(r)
	s.awaitWarning(r, "which call theirs."+s.ns+".svc")
	s.delete(s.crd("aliens"))

	s.install(labelled(renamed(convertedWidgetCRD, "Gadget")))
	s.rotate()
	s.awaitStates(r, provider.TargetInjected, provider.TargetInjected, provider.TargetInjected)
	assert.Equal(t, "CustomResourceDefinition/gadgets."+s.ns+".test", status(r).Targets[1].Name)
	cas := string(s.secret().Data["ca.crt"])
	assert.Equal(t, []string{cas, cas, ""}, []string{s.conversionBundle("widgets"), s.conversionBundle("gadgets"), s.conversionBundle("unlabelleds")})

	source, err := cabundle.New(s.config, cabundle.Options{Target: selector, Logger: r.Logger()})
	require.NoError(t, err)
	conformance.Start(t, source)
	s.awaitHealthy(source)
	assert.Equal(t, parse([]byte(cas)), source.Snapshot().CAs)

	s.install(renamed(convertedWidgetCRD, "Gadget")) // It loses the label.
	s.awaitStates(r, provider.TargetInjected, provider.TargetInjected)
	s.rotate()
	assert.Equal(t, cas, s.conversionBundle("gadgets"))
}

func TestWebhookConfigurationsComeAndGoUnderLoad(t *testing.T) {
	s := parallelScene(t)
	label := map[string]string{"scene": s.ns}
	config := s.webhooks()
	config.Labels = label
	require.NoError(t, s.cluster.Client.Update(t.Context(), config))
	// The named target is in the selector too, and must count once.
	s.options.Targets = append(s.options.Targets, cabundle.ValidatingWebhook("").Matching("scene="+s.ns))
	r := s.startReady(2)
	s.admit()

	old := s.request(rotator.RotateAnnotation)
	s.awaitPhase(provider.PhaseStaged)
	later := testcluster.ValidatingWebhook(s.ns, serviceName, s.fleet.Port(), nil)
	later.Name, later.Labels, later.Webhooks[0].Rules = s.ns+"-later", label, nil
	s.create(later)
	s.awaitStates(r, provider.TargetInjected, provider.TargetInjected)
	s.awaitPhase(provider.PhasePromoted)
	s.delete(later)
	s.awaitReplaced(old)
	s.awaitStates(r, provider.TargetInjected)
	s.requireNoFailure(2)
}

const (
	gatewayCRD = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: gateways.%[1]s.test}
spec:
  group: %[1]s.test
  scope: Namespaced
  names: {plural: gateways, kind: Gateway}
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec:
            type: object
            properties:
              tls: {type: object, properties: {client: {type: object, additionalProperties: {type: string}}}}
              backends: {type: array, items: {type: object, properties: {name: {type: string}, caBundle: {type: string, format: byte}}}}
`
	gateway = `{apiVersion: %[1]s.test/v1, kind: Gateway, metadata: {namespace: %[1]s, name: edge}, spec: {backends: [{name: a}, {name: b}]}}`
)

func TestFieldOfAnyResource(t *testing.T) {
	s := parallelScene(t, quickly)
	gateways, edge := schema.GroupVersionResource{Group: s.ns + ".test", Version: "v1", Resource: "gateways"}, types.NamespacedName{Namespace: s.ns, Name: "edge"}
	s.options.Targets = append(s.options.Targets,
		cabundle.Field(gateways, edge, "spec", "backends", "*", "caBundle"),
		cabundle.Field(gateways, edge, "spec", "tls", "client", "example.com/ca.crt").PlainPEM(),
		cabundle.Field(gateways, edge, "spec", "caBundel").Optional())
	r := s.start()
	s.awaitWarning(r, fmt.Sprintf("gateways.%[1]s.test/%[1]s/edge/spec.backends.*.caBundle does not exist", s.ns))

	s.apply(gatewayCRD, s.ns)
	s.apply(gateway, s.ns)
	s.awaitReady(r)
	s.awaitProblem(r, `unknown field "spec.caBundel"`)
	s.rotate()
	s.awaitStates(r, provider.TargetInjected, provider.TargetInjected, provider.TargetInjected, provider.TargetFailed)

	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(gateways.GroupVersion().WithKind("Gateway"))
	require.NoError(t, s.cluster.Client.Get(t.Context(), edge, object))
	cas := s.secret().Data["ca.crt"]
	assert.Equal(t, map[string]any{
		"tls": map[string]any{"client": map[string]any{"example.com/ca.crt": string(cas)}},
		"backends": []any{
			map[string]any{"name": "a", "caBundle": base64.StdEncoding.EncodeToString(cas)},
			map[string]any{"name": "b", "caBundle": base64.StdEncoding.EncodeToString(cas)},
		},
	}, object.Object["spec"])
}

func TestSelectorOfDozens(t *testing.T) {
	s := parallelScene(t, quickly)
	const n = 24
	for i := range n {
		config := testcluster.ValidatingWebhook(s.ns, serviceName, s.fleet.Port(), nil)
		config.Name, config.Labels, config.Webhooks[0].Rules = fmt.Sprint(s.ns, "-", i), map[string]string{"scene": s.ns}, nil
		s.create(config)
	}
	s.options.Targets = []cabundle.Target{cabundle.ValidatingWebhook("").Matching("scene=" + s.ns)}
	r := s.startReady(2)
	old := s.request(rotator.RotateAnnotation)
	await(t, "the new CA alone", func() bool { return !holds(r.Snapshot().CAs, old) })
	s.awaitStates(r, slices.Repeat([]provider.TargetState{provider.TargetInjected}, n)...)

	await(t, "one write to install and two to rotate", func() bool { return s.writes(webhookResource) == 3*n })
	count := func(verb string) int {
		return r.proxy.Count(func(r testcluster.Request) bool { return r.Verb == verb && r.Resource == webhookResource })
	}
	await(t, "one watch for the Secret and one for the selector", func() bool { return r.proxy.Watches() == 2 })
	t.Logf("a replica made %d lists and %d patches", count("list"), count("patch"))
}
