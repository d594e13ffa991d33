package check

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/pki/trust"
)

// An entry is one place where an object names a server and its CAs. The API
// server has a client for each of admission, conversion and aggregation, and
// this file has the ways in which they differ.
type entry struct {
	target.Bundle
	object selection
	// annotations are those of the object that holds the bundle.
	annotations map[string]string

	// aggregated is set for an APIService, and the next two only for one.
	aggregated bool
	// insecure means that the API server takes any certificate.
	insecure bool
	// available means that the API server has reached the server by its own route.
	available bool

	// findings and notes are what is known without a handshake.
	findings []finding
	notes    []string
}

// entriesOf fails with [target.ErrNoWebhook] if u calls no server.
func entriesOf(kind target.Kind, u *unstructured.Unstructured) ([]entry, error) {
	object := target.Named(kind, u.GetName()).Parse(u)
	insecure := errors.Is(object.Unusable, target.ErrInsecure)
	if object.Unusable != nil && !insecure {
		return nil, object.Unusable
	}
	conditions, err := conditionsOf(u)
	if err != nil {
		return nil, err
	}

	var entries []entry
	for _, bundle := range object.Bundles {
		e := entry{Bundle: bundle, object: selection{kind: kind, name: u.GetName()}, annotations: object.Annotations, insecure: insecure}
		if kind == target.APIService {
			e.addAggregation(conditions)
		}
		// The placeholder "Cg==" keeps a new CRD from being established, but counts as empty in an older one.
		if kind == target.CRD && len(bytes.TrimSpace(e.Data)) == 0 && meta.IsStatusConditionTrue(conditions, "Established") {
			e.Data = nil
		}
		entries = append(entries, e)
	}
	return entries, nil
}

func conditionsOf(u *unstructured.Unstructured) ([]metav1.Condition, error) {
	var object struct {
		Status struct {
			Conditions []metav1.Condition `json:"conditions"`
		} `json:"status"`
	}
	err := runtime.DefaultUnstructuredConverter.FromUnstructured(u.Object, &object)
	return object.Status.Conditions, err
}

// addAggregation adds what an APIService says about itself.
func (e *entry) addAggregation(conditions []metav1.Condition) {
	available := meta.FindStatusCondition(conditions, "Available")
	if available == nil {
		available = &metav1.Condition{Status: metav1.ConditionUnknown}
	}
	e.aggregated = true
	e.available = available.Status == metav1.ConditionTrue
	if !e.available {
		reason := cmp.Or(available.Reason, "no reason")
		message := cmp.Or(available.Message, "it has not been probed yet")
		e.findings = append(e.findings, finding{
			Status:  problem,
			Cause:   "unavailable",
			Problem: fmt.Sprintf("the API server passes it no requests, since Available is %s (%s: %.1000s)", available.Status, reason, message),
			Cure: "mend what that names, or delete the APIService if its server was uninstalled; if the pods answer here, " +
				"look for a NetworkPolicy or firewall between them and the API server",
		})
	}
	if e.insecure {
		e.findings = append(e.findings, finding{
			Status:  warning,
			Cause:   "not-verified",
			Problem: "the API server accepts any certificate, because spec.insecureSkipTLSVerify is set",
			Cure:    "replace that field with a caBundle",
		})
	}
}

// qualify fits general findings to this entry. It names the entry's injector in
// a cure, and lowers a finding to a warning if the entry is never called.
func (e entry) qualify(findings ...finding) []finding {
	findings = slices.Clone(findings)
	for i := range findings {
		f := &findings[i]
		if f.Cause == trust.EmptyBundle || f.Cause == trust.JunkBundle {
			f.Cure = cmp.Or(injectorCure(e.annotations), f.Cure)
		}
		if e.IsCalled() {
			continue
		}
		// The API server builds a CRD's conversion client even if it has no use for it.
		if f.Cause == trust.JunkBundle && e.object.kind == target.CRD {
			f.Problem += ", so the API server does not serve the resource at all"
		} else {
			f.Status = warning
		}
	}
	return findings
}
