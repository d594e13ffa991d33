package check

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"

	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/pki/trust"
)

// An entry is one place where an object names a server and its CAs. The API
// server has a client for each of admission, conversion and aggregation, and
// this file has the ways in which they differ.
type entry struct {
	object selection
	target.Slot
	// annotations are those of the object that holds the bundle.
	annotations map[string]string
	// path is that of a Service reference.
	path string
	// neverCalled is a sentence that says why, or empty.
	neverCalled string

	// aggregated is set for an APIService, which may be insecure. If it is
	// available, the API server has reached it by its own route.
	aggregated, insecure, available bool

	// findings and notes are what is known without a call.
	findings []finding
	notes    []string
}

// fields are those of any of the kinds that decide how, or whether, it is called.
type fields struct {
	Webhooks []admissionv1.ValidatingWebhook `json:"webhooks"`
	Spec     struct {
		InsecureSkipTLSVerify bool `json:"insecureSkipTLSVerify"`
		Versions              []struct {
			Name string `json:"name"`
		} `json:"versions"`
		Conversion struct {
			Webhook struct {
				ClientConfig admissionv1.WebhookClientConfig `json:"clientConfig"`
			} `json:"webhook"`
		} `json:"conversion"`
	} `json:"spec"`
	Status struct {
		Conditions []metav1.Condition `json:"conditions"`
	} `json:"status"`
}

func (f fields) condition(name string) metav1.Condition {
	if i := slices.IndexFunc(f.Status.Conditions, func(c metav1.Condition) bool { return c.Type == name }); i >= 0 {
		return f.Status.Conditions[i]
	}
	return metav1.Condition{Type: name, Status: metav1.ConditionUnknown}
}

// entriesOf changes u. Its error is [target.ErrNoWebhook] if u calls no server.
func entriesOf(kind target.Kind, u *unstructured.Unstructured) ([]entry, error) {
	var f fields
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(u.Object, &f); err != nil {
		return nil, err
	}
	// With that field there is no place for a bundle, but still a server to call.
	unstructured.RemoveNestedField(u.Object, "spec", "insecureSkipTLSVerify")
	parsed := target.Named(kind, u.GetName()).Parse(u)
	entries := make([]entry, len(parsed.Slots))
	for i, slot := range parsed.Slots {
		e := &entries[i]
		*e = entry{object: selection{kind, u.GetName()}, Slot: slot, annotations: u.GetAnnotations()}
		switch kind {
		case target.CRD:
			e.asConversion(f)
		case target.APIService:
			e.asAPIService(f)
		default:
			e.asAdmission(f.Webhooks[i])
		}
	}
	return entries, parsed.Unusable
}

func (e *entry) asAdmission(webhook admissionv1.ValidatingWebhook) {
	e.path = servicePath(webhook.ClientConfig)
	reachesWebhooks := func(rule admissionv1.RuleWithOperations) bool {
		return !slices.Equal(rule.APIGroups, []string{admissionv1.GroupName})
	}
	switch {
	case len(webhook.Rules) == 0:
		e.neverCalled = "It is never called, since it has no rules."
	case !slices.ContainsFunc(webhook.Rules, reachesWebhooks):
		e.neverCalled = "It is never called, since its rules match only " + admissionv1.GroupName + ", which is exempt from webhooks."
	case slices.ContainsFunc(webhook.MatchConditions, func(c admissionv1.MatchCondition) bool { return c.Expression == "false" }):
		e.neverCalled = "It is never called, since one of its matchConditions is false."
	}
}

func (e *entry) asConversion(f fields) {
	e.path = servicePath(f.Spec.Conversion.Webhook.ClientConfig)
	// The placeholder "Cg==" keeps a new CRD from being established, but counts as empty in an older one.
	if len(bytes.TrimSpace(e.Data)) == 0 && f.condition("Established").Status == metav1.ConditionTrue {
		e.Data = nil
	}
	if len(f.Spec.Versions) == 1 {
		e.neverCalled = "It is never called, since the CRD has only one version."
	}
}

func (e *entry) asAPIService(f fields) {
	condition := f.condition("Available")
	e.aggregated, e.insecure, e.available = true, f.Spec.InsecureSkipTLSVerify, condition.Status == metav1.ConditionTrue
	if !e.available {
		e.findings = append(e.findings, finding{
			Status: problem, Cause: "unavailable",
			Problem: fmt.Sprintf("the API server passes it no requests, since Available is %s (%s: %.1000s)",
				condition.Status, cmp.Or(condition.Reason, "no reason"), cmp.Or(condition.Message, "it has not been probed yet")),
			Cure: "mend what that names, or delete the APIService if its server was uninstalled; if the pods answer here, " +
				"look for a NetworkPolicy or firewall between them and the API server",
		})
	}
	if e.insecure {
		e.findings = append(e.findings, finding{
			Status: warning, Cause: "not-verified", Problem: "the API server accepts any certificate, because spec.insecureSkipTLSVerify is set",
			Cure: "replace that field with a caBundle",
		})
	}
}

func servicePath(config admissionv1.WebhookClientConfig) string {
	if config.Service == nil {
		return ""
	}
	return ptr.Deref(config.Service.Path, "")
}

// qualify fits general findings to what is known of the entry.
func (e entry) qualify(findings ...finding) []finding {
	findings = slices.Clone(findings)
	for i := range findings {
		f := &findings[i]
		cause := trust.Cause(f.Cause)
		if cause == trust.EmptyBundle || cause == trust.JunkBundle {
			f.Cure = cmp.Or(injectorCure(e.annotations), f.Cure)
		}
		switch {
		case e.neverCalled == "":
		case cause == trust.JunkBundle && e.object.kind == target.CRD:
			// It builds the conversion client whether or not it has a use for it.
			f.Problem += ", so the API server does not serve the resource at all"
		default:
			f.Status = warning
		}
	}
	return findings
}
