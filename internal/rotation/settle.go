package rotation

import (
	"crypto/x509"
	"fmt"
	"time"

	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/provider"
)

// settled says whether ca has been, for that long, everywhere that it can be
// put. It also names the required targets where it cannot.
func (d *decision) settled(ca *x509.Certificate, wait time.Duration) (settled bool, stuck []string) {
	pending, stuck := d.unsettled(ca, wait)
	return d.memory.lasted(publishedFact(ca), wait) && pending == nil, stuck
}

// unsettled names the objects that have not held ca for that long: those that
// we can write, and the required targets that we cannot.
func (d *decision) unsettled(ca *x509.Certificate, wait time.Duration) (pending, stuck []string) {
	pending, stuck = d.unsettledTargets(ca, wait)
	for i, extra := range d.view.Extras {
		if name := d.extraName(i); !extra.stuck() && !d.memory.lasted(heldFact(ca, name), wait) {
			pending = append(pending, name)
		}
	}
	return pending, stuck
}

func (d *decision) unsettledTargets(ca *x509.Certificate, wait time.Duration) (pending, stuck []string) {
	for _, t := range d.targets {
		// Only a bundle that may be mounted needs longer than Settle to be noticed.
		needs := wait
		if every(t, func(slot target.Bundle) bool { return slot.Host != "" }) {
			needs = min(wait, d.Settle)
		}
		switch name := t.Spec.String(); {
		case !t.HasSay(), d.memory.lasted(heldFact(ca, name), needs):
		case !t.IsStuck():
			pending = append(pending, name)
		default:
			stuck = append(stuck, name)
		}
	}
	return pending, stuck
}

// reportUnsettled explains an overdue step whose wait keeps starting again.
func (d *decision) reportUnsettled(ca *x509.Certificate, wait time.Duration) {
	pending, _ := d.unsettled(ca, wait)
	for _, name := range pending {
		d.problem(provider.ReasonRotationWaiting, name, fmt.Errorf("the rotation waits until the new CA has stayed in %s for %s without a break", name, wait))
	}
}
