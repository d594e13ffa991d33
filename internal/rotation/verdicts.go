package rotation

import (
	"fmt"
	"slices"

	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/provider"
)

// reportVerdicts says of each target that can be read whether it accepts what is served.
func (d *decision) reportVerdicts() {
	if len(d.targets) == 0 {
		d.warn(provider.ReasonNoTargets, d.Main.name(), fmt.Sprintf("there are no targets, so only clients that read ca.crt of secret %s trust the CA: list the webhook configurations in Options.Targets", d.Main.Secret))
	}
	served := d.memory.served
	injecting := map[*target.Object]bool{}
	for i, t := range d.targets {
		injecting[t.Object] = d.plan.Bundles[i] != nil && t.WriteErr == nil
	}
	refusal := func(_ *target.Assessment, slot *target.Bundle) error { return d.refusalBy(*slot, served) }
	isTemporary := func(t *target.Assessment, slot *target.Bundle) bool {
		starting := served.Leaf == nil || served.NotReady != nil && (injecting[t.Object] || d.issuing())
		return starting || slot.Host != "" && !d.covered(slot.Host)
	}
	verdicts, conditions := d.targets.Verdicts(target.Rotator, refusal, isTemporary)
	d.plan.Verdicts = verdicts
	for _, c := range slices.Concat(d.targets.Conditions(target.Rotator), conditions) {
		d.find(c)
	}
}

// issuing says whether a write to one of the Secrets is on its way.
func (d *decision) issuing() bool {
	for i, write := range d.plan.Extras {
		if write != nil && !d.view.Extras[i].stuck() {
			return true
		}
	}
	return d.plan.Main != nil && !d.view.Main.stuck()
}

func (d *decision) reportInterception(t target.Assessment) {
	for _, slot := range t.Ours {
		if d.view.Main.ReadErr == nil && slot.GuardsSecrets() && slot.MayIntercept(d.secretWith(d.Main.Secret, d.base(), nil), d.view.NamespaceLabels) {
			d.warn(provider.ReasonWebhookInterceptsSecret, t.EntryName(&slot), fmt.Sprintf(
				"webhook %s of %s may intercept writes to secret %s, which blocks the install, and every repair once the webhook is down: exclude it with namespaceSelector or objectSelector",
				slot.Name, t.Spec, d.Main.Secret))
		}
	}
}
