package target

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// A Kind is a type of object that holds CA bundles.
type Kind string

// The kinds, spelled as in manifests.
const (
	ValidatingWebhook Kind = "ValidatingWebhookConfiguration"
	MutatingWebhook   Kind = "MutatingWebhookConfiguration"
	CRD               Kind = "CustomResourceDefinition"
	APIService        Kind = "APIService"
	ConfigMap         Kind = "ConfigMap"
	Provider          Kind = "Provider"

	// anyResource is the kind of a [Field], whose Spec names the resource.
	anyResource Kind = "Field"
)

var resources = map[Kind]schema.GroupVersionResource{
	ValidatingWebhook: {Group: "admissionregistration.k8s.io", Version: "v1", Resource: "validatingwebhookconfigurations"},
	MutatingWebhook:   {Group: "admissionregistration.k8s.io", Version: "v1", Resource: "mutatingwebhookconfigurations"},
	CRD:               {Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"},
	APIService:        {Group: "apiregistration.k8s.io", Version: "v1", Resource: "apiservices"},
	ConfigMap:         {Version: "v1", Resource: "configmaps"},
	Provider:          {Group: "externaldata.gatekeeper.sh", Version: "v1beta1", Resource: "providers"},
}

// Resource is where the API server keeps objects of this kind.
func (k Kind) Resource() schema.GroupVersionResource { return resources[k] }

func (k Kind) hasEntries() bool { return k == ValidatingWebhook || k == MutatingWebhook }

// A Spec is a target as the user gave it. It names one object, or all that match
// a label selector, and says where their bundles are. Its fields are unexported
// because cabundle.Target is defined as a Spec.
type Spec struct {
	kind            Kind
	resource        schema.GroupVersionResource
	namespace, name string
	// selector is set in place of name.
	selector *string
	// selectedBy is set in the spec of an object that a selector matched. It is
	// the String of that selector's spec.
	selectedBy string
	// id caches String in the spec of an [Object], where it is asked for all the time.
	id string
	// path leads to the bundle of a ConfigMap or a Field.
	path []string
	// plain says that the bundle is PEM as it is, and not in base64.
	plain bool

	optional bool
	// entries and allEntries override the choice of webhook entries by host.
	entries    []string
	allEntries bool
}

// Named returns the spec of a cluster-scoped object.
func Named(kind Kind, name string) Spec {
	return Spec{kind: kind, resource: kind.Resource(), name: name}
}

// ConfigMapKey returns the spec of one key of a ConfigMap.
func ConfigMapKey(namespace, name, key string) Spec {
	return Spec{kind: ConfigMap, resource: ConfigMap.Resource(), namespace: namespace, name: name, path: []string{"data", key}, plain: true}
}

// Field returns the spec of a field of any resource.
func Field(resource schema.GroupVersionResource, namespace, name string, path []string) Spec {
	return Spec{kind: anyResource, resource: resource, namespace: namespace, name: name, path: slices.Clone(path)}
}

// Matching returns a copy of s that means every object with these labels.
func (s Spec) Matching(selector string) Spec {
	s.selector = &selector
	return s
}

// AsPlain returns a copy of s whose field holds PEM, not base64.
func (s Spec) AsPlain() Spec {
	s.plain = true
	return s
}

// AsOptional returns a copy of s that need not exist.
func (s Spec) AsOptional() Spec {
	s.optional = true
	return s
}

// WithEntries returns a copy of s that means the named webhook entries.
func (s Spec) WithEntries(names []string) Spec {
	s.entries = append([]string{}, names...) // Never nil, so that Append can refuse an empty list.
	s.allEntries = false
	return s
}

// WithAllEntries returns a copy of s that means every webhook entry.
func (s Spec) WithAllEntries() Spec {
	s.entries = nil
	s.allEntries = true
	return s
}

// Optional says whether the object need not exist.
func (s Spec) Optional() bool { return s.optional }

// Kind returns the kind of the objects. That of every [Field] is the same.
func (s Spec) Kind() Kind { return s.kind }

// IsField says whether s was made by [Field].
func (s Spec) IsField() bool { return s.kind == anyResource }

// IsBuiltIn says whether every cluster has the resource. For any other, a
// resource that is not installed counts as a missing object.
func (s Spec) IsBuiltIn() bool { return s.kind != Provider && s.kind != anyResource }

// Resource is where the API server keeps the objects.
func (s Spec) Resource() schema.GroupVersionResource { return s.resource }

// Namespace is empty for a cluster-scoped resource, and for a selector over all namespaces.
func (s Spec) Namespace() string { return s.namespace }

// Name is empty if s has a selector.
func (s Spec) Name() string { return s.name }

// HasSelector says whether s means all the objects with some labels.
func (s Spec) HasSelector() bool { return s.selector != nil }

// Selector returns the label selector of a spec that [Append] has accepted, or nil.
func (s Spec) Selector() labels.Selector {
	if s.selector == nil {
		return nil
	}
	selector, _ := labels.Parse(*s.selector) // Append has checked it.
	return selector
}

// IsSelected says whether s names one of the objects that a selector matched.
func (s Spec) IsSelected() bool { return s.selectedBy != "" }

// Target returns the String of the target that the user gave, which for a
// selected object is the selector.
func (s Spec) Target() string {
	if s.IsSelected() {
		return s.selectedBy
	}
	return s.String()
}

// forObject returns the spec of one object that s stands for.
func (s Spec) forObject(namespace, name string) Spec {
	if s.selector != nil {
		s.selectedBy = s.String()
		s.selector = nil
		s.namespace = namespace
		s.name = name
	}
	s.id = s.String()
	return s
}

// String identifies the target in messages and metrics.
func (s Spec) String() string {
	if s.id != "" {
		return s.id
	}
	parts := []string{string(s.kind), s.name}
	if s.selector != nil {
		parts[1] = "{" + *s.selector + "}"
	}
	if s.namespace != "" {
		parts = slices.Insert(parts, 1, s.namespace)
	}
	if s.kind == ConfigMap {
		parts = append(parts, s.path[1])
	}
	if s.kind == anyResource {
		parts[0] = s.resource.GroupResource().String()
		parts = append(parts, strings.Join(s.path, "."))
	}
	return strings.Join(parts, "/")
}

// Missing returns the error for a target that has no object.
func (s Spec) Missing() error {
	if s.selector != nil {
		return fmt.Errorf("%s matches no object that has a place for a CA bundle", s)
	}
	return fmt.Errorf("%s does not exist", s)
}
