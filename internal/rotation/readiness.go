package rotation

import (
	"errors"
	"fmt"
	"strings"

	"github.com/livecert/livecert/internal/kube/target"
)

// awaitReadiness sets NotReady until the replica has been ready once. After
// that, a fault would reach all replicas together, and must not take them all out.
func (d *decision) awaitReadiness() {
	m := d.memory
	if m.served.Leaf == nil || m.wasReady {
		return
	}
	if m.served.NotReady = d.whyNotReady(m.served); m.served.NotReady != nil {
		m.accepted = false
		return
	}
	if !m.accepted {
		m.accepted, m.acceptedAt = true, d.now.Mono
	}
	// One glimpse proves nothing while another injector is overwriting the bundle.
	if d.anyRequired(resolvedTarget.usable) && d.now.Mono-m.acceptedAt < d.ReadyAfter {
		m.served.NotReady = fmt.Errorf("the targets have not yet accepted the certificate for %s without a break", d.ReadyAfter)
		d.plan.Recheck = true
		return
	}
	m.wasReady = true
}

func (d *decision) whyNotReady(served Served) error {
	// A certificate that we cannot reissue must do, if it is of use to any caller.
	fixed := d.view.Main.Refusal != nil || d.state != nil && !d.canIssue(d.state)
	if !d.Main.satisfiedBy(served.Leaf.Cert()) && (!fixed || !d.ofUse(served.Leaf)) {
		return errors.New("the stored certificate does not have this replica's names yet")
	}
	accepts := func(slot target.Slot) bool {
		if served.leafFor(slot.Host) == nil {
			// That is reported, but must not keep the other entries down.
			return d.verifyCall(served.Leaf, "", slot) == nil
		}
		return d.refusalBy(slot, served) == nil
	}
	var waiting []string
	for _, t := range d.targets {
		if !t.Spec.Optional() && d.whyDeferred(t) == "" && !t.every(accepts) {
			waiting = append(waiting, t.Spec.String())
		}
	}
	if waiting != nil {
		return fmt.Errorf("the certificate is not trusted yet by %s", strings.Join(waiting, ", "))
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
