package rotation

import (
	"fmt"
	"slices"

	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/provider"
)

// reportVerdicts says of each target that can be read whether it accepts what is served.
func (d *decision) reportVerdicts() {
	if len(d.targets) == 0 {
		d.warn(provider.ReasonNoTargets, d.Main.name(), fmt.Sprintf("there are no targets, so only clients that read ca.crt of secret %s trust the CA: list the webhook configurations in Options.Targets", d.Main.Secret))
	}
	served, covered := d.memory.served, d.covered
	for i, t := range d.targets {
		if t.ReadErr != nil {
			continue
		}
		accepts := t.usable()
		// An orderly start gives no warning.
		injecting := d.plan.Bundles[i] != nil && t.WriteErr == nil
		starting := served.Leaf == nil || served.NotReady != nil && (injecting || d.issuing())
		for _, slot := range t.slots {
			err := d.refusalBy(slot, served)
			accepts = accepts && err == nil
			if err != nil && !starting && (slot.Host == "" || covered(slot.Host)) {
				d.warn(provider.ReasonTargetRefuses, entryName(t, slot), fmt.Sprintf("%s would refuse what is served: %v", entryName(t, slot), err))
			}
		}
		d.plan.Verdicts = append(d.plan.Verdicts, provider.Verdict{Target: t.Spec.String(), Optional: t.Spec.Optional(), Accepts: accepts})
		d.reportUncovered(t, covered)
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

// reportUncovered warns of the entries that no certificate is for, unless the
// user has ruled them out. A forgotten name looks just like another server's.
func (d *decision) reportUncovered(t resolvedTarget, covered func(host string) bool) {
	if len(t.slots) == 0 {
		return // It is reported as missing or unusable.
	}
	meant, _ := t.Spec.Select(t.Object, func(string) bool { return true })
	for _, slot := range meant {
		if slot.Host == "" || covered(slot.Host) {
			continue
		}
		cure := "add that name to Services or DNSNames"
		if !slices.ContainsFunc(t.slots, func(ours target.Slot) bool { return ours.Name == slot.Name }) {
			cure += ", or, if it is another server's, list this server's entries with Target.Entries"
		}
		d.warn(provider.ReasonHostNotCovered, entryName(t, slot), fmt.Sprintf("%s calls %s, which none of the certificates covers: %s", entryName(t, slot), trust.Quote(slot.Host), cure))
	}
}

func entryName(t resolvedTarget, slot target.Slot) string {
	if slot.Name == "" {
		return t.Spec.String()
	}
	return fmt.Sprintf("entry %s of %s", trust.Quote(slot.Name), t.Spec)
}
