package rotation

import (
	"errors"
	"fmt"
	"time"

	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/provider"
)

func (d *decision) reportAccess(subject Subject, secret SecretView) {
	switch {
	case secret.ReadErr != nil:
		d.problem(provider.ReasonSecretFailed, subject.name(), fmt.Errorf("get secret %s: %w", subject.Secret, secret.ReadErr))
	case secret.Refusal != nil:
		d.problem(provider.ReasonSecretRefused, subject.name(), fmt.Errorf("refusing to manage secret %s: %w", subject.Secret, secret.Refusal))
	case secret.WriteErr != nil:
		d.problem(writeReason(secret.WriteErr, provider.ReasonSecretFailed), subject.name(), fmt.Errorf("write secret %s: %w", subject.Secret, secret.WriteErr))
	}
}

func writeReason(err error, otherwise provider.Reason) provider.Reason {
	if errors.Is(err, target.ErrFight) {
		return provider.ReasonWriteFight
	}
	return otherwise
}

func (d *decision) reportPhase() {
	d.plan.Status.Secret = d.Main.Secret.String()
	s := d.knownState()
	if s == nil {
		return
	}
	d.plan.Status.Phase, d.plan.Status.CANotAfter = s.Phase(), s.expiring().NotAfter
	if began, due := d.schedule(s); s.Phase() != provider.PhaseSteady && d.now.Wall.After(due) && !d.view.skewed() {
		d.plan.Status.Overdue = true
		d.warn(provider.ReasonRotationOverdue, d.Main.name(), fmt.Sprintf("the rotation that began at %s is still %s, so the old CA is still trusted: see what it waits for, and that some pod stays up for %s",
			began.UTC().Format(time.RFC3339), s.Phase(), d.phaseWait(s)))
	}
}

func (d *decision) phaseWait(s *State) time.Duration {
	if s.Next != nil {
		return d.promotionWait(s)
	}
	return d.pruneWait(s)
}

// schedule says when the rotation began, and when its phase should long be over.
// It goes by dates, so that a replica that has just started can tell.
func (d *decision) schedule(s *State) (began, due time.Time) {
	newest, bridged := s.Signer, s.Cross != nil
	if s.Next != nil {
		newest, bridged = s.Next, d.willCrossSign(s)
	}
	waits := d.Settle
	if s.Emergency {
		waits = d.emergencyWait()
	}
	if !bridged && !s.Emergency {
		waits += d.Overlap
	}
	if s.Next == nil {
		waits += d.pruneWait(s)
	}
	began = later(newest.Cert().NotBefore.Add(Backdate), s.AdoptedAt)
	// A restart or a repaired bundle begins a wait again.
	return began, began.Add(3*waits + overdue)
}

// knownState falls back on memory, so that metrics outlast an outage.
func (d *decision) knownState() *State {
	if d.state == nil && d.memory.stored != nil {
		return d.memory.stored.State
	}
	return d.state
}

func (d *decision) reportTargets() {
	for i, t := range d.targets {
		d.plan.Status.Targets = append(d.plan.Status.Targets,
			provider.TargetStatus{Name: t.Spec.String(), Optional: t.Spec.Optional(), State: d.reportTarget(t, d.plan.Bundles[i])})
		d.reportInterception(t)
	}
}

func (d *decision) reportTarget(t target.Assessment, write *BundleWrite) provider.TargetState {
	switch {
	case t.IsStuck():
		return provider.TargetFailed
	case !t.Exists:
		return provider.TargetMissing
	case t.Problem != nil:
		return provider.TargetUnusable
	case write != nil || d.state == nil:
		return provider.TargetPending
	default:
		return provider.TargetInjected
	}
}
