package rig

import (
	"fmt"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

// GatewayCRD describes a namespaced custom resource that has bundles at
// spec.caBundle, spec.backends.*.caBundle and status.caBundle.
type GatewayCRD struct {
	StatusSubresource bool
	// KeyedList makes spec.backends a map by name. Otherwise it is atomic.
	KeyedList bool
	// Converter, if set, is the Service of a conversion webhook at /convert on
	// Port. Objects are stored as v1.
	Converter string
	Port      int
}

const gatewayCRD = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: gateways.%[1]s.rig.test}
spec:
  group: %[1]s.rig.test
  scope: Namespaced
  names: {plural: gateways, kind: Gateway}
  conversion: %[2]s
  versions:
  - name: v1
    served: true
    storage: true
    subresources: &subresources {%[3]s}
    schema: &schema
      openAPIV3Schema:
        type: object
        properties:
          status: {type: object, properties: {caBundle: {type: string}}}
          spec:
            type: object
            properties:
              caBundle: {type: string}
              backends: {%[4]s type: array, items: {type: object, required: [name], properties: {name: {type: string}, caBundle: {type: string}}}}
  - {name: v2, served: true, storage: false, subresources: *subresources, schema: *schema}
`

// GatewayCRDName is the name of the namespace's own CRD.
func (n Namespace) GatewayCRDName() string { return "gateways." + n.Name + ".rig.test" }

// Gateway installs a CRD for this namespace alone, and one object of it. It
// returns the resource at v2.
func (n Namespace) Gateway(t *testing.T, crd GatewayCRD) (schema.GroupVersionResource, types.NamespacedName) {
	t.Helper()
	conversion, subresources, listType := "{strategy: None}", "", ""
	if crd.Converter != "" {
		conversion = fmt.Sprintf("{strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: {service: {namespace: %s, name: %s, port: %d, path: /convert}}}}",
			n.Name, crd.Converter, crd.Port)
	}
	if crd.StatusSubresource {
		subresources = "status: {}"
	}
	if crd.KeyedList {
		listType = "x-kubernetes-list-type: map, x-kubernetes-list-map-keys: [name],"
	}
	Await(t, func() error { // A new CRD is not served at once.
		if _, err := n.Cluster.Apply(t.Context(), fmt.Appendf(nil, gatewayCRD, n.Name, conversion, subresources, listType)); err != nil {
			return err
		}
		return n.ApplyGateway(t)
	})
	return schema.GroupVersionResource{Group: n.Name + ".rig.test", Version: "v2", Resource: "gateways"}, types.NamespacedName{Namespace: n.Name, Name: "edge"}
}

// ApplyGateway applies the object of [Namespace.Gateway], as its owner does. It has
// two backends, and the label "scene" with the namespace's name.
func (n Namespace) ApplyGateway(t *testing.T) error {
	const gateway = `{apiVersion: %[1]s.rig.test/v1, kind: Gateway, metadata: {namespace: %[1]s, name: edge, labels: {scene: %[1]s}}, spec: {backends: [{name: a}, {name: b}]}}`
	_, err := n.Cluster.Apply(t.Context(), fmt.Appendf(nil, gateway, n.Name))
	return err
}
