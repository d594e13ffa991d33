// Package target knows where each kind of Kubernetes object keeps its CA
// bundles, and how to read and patch them.
package target

import (
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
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
)

func (k Kind) resource() schema.GroupVersionResource {
	switch k {
	case ValidatingWebhook:
		return schema.GroupVersionResource{Group: "admissionregistration.k8s.io", Version: "v1", Resource: "validatingwebhookconfigurations"}
	case MutatingWebhook:
		return schema.GroupVersionResource{Group: "admissionregistration.k8s.io", Version: "v1", Resource: "mutatingwebhookconfigurations"}
	case CRD:
		return schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}
	case APIService:
		return schema.GroupVersionResource{Group: "apiregistration.k8s.io", Version: "v1", Resource: "apiservices"}
	case Provider:
		return schema.GroupVersionResource{Group: "externaldata.gatekeeper.sh", Version: "v1beta1", Resource: "providers"}
	default:
		return schema.GroupVersionResource{Version: "v1", Resource: "configmaps"}
	}
}

func (k Kind) hasEntries() bool { return k == ValidatingWebhook || k == MutatingWebhook }

// A Spec names an object and the bundles in it. Its fields are unexported
// because cabundle.Target is defined as a Spec.
type Spec struct {
	kind                 Kind
	namespace, name, key string
	optional             bool
	// entries and allEntries override the choice of webhook entries by host.
	entries    []string
	allEntries bool
}

// Named returns the spec of a cluster-scoped object.
func Named(kind Kind, name string) Spec { return Spec{kind: kind, name: name} }

// ConfigMapKey returns the spec of one key of a ConfigMap.
func ConfigMapKey(namespace, name, key string) Spec {
	return Spec{kind: ConfigMap, namespace: namespace, name: name, key: key}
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

// String identifies the object in messages and metrics.
func (s Spec) String() string {
	if s.kind == ConfigMap {
		return fmt.Sprintf("%s/%s/%s/%s", s.kind, s.namespace, s.name, s.key)
	}
	return fmt.Sprintf("%s/%s", s.kind, s.name)
}

// Validate refuses a spec that no object can match.
func (s Spec) Validate() error {
	switch {
	case s.kind == "":
		return errors.New("the target is empty: make it with a function such as cabundle.ValidatingWebhook")
	case s.name == "" || s.name == "." || s.name == ".." || strings.ContainsAny(s.name, "/% "):
		return fmt.Errorf("%s: %q is not an object's name", s.kind, s.name)
	case (s.entries != nil || s.allEntries) && !s.kind.hasEntries():
		return fmt.Errorf("%s: only webhook configurations have entries", s)
	case s.entries != nil && len(s.entries) == 0:
		return fmt.Errorf("%s: Entries needs at least one name", s)
	case s.kind != ConfigMap:
		return nil
	}
	if problems := validation.IsDNS1123Label(s.namespace); len(problems) > 0 {
		return fmt.Errorf("%s: namespace %q: %s", s, s.namespace, problems[0])
	}
	if problems := validation.IsConfigMapKey(s.key); len(problems) > 0 {
		return fmt.Errorf("%s: key %q: %s", s, s.key, problems[0])
	}
	return nil
}
