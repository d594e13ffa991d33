package target

import (
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/livecert/livecert/internal/pemread"
)

// An Object is one version of a target.
type Object struct {
	ResourceVersion string
	// LastWrites changes with the object, but not with its status, which for an
	// APIService changes with each restart. It is empty without managed fields.
	LastWrites string
	Slots      []Slot
	// Unusable says why the object has no place for a bundle.
	Unusable error
}

// A Slot is one bundle field.
type Slot struct {
	// Name is the webhook entry's name, and empty for other kinds.
	Name string
	// Host is the name that callers verify, and empty for a ConfigMap.
	Host string
	Data []byte
	// Trusted are the CAs that the API server finds in Data.
	Trusted []*x509.Certificate
	// Recovered also has those that only a more lenient reader finds.
	Recovered []*x509.Certificate

	// pointer is the field's JSON pointer.
	pointer string
	// noParent is set for a ConfigMap that has no data at all.
	noParent bool
	// sameSpec is set for the kinds that keep the bundle in a spec, beside a status.
	sameSpec []operation
	webhook  *admissionv1.ValidatingWebhook
}

// NewSlot returns a slot that holds data.
func NewSlot(name, host string, data []byte) Slot {
	recovered, _ := pemread.Salvage(data)
	return Slot{Name: name, Host: host, Data: data, Trusted: strictlyParsed(data, recovered), Recovered: recovered}
}

// strictlyParsed picks from certs those that CertPool.AppendCertsFromPEM finds in data.
func strictlyParsed(data []byte, certs []*x509.Certificate) []*x509.Certificate {
	found := map[string]bool{}
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" && len(block.Headers) == 0 {
			found[string(block.Bytes)] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(certs), func(cert *x509.Certificate) bool { return !found[string(cert.Raw)] })
}

// Parse finds the bundles in u.
func (s Spec) Parse(u *unstructured.Unstructured) *Object {
	o := &Object{ResourceVersion: u.GetResourceVersion()}
	for _, write := range u.GetManagedFields() {
		if write.Subresource == "" && write.Time != nil {
			o.LastWrites += fmt.Sprintf("%s@%d ", write.Manager, write.Time.Unix())
		}
	}
	switch s.kind {
	case ValidatingWebhook, MutatingWebhook:
		o.Slots, o.Unusable = webhookSlots(u)
	case CRD:
		o.Slots, o.Unusable = conversionSlots(u)
	case APIService:
		o.Slots, o.Unusable = apiServiceSlots(u)
	case Provider:
		o.Slots = []Slot{encodedSlot(u, hostOfURL(text(u, "spec", "url")), "spec", "caBundle")}
	case ConfigMap:
		o.Slots, o.Unusable = configMapSlots(u, s.key)
	}
	return o
}

func webhookSlots(u *unstructured.Unstructured) ([]Slot, error) {
	// A mutating configuration has the same fields, and one more.
	var config admissionv1.ValidatingWebhookConfiguration
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(u.Object, &config); err != nil {
		return nil, fmt.Errorf("its webhooks cannot be read: %w", err)
	}
	if len(config.Webhooks) == 0 {
		return nil, errors.New("it has no webhook entries")
	}
	slots := make([]Slot, len(config.Webhooks))
	for i := range config.Webhooks {
		webhook := &config.Webhooks[i]
		var host string
		if service := webhook.ClientConfig.Service; service != nil {
			host = hostOfService(service.Name, service.Namespace)
		} else if webhook.ClientConfig.URL != nil {
			host = hostOfURL(*webhook.ClientConfig.URL)
		}
		slots[i] = NewSlot(webhook.Name, host, webhook.ClientConfig.CABundle)
		slots[i].pointer, slots[i].webhook = fmt.Sprintf("/webhooks/%d/clientConfig/caBundle", i), webhook
	}
	return slots, nil
}

