package target

import (
	"maps"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"
)

// GuardsSecrets says whether the bundle is that of a webhook which fails closed
// on writes to at least some Secrets.
func (b Bundle) GuardsSecrets() bool {
	secrets := corev1.SchemeGroupVersion.WithResource("secrets")
	return b.failsClosedOn(secrets, admissionv1.NamespacedScope, admissionv1.Create, admissionv1.Update)
}

// MayIntercept says whether writes to secret may depend on this webhook. Nil
// namespaceLabels means that they are unknown. Match conditions are not evaluated.
func (b Bundle) MayIntercept(secret *corev1.Secret, namespaceLabels map[string]string) bool {
	if !b.GuardsSecrets() || !selects(b.webhook.ObjectSelector, secret.Labels) {
		return false
	}
	if namespaceLabels != nil {
		return selects(b.webhook.NamespaceSelector, namespaceLabels)
	}
	may, _ := selectsNamespace(b.webhook.NamespaceSelector, secret.Namespace)
	return may
}

// interceptsUpdate says whether an update of o may depend on this webhook, and
// whether that is certain.
func (b Bundle) interceptsUpdate(o *Object) (may, certain bool) {
	scope := admissionv1.NamespacedScope
	if o.Spec.namespace == "" {
		scope = admissionv1.ClusterScope
	}
	if !b.failsClosedOn(o.Spec.resource, scope, admissionv1.Update) || !selects(b.webhook.ObjectSelector, o.Labels) {
		return false, true
	}
	unconditional := len(b.webhook.MatchConditions) == 0
	if scope == admissionv1.ClusterScope {
		return true, unconditional // No namespace selector exempts such an object.
	}
	may, certain = selectsNamespace(b.webhook.NamespaceSelector, o.Spec.namespace)
	return may, certain && unconditional
}

// failsClosedOn says whether the bundle is that of a webhook which fails closed,
// and has a rule for any of these operations on resource.
func (b Bundle) failsClosedOn(resource schema.GroupVersionResource, scope admissionv1.ScopeType, operations ...admissionv1.OperationType) bool {
	if b.webhook == nil || b.FailOpen || !b.IsCalled() {
		return false
	}
	// Under the default policy, a rule for one version also matches the group's others.
	anyVersion := ptr.Deref(b.webhook.MatchPolicy, admissionv1.Equivalent) == admissionv1.Equivalent && resource.Group != ""
	return slices.ContainsFunc(b.webhook.Rules, func(rule admissionv1.RuleWithOperations) bool {
		hasOperation := containsAny(rule.Operations, operations...) || slices.Contains(rule.Operations, admissionv1.OperationAll)
		hasGroup := containsAny(rule.APIGroups, resource.Group, "*")
		hasVersion := anyVersion || containsAny(rule.APIVersions, resource.Version, "*")
		hasResource := containsAny(rule.Resources, resource.Resource, resource.Resource+"/*", "*", "*/*")
		hasScope := rule.Scope == nil || *rule.Scope == scope || *rule.Scope == admissionv1.AllScopes
		return hasOperation && hasGroup && hasVersion && hasResource && hasScope
	})
}

// selectsNamespace judges a namespace by its name, which is the one label that
// every namespace has. The answer is certain if selector asks about no other label.
func selectsNamespace(selector *metav1.LabelSelector, name string) (may, certain bool) {
	if selector == nil {
		return true, true
	}
	byName := selector.DeepCopy()
	maps.DeleteFunc(byName.MatchLabels, func(key, _ string) bool { return key != corev1.LabelMetadataName })
	byName.MatchExpressions = slices.DeleteFunc(byName.MatchExpressions, func(r metav1.LabelSelectorRequirement) bool {
		return r.Key != corev1.LabelMetadataName
	})
	certain = len(byName.MatchLabels) == len(selector.MatchLabels) && len(byName.MatchExpressions) == len(selector.MatchExpressions)
	return selects(byName, labels.Set{corev1.LabelMetadataName: name}), certain
}

// selects assumes a match for a selector that cannot be parsed.
func selects(selector *metav1.LabelSelector, set labels.Set) bool {
	if selector == nil {
		return true
	}
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	return err != nil || parsed.Matches(set)
}

func containsAny[T comparable](list []T, values ...T) bool {
	return slices.ContainsFunc(list, func(item T) bool { return slices.Contains(values, item) })
}
