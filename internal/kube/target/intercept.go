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

// GuardsSecrets says whether the slot is a webhook that fails closed on writes
// to at least some Secrets.
func (s Slot) GuardsSecrets() bool {
	return s.guards(corev1.SchemeGroupVersion.WithResource("secrets"), admissionv1.NamespacedScope, admissionv1.Create, admissionv1.Update)
}

// MayIntercept says whether writes to secret may depend on this webhook. Nil
// namespaceLabels means that they are unknown. Match conditions are not evaluated.
func (s Slot) MayIntercept(secret *corev1.Secret, namespaceLabels map[string]string) bool {
	if !s.GuardsSecrets() || !selects(s.webhook.ObjectSelector, secret.Labels) {
		return false
	}
	if namespaceLabels != nil {
		return selects(s.webhook.NamespaceSelector, namespaceLabels)
	}
	may, _ := selectsNamespace(s.webhook.NamespaceSelector, secret.Namespace)
	return may
}

// interceptsUpdate says whether an update of m may depend on this webhook, and
// whether that is certain.
func (s Slot) interceptsUpdate(m Member) (may, certain bool) {
	scope := admissionv1.ClusterScope // No namespace selector exempts such an object.
	may, certain = true, true
	if m.Spec.namespace != "" {
		scope = admissionv1.NamespacedScope
		may, certain = selectsNamespace(s.webhook.NamespaceSelector, m.Spec.namespace)
	}
	may = may && s.guards(m.Spec.resource, scope, admissionv1.Update) && selects(s.webhook.ObjectSelector, m.Object.labels)
	return may, certain && len(s.webhook.MatchConditions) == 0
}

// guards says whether the slot is a webhook that fails closed, with a rule for
// any of these operations on resource.
func (s Slot) guards(resource schema.GroupVersionResource, scope admissionv1.ScopeType, operations ...admissionv1.OperationType) bool {
	if s.webhook == nil || s.FailOpen {
		return false
	}
	anyVersion := ptr.Deref(s.webhook.MatchPolicy, admissionv1.Equivalent) == admissionv1.Equivalent && resource.Group != ""
	return slices.ContainsFunc(s.webhook.Rules, func(rule admissionv1.RuleWithOperations) bool {
		return (containsAny(rule.Operations, operations...) || slices.Contains(rule.Operations, admissionv1.OperationAll)) &&
			containsAny(rule.APIGroups, resource.Group, "*") &&
			(anyVersion || containsAny(rule.APIVersions, resource.Version, "*")) &&
			containsAny(rule.Resources, resource.Resource, resource.Resource+"/*", "*", "*/*") &&
			slices.Contains([]admissionv1.ScopeType{scope, admissionv1.AllScopes}, ptr.Deref(rule.Scope, scope))
	})
}

// selectsNamespace goes by the one label that every namespace has. It is certain
// if selector asks about no other.
func selectsNamespace(selector *metav1.LabelSelector, name string) (may, certain bool) {
	if selector == nil {
		return true, true
	}
	known := selector.DeepCopy()
	maps.DeleteFunc(known.MatchLabels, func(key, _ string) bool { return key != corev1.LabelMetadataName })
	known.MatchExpressions = slices.DeleteFunc(known.MatchExpressions, func(r metav1.LabelSelectorRequirement) bool {
		return r.Key != corev1.LabelMetadataName
	})
	certain = len(known.MatchLabels)+len(known.MatchExpressions) == len(selector.MatchLabels)+len(selector.MatchExpressions)
	return selects(known, labels.Set{corev1.LabelMetadataName: name}), certain
}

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