func conversionSlots(u *unstructured.Unstructured) ([]Slot, error) {
	if text(u, "spec", "conversion", "strategy") != "Webhook" {
		return nil, errors.New("it has no conversion webhook: spec.conversion.strategy is not Webhook")
	}
	field := func(path ...string) []string {
		return append([]string{"spec", "conversion", "webhook", "clientConfig"}, path...)
	}
	host := hostOfURL(text(u, field("url")...))
	if name := text(u, field("service", "name")...); name != "" {
		host = hostOfService(name, text(u, field("service", "namespace")...))
	}
	return []Slot{encodedSlot(u, host, field("caBundle")...)}, nil
}

func apiServiceSlots(u *unstructured.Unstructured) ([]Slot, error) {
	if insecure, _, _ := unstructured.NestedBool(u.Object, "spec", "insecureSkipTLSVerify"); insecure {
		return nil, errors.New("spec.insecureSkipTLSVerify is set, which rules out a caBundle: remove it")
	}
	name := text(u, "spec", "service", "name")
	if name == "" {
		return nil, errors.New("it is served locally: spec.service is not set")
	}
	return []Slot{encodedSlot(u, hostOfService(name, text(u, "spec", "service", "namespace")), "spec", "caBundle")}, nil
}

func configMapSlots(u *unstructured.Unstructured, key string) ([]Slot, error) {
	if _, found, _ := unstructured.NestedString(u.Object, "binaryData", key); found {
		return nil, fmt.Errorf("key %s is in binaryData: move it to data", key)
	}
	slot := NewSlot("", "", []byte(text(u, "data", key)))
	slot.pointer = "/data/" + key // A valid key needs no escaping.
	_, hasData := u.Object["data"]
	slot.noParent = !hasData
	return []Slot{slot}, nil
}

func encodedSlot(u *unstructured.Unstructured, host string, path ...string) Slot {
	data, err := base64.StdEncoding.DecodeString(text(u, path...))
	if err != nil {
		data = nil // A Provider's field is a plain string, so it can hold a placeholder.
	}
	slot := NewSlot("", host, data)
	slot.pointer, slot.sameSpec = "/"+strings.Join(path, "/"), specTests(u)
	return slot
}

func text(u *unstructured.Unstructured, path ...string) string {
	value, _, _ := unstructured.NestedString(u.Object, path...)
	return value
}

func hostOfService(name, namespace string) string { return name + "." + namespace + ".svc" }

func hostOfURL(raw string) string {
	parsed, err := url.Parse(raw)
	if err != nil {
		return ""
	}
	return parsed.Hostname()
}

// Select returns the slots of o that s means. Unless s says otherwise, those
// of a webhook configuration are the entries whose host is covered. The error
// says what s asked for in vain; there may be slots beside it.
func (s Spec) Select(o *Object, covered func(host string) bool) ([]Slot, error) {
	if o.Unusable != nil || !s.kind.hasEntries() || s.allEntries {
		return o.Slots, o.Unusable
	}
	var chosen []Slot
	if s.entries != nil {
		var missing []string
		for _, name := range s.entries {
			if i := slices.IndexFunc(o.Slots, func(slot Slot) bool { return slot.Name == name }); i >= 0 {
				chosen = append(chosen, o.Slots[i])
			} else {
				missing = append(missing, name)
			}
		}
		if missing != nil {
			return chosen, fmt.Errorf("it has no webhook entry named %s", strings.Join(missing, " or "))
		}
		return chosen, nil
	}
	var hosts []string
	for _, slot := range o.Slots {
		if covered(slot.Host) {
			chosen = append(chosen, slot)
		} else if !slices.Contains(hosts, slot.Host) {
			hosts = append(hosts, slot.Host)
		}
	}
	if chosen == nil {
		return nil, fmt.Errorf("the certificate covers none of its webhook entries, which call %s: add that name to DNSNames or IPAddresses, or choose entries with Target.Entries", strings.Join(hosts, ", "))
	}
	return chosen, nil
}
