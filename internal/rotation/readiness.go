package rotation

import (
	"errors"
	"fmt"
	"time"

	"github.com/livecert/livecert/internal/kube/target"
)

// awaitReadiness sets NotReady until the replica has been ready once. After
// that, a fault would reach all replicas together, and must not take them all out.
func (d *decision) awaitReadiness() {
	m := d.memory
	if m.served.Leaf == nil || m.gate.IsOpen() {
		return
	}
	var hold time.Duration
	if d.anyWithSay(hasCallers) {
		hold = d.ReadyAfter
	}
	m.served.NotReady, m.opensIn = m.gate.Update(d.whyNotReady(m.served), d.now.Mono, hold)
	d.plan.Recheck = m.opensIn > 0
}

func (d *decision) whyNotReady(served Served) error {
	// A certificate that we cannot reissue must do, if it is of use to any caller.
	fixed := d.view.Main.Refusal != nil || d.state != nil && !d.canIssue(d.state)
	if !d.Main.satisfiedBy(served.Leaf.Cert()) && (!fixed || !d.ofUse(served.Leaf)) {
		return errors.New("the stored certificate does not have this replica's names yet")
	}
	err := d.targets.NotReady(func(_ *target.Assessment, slot *target.Bundle) error {
		if served.leafFor(slot.Host) == nil {
			// That is reported, but must not keep the other entries down.
			return d.verifyCall(served.Leaf, "", *slot)
		}
		return d.refusalBy(*slot, served)
	})
	if err != nil {
		return err
	}
	for i, extra := range d.view.Extras {
		// One that cannot be written is reported, but must not keep the server down.
		coming := !extra.stuck() && !d.view.skewed() && (d.state != nil || !d.view.Main.stuck())
		if served.Extras[i] == nil && coming {
			return fmt.Errorf("%s has no certificate from this CA yet", d.extraName(i))
		}
	}
	return nil
}
