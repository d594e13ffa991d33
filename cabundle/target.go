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
//
// # How bundles are written
//
// The rotator and Guard's Inject write in the same way. A write is a JSON patch of
// the bundles, by the field manager "livecert", and lands only on the version that
// was read. livecert never creates a target.
//
// A write edits the bundle's text. It appends the CAs that are missing, cuts out
// those that are to go, and keeps every other byte: other signers' CAs, comments,
// CRLs, and blocks that Go cannot parse. A bundle that has what is needed, in any
// order, is left alone. A placeholder in a caBundle is replaced. Text with no PEM
// in a [ConfigMap] or a [Field] is not, and makes that target unusable.
//
// Replicas need no leader. Each takes the objects in an order of its own, and
// skips those that another has written. When two meet at one object, the loser's
// conflict is neither an error nor a log line.
//
//   - A replica sends four writes at a time to each resource. Optional targets, and
//     objects whose last write failed, take turns apart from the rest.
//   - A write has 40 seconds for other people's webhooks to answer.
//   - The RateLimiter of the rest.Config is not used, so a repair does not queue
//     behind the controller. A QPS that is set applies to livecert's requests alone.
//   - A writer that keeps undoing a bundle is reported as WriteFight, with the name
//     of its field manager. One that only removes the field leaves no name, so look
//     in the audit log.
package cabundle

import (
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/livecert/livecert/internal/kube/target"
)

// A Target is an object that holds CA bundles, or with [Target.Matching] a set of
// them. A single object is watched by name, so RBAC can be limited with
// resourceNames. Its methods return modified copies.
//
// Only what can call the server has a say. A pod's first readiness, Guard's choice
// and a rotation all wait for an object that exists, with an entry that the API
// server would use to call this server. They also wait for a [ConfigMap] or a
// [Field] that exists, and for a required target that cannot be read.
//
// A target that is missing, unusable or never called is a warning, and holds nothing
// up. It is still written when it can be. Never called are a webhook with no rule
// that can match, and the conversion webhook of a CRD that has one version.
//
// As a check against typos, a pod does not first become ready while no required
// target has an entry for this server, called or not.
//
// The API server calls only pods that are ready. So readiness does not wait for a
// target that cannot be written or read until this server's own webhook answers, and
// WebhookInterceptsTarget says so. List that webhook among the targets too.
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
// that name, such as "widgets.example.com". It is left alone if it calls a host
// that the certificates do not cover.
func CRDConversion(name string) Target { return Target(target.Named(target.CRD, name)) }

// APIService is the APIService of that name, such as "v1.example.com". It is left
// alone if it calls a host that the certificates do not cover, and is unusable
// while it sets insecureSkipTLSVerify.
func APIService(name string) Target { return Target(target.Named(target.APIService, name)) }

// ConfigMap is one key of a ConfigMap. An empty namespace means the pod's own.
// Injection adds the key if need be, but does not create the ConfigMap. A key that
// holds text with no PEM in it is left alone, and makes the target unusable.
func ConfigMap(namespace, name, key string) Target {
	return Target(target.ConfigMapKey(namespace, name, key))
}

// ExternalDataProvider is the Gatekeeper external data Provider of that name.
func ExternalDataProvider(name string) Target { return Target(target.Named(target.Provider, name)) }

// Field is a string field of any resource, which holds a bundle in base64 as a
// caBundle does, or with [Target.PlainPEM] as it is. The path has one element for
// each field, and "*" for every item of a list:
//
//	cabundle.Field(gateways, name, "spec", "backends", "*", "caBundle")
//
// Give the object's namespace for a namespaced resource, and none for a
// cluster-scoped one. With [Target.Matching], no namespace means all of them. A
// write adds the parents that are missing. No host is checked, and a resource that
// is not installed counts as a missing object.
//
// These mistakes are reported:
//
//   - The namespace does not fit the resource. Reading fails, and says which way.
//   - The schema lacks the field. The write fails with "unknown field".
//   - The field holds text with no PEM in it, or plain PEM although PlainPEM was not
//     given. It is left alone, and the target is unusable.
//   - The field is under a status subresource, or a mutating webhook undoes the write.
//     The API server drops the write, which is an error. Reading works.
//   - "*" is in an atomic list, as a CRD's lists are by default. The write makes
//     livecert the manager of the whole list, so its owner's next server-side apply
//     conflicts, and ListTakenOver warns of that. Give the list
//     x-kubernetes-list-type: map in the CRD.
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
// It takes one watch however many objects there are, and keeps no CRD's schema in
// memory. An object that matches is:
//
//   - a target of its own, also in messages and metrics, if it calls a host that the
//     certificates cover, or is a ConfigMap or a Field;
//   - passed over if it needs no bundle, as a CRD without a conversion webhook;
//   - warned of, and not written, if it calls only other hosts;
//   - left to an earlier target, if it is in one too.
//
// If no object is of the first kind, the target is missing or unusable. An object
// that loses the label keeps its bundle, which is no longer kept current.
//
// RBAC cannot limit a selector by name. Whoever can label an object of that kind can
// have the CA's certificate written into it.
func (t Target) Matching(selector string) Target { return Target(target.Spec(t).Matching(selector)) }

// Optional returns a target whose absence is no warning, and that nothing waits for
// while it cannot be read or written. Otherwise it has the same say as any other.
func (t Target) Optional() Target { return Target(target.Spec(t).AsOptional()) }

// Entries returns a target that means the webhook entries of these names,
// whatever their hosts.
func (t Target) Entries(names ...string) Target { return Target(target.Spec(t).WithEntries(names)) }

// AllEntries returns a target that means every webhook entry, whatever its host.
func (t Target) AllEntries() Target { return Target(target.Spec(t).WithAllEntries()) }

// String returns the kind and name, as they appear in messages and metrics.
func (t Target) String() string { return target.Spec(t).String() }
