package rotation

import (
	"fmt"

	"github.com/livecert/livecert/internal/kube/inject"
	"github.com/livecert/livecert/provider"
)

// blockingWebhook names the entry of ours that the API server could not call to
// admit our write to t, if that is why it failed. Calls reach only ready pods.
// So the order of an install is: the webhook's own bundle, which no webhook can
// intercept, then readiness, then t.
func (d *decision) blockingWebhook(t resolvedTarget) string {
	if t.WriteErr == nil {
		return ""
	}
	for _, other := range d.targets {
		if name := inject.OwnWebhook(t.WriteErr, other.slots); name != "" {
			return name
		}
	}
	return ""
}

// whyDeferred is empty unless t cannot be put right before a replica is ready.
func (d *decision) whyDeferred(t resolvedTarget) string {
	return d.own.WhyDeferred(t.member(), d.blockingWebhook(t))
}

func (d *decision) reportInterception(t resolvedTarget) {
	if why := d.whyDeferred(t); why != "" {
		d.warn(provider.ReasonWebhookInterceptsTarget, t.Spec.String(), why)
	}
	// No order helps with the Secret, without which the webhook cannot serve.
	main := d.view.Main
	for _, slot := range t.slots {
		if main.ReadErr == nil && slot.GuardsSecrets() && slot.MayIntercept(d.secretWith(d.Main.Secret, d.base(), nil), d.view.NamespaceLabels) {
			d.warn(provider.ReasonWebhookInterceptsSecret, entryName(t, slot), fmt.Sprintf(
				"webhook %s of %s may intercept writes to secret %s, which blocks the install, and every repair once the webhook is down: exclude it with namespaceSelector or objectSelector",
				slot.Name, t.Spec, d.Main.Secret))
		}
	}
}
