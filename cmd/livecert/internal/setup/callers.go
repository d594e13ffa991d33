package setup

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/pki/trust"
)

// callerKinds are the kinds through which the API server calls a Service. Webhooks
// come first, so that their server is the one that keeps a shared Secret.
var callerKinds = []target.Kind{target.MutatingWebhook, target.ValidatingWebhook, target.CRD, target.APIService}

// injectorRequests are the annotations that have another controller write an object's bundles.
var injectorRequests = []string{
	"cert-manager.io/inject-ca-from", "cert-manager.io/inject-ca-from-secret", "cert-manager.io/inject-apiserver-ca",
	"service.beta.openshift.io/inject-cabundle", "service.alpha.openshift.io/inject-cabundle",
}

// A caller is an object through which the API server calls a server, such as a webhook configuration.
type caller struct {
	*object
	entries []target.Bundle
	// called counts the entries that the API server calls, for whichever server.
	called int
	// insecure is set for an APIService with insecureSkipTLSVerify.
	insecure bool
	// injectors are those of injectorRequests that it has.
	injectors []string
}

func (c *caller) spec() target.Spec { return target.Named(target.Kind(c.GetKind()), c.GetName()) }

// callsOthers says whether a server's target has entries for another server too.
func (c *caller) callsOthers() bool { return len(c.entries) < c.called }

func (c *caller) describe(e target.Bundle) string {
	if e.Name == "" {
		return c.String()
	}
	return fmt.Sprintf("webhook %s of %s", trust.Quote(e.Name), c)
}

func findCallers(m *manifests) (callers []*caller, err error) {
	for _, kind := range callerKinds {
		for _, o := range m.byKind[string(kind)+"."+kind.Resource().Group] {
			c := &caller{object: o}
			if err := c.parse(); err != nil {
				return nil, fmt.Errorf("%s: %w", o, err)
			}
			callers = append(callers, c)
		}
	}
	callers = slices.DeleteFunc(callers, func(c *caller) bool { return len(c.entries) == 0 })
	if len(callers) == 0 {
		return nil, errors.New(`the manifests have no webhook, CRD conversion or APIService. If the program creates its webhook configurations at run time, ` +
			`pipe them in too (kubectl get validatingwebhookconfigurations,mutatingwebhookconfigurations -o yaml), or list the targets by hand. ` +
			`Otherwise enable them, or in a kubebuilder project run "kubebuilder create webhook" and "make manifests"`)
	}
	return callers, nil
}

// parse reads the entries as the library will.
func (c *caller) parse() error {
	blankPlaceholders(c.Object)
	parsed := c.spec().Parse(&c.Unstructured)
	// A conversion webhook under a misspelt strategy is an error, since it would be passed over in silence.
	conversion, _ := decode[map[string]any](c.object, "spec", "conversion", "webhook")
	switch {
	case errors.Is(parsed.Unusable, target.ErrNoWebhook) && conversion == nil:
		return nil
	case errors.Is(parsed.Unusable, target.ErrInsecure):
		c.insecure = true
	case parsed.Unusable != nil:
		return parsed.Unusable
	}
	for _, key := range injectorRequests {
		if value := parsed.Annotations[key]; value != "" && value != "false" {
			c.injectors = append(c.injectors, key)
		}
	}
	c.entries = parsed.Bundles
	for _, e := range c.entries {
		if e.IsCalled() {
			c.called++
		}
		if e.Service != nil {
			e.Service.Namespace = cmp.Or(e.Service.Namespace, c.namespace)
		}
	}
	return checkName("its name", c.GetName(), validation.IsDNS1123Subdomain)
}

// blankPlaceholders puts a line feed into each caBundle that is empty or is no base64,
// so that the object can be parsed and the field still shows.
func blankPlaceholders(fields map[string]any) {
	if text, ok := fields["caBundle"].(string); ok {
		if data, err := base64.StdEncoding.DecodeString(text); err != nil || len(data) == 0 {
			fields["caBundle"] = "Cg=="
		}
	}
	webhooks, _ := fields["webhooks"].([]any)
	for _, child := range slices.Concat(webhooks, []any{fields["spec"], fields["conversion"], fields["webhook"], fields["clientConfig"]}) {
		if child, ok := child.(map[string]any); ok {
			blankPlaceholders(child)
		}
	}
}
