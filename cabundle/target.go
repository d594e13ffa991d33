// Package cabundle names the Kubernetes objects that hold a CA bundle.
//
// A [Target] tells the rotator where to inject its CA:
//
//	Targets: []cabundle.Target{
//		cabundle.ValidatingWebhook("my-hooks"),
//		cabundle.CRDConversion("widgets.example.com").Optional(),
//	}
//
// [New] turns a target into a source of CAs, for mutual TLS, or to hold back a
// new certificate until someone else has injected its CA.
package cabundle

import "github.com/livecert/livecert/internal/target"

// A Target is an object that holds CA bundles. It is watched by name, so RBAC
// can be limited with resourceNames. Its methods return modified copies.
type Target target.Spec

// ValidatingWebhook is the ValidatingWebhookConfiguration of that name. The
// rotator writes the entries whose host its certificates cover.
func ValidatingWebhook(name string) Target {
	return Target(target.Named(target.ValidatingWebhook, name))
}

// MutatingWebhook is the MutatingWebhookConfiguration of that name. The rotator
// writes the entries whose host its certificates cover.
func MutatingWebhook(name string) Target { return Target(target.Named(target.MutatingWebhook, name)) }

// CRDConversion is the conversion webhook of the CustomResourceDefinition of
// that name, such as "widgets.example.com".
func CRDConversion(name string) Target { return Target(target.Named(target.CRD, name)) }

// APIService is the APIService of that name, such as "v1.example.com".
func APIService(name string) Target { return Target(target.Named(target.APIService, name)) }

// ConfigMap is one key of a ConfigMap. The rotator adds the key if need be, but
// does not create the ConfigMap.
func ConfigMap(namespace, name, key string) Target {
	return Target(target.ConfigMapKey(namespace, name, key))
}

// ExternalDataProvider is the Gatekeeper external data Provider of that name.
func ExternalDataProvider(name string) Target { return Target(target.Named(target.Provider, name)) }

// Optional returns a target that holds up neither the rotator's readiness nor
// a rotation while it is missing or cannot be written.
func (t Target) Optional() Target { return Target(target.Spec(t).AsOptional()) }

// Entries returns a target that means the webhook entries of these names,
// whatever their hosts.
func (t Target) Entries(names ...string) Target { return Target(target.Spec(t).WithEntries(names)) }

// AllEntries returns a target that means every webhook entry, whatever its host.
func (t Target) AllEntries() Target { return Target(target.Spec(t).WithAllEntries()) }

// String returns the kind and name, as they appear in messages and metrics.
func (t Target) String() string { return target.Spec(t).String() }
