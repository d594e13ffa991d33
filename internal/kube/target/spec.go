// Package target knows where Kubernetes objects keep their CA bundles, and how
// to read, watch and patch them.
//
// A [Spec] stands for a set of objects, its members: the one with a name, or all
// that match a label selector. Each [Member] has a [Slot] for each bundle.
package target

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/livecert/livecert/internal/kube/podnamespace"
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

// builtIn says whether every cluster has the resource. Where it does not, a
// missing resource is a missing object.
func (k Kind) builtIn() bool { return k != Provider && k != anyResource }

// A Spec names objects and the bundles in them. Its fields are unexported
// because cabundle.Target is defined as a Spec.
type Spec struct {
	kind            Kind
	resource        schema.GroupVersionResource
	namespace, name string
	// selector, if set, stands in for name.
	selector *string
	// matchedBy, in the spec of a selector's member, is the String of that target.
	matchedBy string
	// id is the String of a member's spec, which is asked for all the time.
	id string
	// path leads to the bundle of a ConfigMap or a Field. plain says that the
	// bundle is PEM as it is, and not in base64.
	path  []string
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
	s.entries, s.allEntries = append([]string{}, names...), false
	return s
}

// WithAllEntries returns a copy of s that means every webhook entry.
func (s Spec) WithAllEntries() Spec {
	s.entries, s.allEntries = nil, true
	return s
}

// Optional says whether the object need not exist.
func (s Spec) Optional() bool { return s.optional }

// Resource is where the API server keeps the objects.
func (s Spec) Resource() schema.GroupVersionResource { return s.resource }

// HasSelector says whether s means all the objects with some labels.
func (s Spec) HasSelector() bool { return s.selector != nil }

// Target returns the String of the target that a member belongs to.
func (s Spec) Target() string {
	if s.matchedBy != "" {
		return s.matchedBy
	}
	return s.String()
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

// Append adds s to specs, with its default namespace filled in. It refuses a
// spec that is there already, or that no object can match.
func Append(specs []Spec, s Spec) (_ []Spec, err error) {
	if s.kind == ConfigMap {
		if s.namespace, err = podnamespace.Resolve(s.namespace); err != nil {
			return nil, fmt.Errorf("%s: the namespace %w", s, err)
		}
	}
	if s.kind == "" {
		return nil, errors.New("the target is empty: make it with a function such as cabundle.ValidatingWebhook")
	}
	for _, check := range []func() error{s.checkObjects, s.checkBundles} {
		if err := check(); err != nil {
			return nil, fmt.Errorf("%s: %w", s, err)
		}
	}
	if slices.ContainsFunc(specs, func(other Spec) bool { return other.String() == s.String() }) {
		return nil, fmt.Errorf("%s is listed twice", s)
	}
	return append(specs, s), nil
}

func (s Spec) checkObjects() error {
	if problems := validation.IsDNS1123Label(s.namespace); s.namespace != "" && len(problems) > 0 {
		return fmt.Errorf("namespace %q: %s", s.namespace, problems[0])
	}
	switch {
	case s.resource.Version == "" || len(validation.IsDNS1123Label(s.resource.Resource)) > 0:
		return errors.New(`the resource needs a version and its plural name in lower case, such as "v1" and "secrets"`)
	case s.selector == nil && (s.name == "" || s.name == "." || s.name == ".." || strings.ContainsAny(s.name, "/% ")):
		return fmt.Errorf("%q is not an object's name", s.name)
	case s.selector == nil:
		return nil
	case s.name != "":
		return fmt.Errorf("with Matching, the name must be empty, not %q", s.name)
	}
	selector, err := labels.Parse(*s.selector)
	if err == nil && selector.Empty() {
		return errors.New("an empty selector would match every object")
	}
	return err
}

func (s Spec) checkBundles() error {
	switch {
	case (s.entries != nil || s.allEntries) && !s.kind.hasEntries():
		return errors.New("only webhook configurations have entries")
	case s.entries != nil && len(s.entries) == 0:
		return errors.New("Entries needs at least one name") //nolint:staticcheck // It is a method's name.
	case s.kind == ConfigMap:
		if problems := validation.IsConfigMapKey(s.path[1]); len(problems) > 0 {
			return fmt.Errorf("key %q: %s", s.path[1], problems[0])
		}
	case s.kind != anyResource && s.plain:
		return errors.New("only a Field can hold plain PEM")
	case s.kind == anyResource && (len(s.path) == 0 || slices.Contains(s.path, "") || strings.Contains(s.path[0], ".")):
		return errors.New(`give the path as one argument for each field, such as "spec", "caBundle"`)
	}
	return nil
}
