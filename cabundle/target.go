// Package cabundle names the Kubernetes objects that hold a CA bundle.
//
// A [Target] tells [Guard] which bundles must accept what it serves, and the
// rotator where to inject its CA:
//
//	Targets: []cabundle.Target{
//		cabundle.ValidatingWebhook("my-hooks"),
//		cabundle.CRDConversion("widgets.example.com").Optional(),
//	}
//
// [New] turns a target into a source of CAs, for mutual TLS, or to hold back a
// new certificate until someone else has injected its CA.
package cabundle

import (
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/livecert/livecert/internal/kube/target"
)

// A Target is an object that holds CA bundles, or with [Target.Matching] a set of
// them. A single object is watched by name, so RBAC can be limited with
// resourceNames. Its methods return modified copies.
type Target target.Spec

// ValidatingWebhook is the ValidatingWebhookConfiguration of that name. It
// means the entries whose host the certificates cover.
func ValidatingWebhook(name string) Target {
	return Target(target.Named(target.ValidatingWebhook, name))
}

// MutatingWebhook is the MutatingWebhookConfiguration of that name. It means
// the entries whose host the certificates cover.
func MutatingWebhook(name string) Target { return Target(target.Named(target.MutatingWebhook, name)) }

// CRDConversion is the conversion webhook of the CustomResourceDefinition of
// that name, such as "widgets.example.com".
func CRDConversion(name string) Target { return Target(target.Named(target.CRD, name)) }

// APIService is the APIService of that name, such as "v1.example.com".
func APIService(name string) Target { return Target(target.Named(target.APIService, name)) }

// ConfigMap is one key of a ConfigMap. An empty namespace means the pod's own.
// Injection adds the key if need be, but does not create the ConfigMap.
func ConfigMap(namespace, name, key string) Target {
	return Target(target.ConfigMapKey(namespace, name, key))
}

// ExternalDataProvider is the Gatekeeper external data Provider of that name.
func ExternalDataProvider(name string) Target { return Target(target.Named(target.Provider, name)) }

// Field is a string field of any resource, which holds a bundle in base64 as a
// caBundle does. The namespace is empty for a cluster-scoped resource. The path
// has one element for each field, and "*" for every item of a list:
//
//	cabundle.Field(gateways, name, "spec", "backends", "*", "caBundle")
func Field(resource schema.GroupVersionResource, object types.NamespacedName, path ...string) Target {
	return Target(target.Field(resource, object.Namespace, object.Name, path))
}

// PlainPEM returns a [Field] target whose bundle is PEM text, not base64.
func (t Target) PlainPEM() Target { return Target(target.Spec(t).AsPlain()) }

// Matching returns a target that means every object of t's kind that matches a
// label selector, as kubectl's -l takes it, including objects created later.
// The name of t must be empty:
//
//	cabundle.CRDConversion("").Matching("app.kubernetes.io/part-of=shop")
//
// Objects that need no bundle, such as a CRD without a conversion webhook, are
// passed over. If that leaves none, the target is missing.
func (t Target) Matching(selector string) Target { return Target(target.Spec(t).Matching(selector)) }

// Optional returns a target that holds up neither readiness nor a change of CA
// while it is missing or cannot be written. Guard does not wait for it at all.
func (t Target) Optional() Target { return Target(target.Spec(t).AsOptional()) }

// Entries returns a target that means the webhook entries of these names,
// whatever their hosts.
func (t Target) Entries(names ...string) Target { return Target(target.Spec(t).WithEntries(names)) }

// AllEntries returns a target that means every webhook entry, whatever its host.
func (t Target) AllEntries() Target { return Target(target.Spec(t).WithAllEntries()) }

// String returns the kind and name, as they appear in messages and metrics.
func (t Target) String() string { return target.Spec(t).String() }
