package retention

import (
	"crypto/x509"
	"maps"
	"slices"
	"time"

	apivalidation "k8s.io/apimachinery/pkg/api/validation"

	"github.com/livecert/livecert/cabundle/internal/record"
	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/pki/trust"
)

// A decision is the making of one plan.
type decision struct {
	*Replica
	object *target.Assessment
	plan   Plan

	// record is edited in place, through own. edited is set once it differs from
	// the stored one.
	record record.Record
	edited bool
	// own are this server's lists in the record. sharing adds those of the servers
	// that use the same bundles. Both are empty if the record is too new to edit.
	own, sharing servers

	// present are the CAs in any of our bundles, and wanted those that the replica
	// needs. Both are keyed by fingerprint.
	present, wanted map[string]*x509.Certificate
}

// Decide returns the plan for object, and updates m, the memory of it. The last
// outcome that was observed must have a chain.
func (r *Replica) Decide(object *target.Assessment, m *Memory) Plan {
	d := decision{
		Replica: r,
		object:  object,
		plan:    Plan{Annotation: object.Annotations[record.Annotation], Again: Never},
		present: map[string]*x509.Certificate{},
		wanted:  map[string]*x509.Certificate{},
	}
	if len(object.Ours) == 0 {
		*m = Memory{generation: r.generation, again: Never}
		return d.plan
	}
	d.record, d.plan.Err = record.Parse(d.plan.Annotation)
	if d.plan.Err == nil {
		d.own, d.sharing = r.findServers(&d.record, object)
	}
	d.takeStock()

	states := map[string]*caState{}
	for _, fingerprint := range d.fingerprints() {
		state := m.cas[fingerprint]
		if state == nil {
			state = d.firstSight(fingerprint)
		}
		states[fingerprint] = state
		d.decideCA(fingerprint, state)
	}
	if d.edited {
		d.encode()
	}
	*m = Memory{cas: states, generation: r.generation, again: d.plan.Again}
	return d.plan
}

// takeStock finds what the object holds, and what it should.
func (d *decision) takeStock() {
	for _, s := range d.own {
		for _, ca := range s.CAs {
			d.injected[ca.SHA256] = true
		}
	}
	for _, b := range d.object.Ours {
		for _, ca := range b.Recovered {
			fingerprint := trust.Fingerprint(ca)
			if d.present[fingerprint] != nil {
				continue
			}
			d.present[fingerprint] = ca
			if d.isPendingRemoval(fingerprint) {
				d.plan.PendingRemoval = append(d.plan.PendingRemoval, ca)
			}
			// A new replica may have a certificate whose CA its source has dropped already.
			if d.injected[fingerprint] || len(d.sharing.entries(fingerprint)) > 0 {
				d.holdIfNeeded(ca)
			}
		}
	}
	d.plan.Keep = d.needed()
	for _, ca := range d.plan.Keep {
		fingerprint := trust.Fingerprint(ca)
		d.wanted[fingerprint] = ca
		d.injected[fingerprint] = true
		if !d.isInEveryBundle(ca) {
			d.plan.Adds = true
		}
	}
}

// isPendingRemoval goes by this server's own entries for the CA, if it has any,
// since no other server can remove a CA that those still list.
func (d *decision) isPendingRemoval(fingerprint string) bool {
	deciding := d.own
	if len(d.own.entries(fingerprint)) == 0 {
		deciding = d.sharing
	}
	proposals, _ := deciding.proposals(fingerprint)
	return len(proposals) > 0
}

func (d *decision) isInEveryBundle(ca *x509.Certificate) bool {
	return !slices.ContainsFunc(d.object.Ours, func(b target.Bundle) bool { return !trust.Contains(b.Recovered, ca) })
}

