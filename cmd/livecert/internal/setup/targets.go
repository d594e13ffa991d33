package setup

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/pki/pemread"
	"github.com/livecert/livecert/internal/pki/trust"
)

// kinds are the objects through which the API server calls a Service, with
// their constructors in package cabundle.
var kinds = []struct {
	kind        target.Kind
	constructor string
	// client is the path to the fields that name the server and its CAs.
	client []string
}{
	{target.MutatingWebhook, "MutatingWebhook", nil},
	{target.ValidatingWebhook, "ValidatingWebhook", nil},
	{target.CRD, "CRDConversion", []string{"spec", "conversion", "webhook", "clientConfig"}},
	{target.APIService, "APIService", []string{"spec"}},
}

// A caller is an object with entries, such as a webhook configuration.
type caller struct {
	*object
	constructor string
	entries     []entry
	// insecure is set for an APIService with insecureSkipTLSVerify.
	insecure bool
}

// An entry is one place where a caller names a server.
type entry struct {
	target.Slot
	// hasBundle is set if the manifest has a caBundle, even a placeholder.
	hasBundle bool
	// hasCA is set if that holds a certificate.
	hasCA bool
}

func (c *caller) spec() target.Spec { return target.Named(target.Kind(c.GetKind()), c.GetName()) }

func (c *caller) describe(e entry) string {
	if e.Name == "" {
		return c.String()
	}
	return fmt.Sprintf("webhook %s of %s", trust.Quote(e.Name), c)
}

func findCallers(m manifests) (callers []*caller, err error) {
	for _, k := range kinds {
		for _, o := range m.ofKind(k.kind.Resource().Group, string(k.kind)) {
			c := &caller{object: o, constructor: k.constructor}
			if err := c.parse(k.client, m.namespace); err != nil {
				return nil, fmt.Errorf("%s: %w", o, err)
			}
			if len(c.entries) > 0 {
				callers = append(callers, c)
			}
		}
	}
	return callers, nil
}

// parse reads the entries as the library will, once the fields that must go are gone.
func (c *caller) parse(client []string, namespace string) error {
	cleaned := c.DeepCopy()
	var entries []entry
	namesServer := false
	for _, fields := range clientFields(cleaned, client) {
		namesServer = namesServer || fields["service"] != nil || fields["url"] != nil
		encoded, _ := fields["caBundle"].(string)
		bundle, _ := base64.StdEncoding.DecodeString(encoded) // A placeholder counts as blank.
		entries = append(entries, entry{hasBundle: fields["caBundle"] != nil, hasCA: len(pemread.Salvage(bundle)) > 0})
		c.insecure = fields["insecureSkipTLSVerify"] == true
		delete(fields, "caBundle")
		delete(fields, "insecureSkipTLSVerify")
	}
	parsed := c.spec().Parse(cleaned)
	if errors.Is(parsed.Unusable, target.ErrNoWebhook) && !namesServer {
		return nil
	}
	if err := cmp.Or(parsed.Unusable, checkName("its name", c.GetName(), validation.IsDNS1123Subdomain)); err != nil {
		return err
	}
	for i, slot := range parsed.Slots {
		if slot.Service != nil {
			slot.Service.Namespace = cmp.Or(slot.Service.Namespace, namespace)
		}
		if err := checkEntry(slot); err != nil {
			return err
		}
		entries[i].Slot = slot
		c.entries = append(c.entries, entries[i])
	}
	return nil
}

// clientFields returns a map, which may be nil, for each entry of u.
func clientFields(u *unstructured.Unstructured, path []string) (all []map[string]any) {
	parents := []any{u.Object}
	if path == nil {
		parents, _ = u.Object["webhooks"].([]any)
		path = []string{"clientConfig"}
	}
	for _, parent := range parents {
		fields, _ := parent.(map[string]any)
		for _, name := range path {
			fields, _ = fields[name].(map[string]any)
		}
		all = append(all, fields)
	}
	return all
}

func checkEntry(slot target.Slot) error {
	switch service := slot.Service; {
	case service == nil && slot.URL == "":
		return errors.New("its clientConfig names neither a service nor a url")
	case service == nil:
		return nil
	case service.Namespace == "":
		return fmt.Errorf("it calls Service %s without a namespace: pass one with -n", trust.Quote(service.Name))
	default:
		return cmp.Or(
			checkName("its Service's name", service.Name, validation.IsDNS1123Label),
			checkName("its Service's namespace", service.Namespace, validation.IsDNS1123Label))
	}
}
