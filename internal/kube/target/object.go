package target

import (
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"

	"github.com/livecert/livecert/internal/pki/pemread"
	"github.com/livecert/livecert/internal/pki/trust"
)

// Reasons for an object to be unusable.
var (
	// ErrNoWebhook is for an object that needs no bundle, since nobody is called through it.
	ErrNoWebhook = errors.New("it has no place for a CA bundle")
	// ErrInsecure is for an APIService that is called without verification.
	ErrInsecure = errors.New("spec.insecureSkipTLSVerify is set, which rules out a caBundle: remove it")
)

// An Object is what we use of one version of an object that holds bundles.
type Object struct {
	ResourceVersion string
	// Annotations lacks kubectl's copy of the whole object. AnnotationBytes is the
	// size of all of them, which the API server limits.
	Annotations     map[string]string
	AnnotationBytes int
	// LastWrites changes with the object, but not with its status, which for an
	// APIService changes with each restart. It is empty without managed fields.
	LastWrites string
	// LastWriter is the field manager of the latest write that left a name.
	LastWriter string
	Slots      []Slot
	// Unusable says why the object has no place for a bundle.
	Unusable error
	// TakenList warns that our write made us the manager of someone's whole list.
	TakenList string

	labels map[string]string
	// sameSpec is set for the kinds that keep the bundle in a spec, beside a status.
	sameSpec []operation
	// latest is the newest resource version at which a watch has seen the object
	// like this, or nil once it has seen it otherwise.
	latest *atomic.Pointer[string]
}

// WrittenByUs says whether livecert was the last to write one of the object's fields.
func (o *Object) WrittenByUs() bool { return strings.Contains(" "+o.LastWrites, " "+FieldManager+"@") }

// A Slot is one bundle field.
type Slot struct {
	// Name is that of a webhook entry, or the path to the item of a list. It is
	// empty where an object has only one bundle.
	Name string
	// Host is the name that callers verify. It comes from Service or URL, and is
	// empty for a ConfigMap or a Field.
	Host    string
	Service *Service
	URL     string
	// FailOpen is set for a webhook entry whose failures are ignored.
	FailOpen bool

	Data []byte
	// Trusted are the CAs that the API server finds in Data.
	Trusted []*x509.Certificate
	// Recovered also has those that only a more lenient reader finds.
	Recovered []*x509.Certificate
	// Managers are the field managers that own the bundle, other than ours.
	Managers []string

	field   field
	webhook *admissionv1.ValidatingWebhook
}

// A Service is one that the API server calls.
type Service struct {
	Namespace, Name string
	Port            int32
}

// NewSlot returns a slot that holds data.
func NewSlot(name, host string, data []byte) Slot {
	recovered := pemread.Salvage(data)
	return Slot{Name: name, Host: host, Data: data, Trusted: strictlyParsed(data, recovered), Recovered: recovered}
}

// strictlyParsed picks from certs those that CertPool.AppendCertsFromPEM finds in data.
func strictlyParsed(data []byte, certs []*x509.Certificate) []*x509.Certificate {
	found := map[string]bool{}
	for _, der := range trust.StrictBlocks(data) {
		found[string(der)] = true
	}
	return slices.DeleteFunc(slices.Clone(certs), func(cert *x509.Certificate) bool { return !found[string(cert.Raw)] })
}

// Parse finds the bundles in u.
func (s Spec) Parse(u *unstructured.Unstructured) *Object {
	version := u.GetResourceVersion()
	o := &Object{ResourceVersion: version, Annotations: u.GetAnnotations(), labels: u.GetLabels(), latest: &atomic.Pointer[string]{}}
	o.latest.Store(&version)
	for key, value := range o.Annotations {
		o.AnnotationBytes += len(key) + len(value)
	}
	delete(o.Annotations, corev1.LastAppliedConfigAnnotation)
	switch s.kind {
	case ValidatingWebhook, MutatingWebhook:
		o.Slots, o.Unusable = webhookSlots(u)
	case CRD:
		o.Slots, o.Unusable = conversionSlots(u)
	case APIService:
		o.Slots, o.Unusable = apiServiceSlots(u)
	case Provider:
		o.Slots, o.Unusable = clientSlots(u, "spec")
	case ConfigMap:
		o.Slots, o.Unusable = configMapSlots(u, s.path[1])
	case anyResource:
		o.Slots, o.Unusable = fieldSlots(u.Object, nil, s.path, s.plain)
	}
	if len(o.Slots) > 0 && o.Slots[0].field.path[0] == "spec" {
		o.sameSpec = specTests(u)
	}
	o.readManagers(u.Object)
	return o
}