// fingerprints returns those of the server's CAs that concern the object, sorted.
func (d *decision) fingerprints() []string {
	all := slices.Collect(maps.Keys(d.wanted))
	for fingerprint := range d.present {
		if d.injected[fingerprint] {
			all = append(all, fingerprint)
		}
	}
	for _, s := range d.own {
		for _, ca := range s.CAs {
			all = append(all, ca.SHA256)
		}
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// firstSight is in no hurry to propose a removal, because the replica that listed
// the CA may be ahead of this one.
func (d *decision) firstSight(fingerprint string) *caState {
	return &caState{vetoAt: Never, proposeAt: d.now.Uptime + proposeAfter(d.overlap), lastVeto: d.own.lastVeto(fingerprint)}
}

func (d *decision) decideCA(fingerprint string, state *caState) {
	// These go by the stored record, so they come before any edit.
	d.scheduleVeto(fingerprint, state)
	d.reportVeto(fingerprint, state)
	d.removeIfDue(fingerprint, state)

	if state.needed {
		d.keep(fingerprint, state)
	} else {
		d.proposeRemoval(fingerprint, state)
	}
}

// scheduleVeto says when to veto a pending removal, should the CA be needed then.
func (d *decision) scheduleVeto(fingerprint string, state *caState) {
	proposals, _ := d.own.proposals(fingerprint)
	wasNeededAllAlong := state.needed && d.wanted[fingerprint] != nil
	switch {
	case len(proposals) == 0:
		state.vetoAt = Never
	case !wasNeededAllAlong:
		state.vetoAt = d.now.Uptime // The removal may be about to fall due.
	case state.vetoAt != Never:
		// The veto is scheduled already.
	case d.isSteady():
		shortest, _ := d.overlapsOf(proposals)
		state.vetoAt = d.now.Uptime + vetoAfter(shortest)
	default:
		state.vetoAt = d.now.Uptime // After a break there is no telling how old the proposal is.
	}
}

// reportVeto notes whether the CA is needed and was vetoed, and reports a recent veto.
func (d *decision) reportVeto(fingerprint string, state *caState) {
	if needed := d.wanted[fingerprint] != nil; needed != state.needed {
		state.needed = needed
		state.reportUntil = 0
	}
	if lastVeto := d.own.lastVeto(fingerprint); !lastVeto.Equal(state.lastVeto) {
		state.lastVeto = lastVeto
		if !lastVeto.IsZero() {
			state.proposeAt = d.now.Uptime + proposeAfter(d.overlap)
			state.reportUntil = d.now.Uptime + reportFor(d.overlap)
		} else if !state.needed {
			state.reportUntil = 0 // The replica that vetoed has caught up.
		}
	}

	ca := d.present[fingerprint]
	if ca == nil || d.now.Uptime >= state.reportUntil {
		return
	}
	d.planAgainAt(state.reportUntil)
	if state.needed {
		d.plan.KeptHere = append(d.plan.KeptHere, ca)
	} else {
		d.plan.KeptElsewhere = append(d.plan.KeptElsewhere, ca)
	}
}

// removeIfDue counts only the time for which this replica has watched. During a
// break a veto may have come and gone, or been kept out by the same outage.
func (d *decision) removeIfDue(fingerprint string, state *caState) {
	proposals, unanimous := d.sharing.proposals(fingerprint)
	if !unanimous || state.needed || d.present[fingerprint] == nil {
		proposals = nil
	}
	sameProposal := func(a, b record.CA) bool { return a.Dropped.Equal(b.Dropped) }
	if !slices.EqualFunc(proposals, state.proposals, sameProposal) {
		state.proposals = proposals
		state.proposedSince = d.now.Uptime
	}
	if len(proposals) == 0 {
		return
	}
	_, longest := d.overlapsOf(proposals)
	if due := max(state.proposedSince, d.steadySince) + longest; d.now.Uptime < due {
		d.planAgainAt(due)
	} else if d.mayRemove() {
		d.plan.Remove = append(d.plan.Remove, d.present[fingerprint])
	}
}

// keep lists a CA that is needed, and vetoes its removal when that is due.
func (d *decision) keep(fingerprint string, state *caState) {
	state.proposeAt = 0
	d.list(fingerprint)
	if state.vetoAt == Never {
		return
	}
	// The veto cannot wait if a bundle lacks the CA, or Guard waits to serve under it.
	ca := d.wanted[fingerprint]
	canWait := d.isInEveryBundle(ca) && !trust.Contains(d.awaited, ca)
	if canWait && d.now.Uptime < state.vetoAt {
		d.planAgainAt(state.vetoAt)
		return
	}
	d.own.veto(fingerprint, d.now.Wall)
	d.edited = true
}

// proposeRemoval is for a CA that is not needed.
func (d *decision) proposeRemoval(fingerprint string, state *caState) {
	if d.present[fingerprint] != nil && d.injected[fingerprint] && len(d.own.entries(fingerprint)) == 0 {
		d.list(fingerprint) // The record was wiped.
	}
	if !d.mayRemove() {
		return
	}
	for _, entry := range d.own.entries(fingerprint) {
		switch {
		case entry.IsDropped():
		case d.now.Uptime < state.proposeAt:
			d.planAgainAt(state.proposeAt)
		default:
			entry.Dropped = d.now.Wall
			entry.Overlap = d.overlap
			d.edited = true
		}
		// If this replica made the last veto, it has now caught up, and the reports can end.
		if state.proposeAt == 0 && !entry.Kept.IsZero() {
			entry.Kept = time.Time{}
			d.edited = true
		}
	}
}

func (d *decision) list(fingerprint string) {
	if d.own.add(fingerprint, d.now.Wall) {
		d.edited = true
		d.plan.Adds = true
	}
}

// overlapsOf returns the range of this replica's Overlap and those of proposals.
// To veto by the one and remove by the other is safe for any mix of settings.
func (d *decision) overlapsOf(proposals []record.CA) (shortest, longest time.Duration) {
	shortest, longest = d.overlap, d.overlap
	for _, proposal := range proposals {
		if proposal.Overlap > 0 {
			shortest = min(shortest, proposal.Overlap)
			longest = max(longest, proposal.Overlap)
		}
	}
	return shortest, min(longest, Never/2) // An absurd value must not overflow when an Uptime is added.
}

func (d *decision) planAgainAt(uptime time.Duration) { d.plan.Again = min(d.plan.Again, uptime) }

// encode stores as much of the record as there is room for. The CAs matter more
// than the record, so an object with no room at all still gets them.
func (d *decision) encode() {
	stored, isStored := d.object.Annotations[record.Annotation]
	room := apivalidation.TotalAnnotationSizeLimitB - d.object.AnnotationBytes + len(stored)
	if !isStored {
		room -= len(record.Annotation)
	}
	for _, keep := range [...]int{maxRemoved, 0} {
		d.own.forgetRemoved(keep, d.present)
		d.plan.Annotation = d.record.String()
		if len(d.plan.Annotation) <= room {
			return
		}
	}
	d.plan.Annotation = d.withOnlyVetoes(stored)
	d.plan.Err = ErrNoRoom
}

// withOnlyVetoes returns annotation with no removal pending for any CA that is
// needed. A CA that cannot be listed must be defended in other servers' lists too.
func (d *decision) withOnlyVetoes(annotation string) string {
	stored, _ := record.Parse(annotation) // Decide has read it before.
	for i := range stored.Ledgers {
		if stored.Ledgers[i].Target != d.object.Spec.String() {
			continue
		}
		one := servers{&stored.Ledgers[i]}
		for fingerprint := range d.wanted {
			if proposals, _ := one.proposals(fingerprint); len(proposals) > 0 {
				one.veto(fingerprint, d.now.Wall)
				annotation = stored.String()
			}
		}
	}
	return annotation
}
