package target

import (
	"maps"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// GuardsSecrets says whether the slot is a webhook that fails closed on writes
// to at least some Secrets.
func (s Slot) GuardsSecrets() bool {
	w := s.webhook
	if w == nil || s.FailOpen {
		return false
	}
	return slices.ContainsFunc(w.Rules, func(rule admissionv1.RuleWithOperations) bool {
		return containsAny(rule.Operations, admissionv1.Create, admissionv1.Update, admissionv1.OperationAll) &&
			containsAny(rule.APIGroups, "", "*") &&
			containsAny(rule.APIVersions, "v1", "*") &&
			containsAny(rule.Resources, "secrets", "secrets/*", "*", "*/*") &&
			(rule.Scope == nil || *rule.Scope != admissionv1.ClusterScope)
	})
}

// MayIntercept says whether writes to secret may depend on this webhook. Nil
// namespaceLabels means that they are unknown. Match conditions are not evaluated.
func (s Slot) MayIntercept(secret *corev1.Secret, namespaceLabels map[string]string) bool {
	if !s.GuardsSecrets() || !selects(s.webhook.ObjectSelector, secret.Labels) {
		return false
	}
	selector := s.webhook.NamespaceSelector
	if namespaceLabels == nil && selector != nil {
		// Only the label that every namespace has is known.
		namespaceLabels = map[string]string{corev1.LabelMetadataName: secret.Namespace}
		selector = selector.DeepCopy()
		maps.DeleteFunc(selector.MatchLabels, func(key, _ string) bool { return key != corev1.LabelMetadataName })
		selector.MatchExpressions = slices.DeleteFunc(selector.MatchExpressions, func(r metav1.LabelSelectorRequirement) bool {
			return r.Key != corev1.LabelMetadataName
		})
	}
	return selects(selector, namespaceLabels)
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