func webhookSlots(u *unstructured.Unstructured) ([]Slot, error) {
	// A mutating configuration has the same fields, and one more.
	var config admissionv1.ValidatingWebhookConfiguration
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(u.Object, &config); err != nil {
		return nil, fmt.Errorf("its webhooks cannot be read: %w", err)
	}
	if len(config.Webhooks) == 0 {
		return nil, fmt.Errorf("%w: it has no webhook entries", ErrNoWebhook)
	}
	slots := make([]Slot, len(config.Webhooks))
	for i := range config.Webhooks {
		webhook := &config.Webhooks[i]
		slot := NewSlot(webhook.Name, "", webhook.ClientConfig.CABundle)
		slot.setServer(webhook.ClientConfig)
		slot.FailOpen = ptr.Deref(webhook.FailurePolicy, admissionv1.Fail) == admissionv1.Ignore
		slot.field, slot.webhook = field{path: []string{"webhooks", strconv.Itoa(i), "clientConfig", "caBundle"}}, webhook
		slots[i] = slot
	}
	return slots, nil
}

func conversionSlots(u *unstructured.Unstructured) ([]Slot, error) {
	if strategy, _, _ := unstructured.NestedString(u.Object, "spec", "conversion", "strategy"); strategy != "Webhook" {
		return nil, fmt.Errorf("%w: it has no conversion webhook (spec.conversion.strategy is not Webhook)", ErrNoWebhook)
	}
	return clientSlots(u, "spec", "conversion", "webhook", "clientConfig")
}

func apiServiceSlots(u *unstructured.Unstructured) ([]Slot, error) {
	if insecure, _, _ := unstructured.NestedBool(u.Object, "spec", "insecureSkipTLSVerify"); insecure {
		return nil, ErrInsecure
	}
	if name, _, _ := unstructured.NestedString(u.Object, "spec", "service", "name"); name == "" {
		return nil, fmt.Errorf("%w: it is served locally (spec.service is not set)", ErrNoWebhook)
	}
	return clientSlots(u, "spec")
}

// clientSlots reads the caBundle under path, and the service or url beside it.
func clientSlots(u *unstructured.Unstructured, path ...string) ([]Slot, error) {
	slots, err := fieldSlots(u.Object, nil, append(path, "caBundle"), false)
	if err != nil {
		return nil, err
	}
	fields, _, _ := unstructured.NestedMap(u.Object, path...)
	delete(fields, "caBundle") // A Provider's may be a placeholder, which is no base64.
	var client admissionv1.WebhookClientConfig
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &client); err != nil {
		return nil, fmt.Errorf("%s cannot be read: %w", strings.Join(path, "."), err)
	}
	slots[0].setServer(client)
	return slots, nil
}

func (s *Slot) setServer(client admissionv1.WebhookClientConfig) {
	if service := client.Service; service != nil {
		s.Service = &Service{Namespace: service.Namespace, Name: service.Name, Port: ptr.Deref(service.Port, 443)}
		s.Host = service.Name + "." + service.Namespace + ".svc"
		return
	}
	s.URL = ptr.Deref(client.URL, "")
	if parsed, err := url.Parse(s.URL); err == nil {
		s.Host = parsed.Hostname()
	}
}

func configMapSlots(u *unstructured.Unstructured, key string) ([]Slot, error) {
	if _, found, _ := unstructured.NestedString(u.Object, "binaryData", key); found {
		return nil, fmt.Errorf("key %s is in binaryData: move it to data", key)
	}
	return fieldSlots(u.Object, nil, []string{"data", key}, true)
}
