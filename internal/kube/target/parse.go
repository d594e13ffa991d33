package target

import (
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/utils/ptr"
)

// Decode is [Spec.Parse] for an object in JSON.
func (s Spec) Decode(data []byte) (*Object, error) {
	u := &unstructured.Unstructured{}
	var err error
	if s.kind == CRD {
		u.Object, err = decodeCRD(data)
	} else {
		err = utiljson.Unmarshal(data, &u.Object)
	}
	if err != nil {
		return nil, err
	}
	return s.Parse(u), nil
}

// decodeCRD skips the schemas, which can run to a megabyte, and to ten times
// that once decoded.
func decodeCRD(data []byte) (map[string]any, error) {
	var crd struct {
		Metadata map[string]any `json:"metadata"`
		Spec     struct {
			Conversion map[string]any `json:"conversion"`
			Versions   []struct{}     `json:"versions"`
		} `json:"spec"`
	}
	if err := utiljson.Unmarshal(data, &crd); err != nil {
		return nil, err
	}
	spec := map[string]any{
		"conversion": crd.Spec.Conversion,
		"versions":   make([]any, len(crd.Spec.Versions)), // Only their number matters.
	}
	return map[string]any{"metadata": crd.Metadata, "spec": spec}, nil
}

// Parse finds the bundles in u.
func (s Spec) Parse(u *unstructured.Unstructured) *Object {
	o := &Object{
		Spec:            s.forObject(u.GetNamespace(), u.GetName()),
		Exists:          true,
		ResourceVersion: u.GetResourceVersion(),
		Labels:          u.GetLabels(),
		Annotations:     u.GetAnnotations(),
	}
	for key, value := range o.Annotations {
		o.AnnotationBytes += len(key) + len(value)
	}
	delete(o.Annotations, corev1.LastAppliedConfigAnnotation)

	switch s.kind {
	case ValidatingWebhook, MutatingWebhook:
		o.Bundles, o.Unusable = webhookBundles(u)
	case CRD:
		o.Bundles, o.Unusable = conversionBundles(u)
	case APIService:
		o.Bundles, o.Unusable = apiServiceBundles(u)
	case Provider:
		o.Bundles, o.Unusable = clientConfigBundles(u, "spec")
	case ConfigMap:
		o.Bundles, o.Unusable = configMapBundles(u, s.path[1])
	case anyResource:
		o.Bundles, o.Unusable = fieldBundles(u.Object, nil, s.path, s.plain)
	}
	if len(o.Bundles) > 0 && o.Bundles[0].field.path[0] == "spec" {
		o.specTests = specTests(u)
	}
	o.readManagers(u.Object)
	return o
}

func webhookBundles(u *unstructured.Unstructured) ([]Bundle, error) {
	// A mutating configuration has the same fields, and one more.
	var config admissionv1.ValidatingWebhookConfiguration
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(u.Object, &config); err != nil {
		return nil, fmt.Errorf("its webhooks cannot be read: %w", err)
	}
	if len(config.Webhooks) == 0 {
		return nil, fmt.Errorf("%w: it has no webhook entries", ErrNoWebhook)
	}
	bundles := make([]Bundle, len(config.Webhooks))
	for i := range config.Webhooks {
		webhook := &config.Webhooks[i]
		b := NewBundle(webhook.Name, "", webhook.ClientConfig.CABundle)
		b.setServer(webhook.ClientConfig)
		b.FailOpen = ptr.Deref(webhook.FailurePolicy, admissionv1.Fail) == admissionv1.Ignore
		b.NeverCalled = whyNeverCalled(webhook)
		b.field = field{path: []string{"webhooks", strconv.Itoa(i), "clientConfig", "caBundle"}}
		b.webhook = webhook
		bundles[i] = b
	}
	return bundles, nil
}

// whyNeverCalled is empty unless no request at all can match the webhook. Charts
// switch an entry off in these ways, and then often leave its bundle empty.
func whyNeverCalled(webhook *admissionv1.ValidatingWebhook) string {
	reachesWebhooks := func(rule admissionv1.RuleWithOperations) bool {
		return !slices.Equal(rule.APIGroups, []string{admissionv1.GroupName})
	}
	isFalse := func(condition admissionv1.MatchCondition) bool {
		return strings.TrimSpace(condition.Expression) == "false"
	}
	switch {
	case len(webhook.Rules) == 0:
		return "it has no rules"
	case !slices.ContainsFunc(webhook.Rules, reachesWebhooks):
		return "its rules match only " + admissionv1.GroupName + ", which is exempt from webhooks"
	case slices.ContainsFunc(webhook.MatchConditions, isFalse):
		return "one of its matchConditions is false"
	default:
		return ""
	}
}

func conversionBundles(u *unstructured.Unstructured) ([]Bundle, error) {
	if strategy, _, _ := unstructured.NestedString(u.Object, "spec", "conversion", "strategy"); strategy != "Webhook" {
		return nil, fmt.Errorf("%w: it has no conversion webhook (spec.conversion.strategy is not Webhook)", ErrNoWebhook)
	}
	bundles, err := clientConfigBundles(u, "spec", "conversion", "webhook", "clientConfig")
	if err != nil {
		return nil, err
	}
	found, _, _ := unstructured.NestedFieldNoCopy(u.Object, "spec", "versions")
	if versions, _ := found.([]any); len(versions) == 1 {
		bundles[0].NeverCalled = "the CRD has only one version"
	}
	return bundles, nil
}

func apiServiceBundles(u *unstructured.Unstructured) ([]Bundle, error) {
	if name, _, _ := unstructured.NestedString(u.Object, "spec", "service", "name"); name == "" {
		return nil, fmt.Errorf("%w: it is served locally (spec.service is not set)", ErrNoWebhook)
	}
	bundles, err := clientConfigBundles(u, "spec")
	if err != nil {
		return nil, err
	}
	if insecure, _, _ := unstructured.NestedBool(u.Object, "spec", "insecureSkipTLSVerify"); insecure {
		return bundles, ErrInsecure
	}
	return bundles, nil
}

// clientConfigBundles reads the caBundle under path, and the service or url beside it.
func clientConfigBundles(u *unstructured.Unstructured, path ...string) ([]Bundle, error) {
	bundles, err := fieldBundles(u.Object, nil, append(path, "caBundle"), false)
	if err != nil {
		return nil, err
	}
	// This field can be nothing but a caBundle, so any other text in it is a placeholder.
	bundles[0].notABundle = nil

	fields, _, _ := unstructured.NestedMap(u.Object, path...)
	delete(fields, "caBundle") // A Provider's placeholder need not be base64, and would fail the conversion.
	var config admissionv1.WebhookClientConfig
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &config); err != nil {
		return nil, fmt.Errorf("%s cannot be read: %w", strings.Join(path, "."), err)
	}
	bundles[0].setServer(config)
	return bundles, nil
}

func (b *Bundle) setServer(config admissionv1.WebhookClientConfig) {
	if service := config.Service; service != nil {
		b.Service = &Service{Namespace: service.Namespace, Name: service.Name, Port: ptr.Deref(service.Port, 443)}
		b.ServicePath = ptr.Deref(service.Path, "")
		b.Host = service.Name + "." + service.Namespace + ".svc"
		return
	}
	b.URL = ptr.Deref(config.URL, "")
	if parsed, err := url.Parse(b.URL); err == nil {
		b.Host = parsed.Hostname()
	}
}

func configMapBundles(u *unstructured.Unstructured, key string) ([]Bundle, error) {
	if _, found, _ := unstructured.NestedString(u.Object, "binaryData", key); found {
		return nil, fmt.Errorf("key %s is in binaryData: move it to data", key)
	}
	return fieldBundles(u.Object, nil, []string{"data", key}, true)
}
