package rotation

import (
	"crypto/x509"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/livecert/livecert/internal/engine"
	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/provider"
)

// A decision holds the inputs of one call of Decide, and the plan so far.
type decision struct {
	*Config
	view   *View
	memory *Memory
	now    Time

	targets target.Assessments
	// targetCAs are all that any target holds, and covered says whether a host is ours.
	targetCAs []*x509.Certificate
	covered   func(host string) bool
	// state is nil unless the Secret is sound and ours to manage.
	state *State
	// outdated is set if the Secret is an old copy, whose CAs must not come back.
	outdated bool
	plan     Plan
	found    map[FindingID]bool
}

// Decide records v in m, and returns what to write and to report. Afterwards,
// [Memory.Served] says what to serve.
func Decide(c *Config, v *View, m *Memory, now Time) Plan {
	v = c.withEvidence(v, m)
	d := &decision{Config: c, view: v, memory: m, now: now, targets: c.assess(v), targetCAs: v.targetCAs(), covered: c.coverage(v)}
	d.found = map[FindingID]bool{}
	m.verdicts.Begin()
	d.outdated = v.Main.ReadErr == nil && d.isOldCopy(v.Main.Stored)
	if v.Main.ReadErr == nil && d.memory.stored == nil {
		d.refuseRevoked()
	}
	if v.Main.ReadErr == nil && v.Main.Refusal == nil && v.Main.Recorded && !d.outdated {
		d.state = v.Main.State
	}
	d.observe()

	d.plan.Extras, d.plan.Bundles = make([]*SecretWrite, len(c.Extras)), make([]*BundleWrite, len(v.Targets))
	d.reportAccess(c.Main, v.Main)
	switch {
	case v.Main.ReadErr != nil, v.Main.Refusal != nil:
		// "Not read" is never "absent", and nothing may be derived from either.
	case d.state == nil:
		d.recover()
	default:
		d.advance(d.state)
		d.planExtras(d.state)
		d.planBundles(d.state)
		d.planLedger(d.state)
	}
	if v.skewed() {
		d.problem(provider.ReasonClockSkew, d.Main.name(), fmt.Errorf("this replica's clock is more than %s from the API server's, so it issues no certificates", Backdate))
	}
	d.reportTargets()
	d.reportVerdicts()
	d.reportPhase()
	d.reportAnnotations()
	d.plan.Conditions = d.plan.Findings
	d.plan.Unowned = d.unowned()
	d.plan.RequeueAfter = d.requeueAfter()
	return d.plan
}

// base returns what a write to the CA's Secret starts from, or nil for a new one.
func (d *decision) base() *corev1.Secret {
	if d.view.Main.Object == nil && d.memory.stored != nil {
		return recreated(d.memory.stored.Object)
	}
	return d.view.Main.Object
}

// write plans a step on the CA's Secret.
func (d *decision) write(next step, reason Reason, message string) {
	base := d.base()
	d.plan.Main = &SecretWrite{Notice: Notice{reason, message}, Build: func() (*corev1.Secret, error) {
		s, err := next()
		if err != nil {
			return nil, err
		}
		s.reinstate()
		s.ledger = d.ledgerFor(s)
		data, err := s.data()
		if err != nil {
			return nil, err
		}
		return d.noteSchedule(d.secretWith(d.Main.Secret, base, data), s), nil
	}}
	d.plan.Main.FirstFill = !d.view.Main.Recorded && reason != ReasonRestored
	d.plan.Main.EndsWait = reason == ReasonPromoted || reason == ReasonPruned
	d.plan.Main.Bookkeeping = reason == ReasonCheckpoint
}

// annotations are those that the Secret will have after our write.
func (d *decision) annotations() map[string]string {
	secret := d.base()
	if secret == nil {
		return d.Annotations
	}
	return withMissing(secret.Annotations, d.Annotations)
}

func (d *decision) problem(reason provider.Reason, subject string, err error) {
	d.find(engine.Failure(reason, subject, err))
}

func (d *decision) warn(reason provider.Reason, subject, message string) {
	d.find(engine.Warning(reason, subject, message))
}

// find drops a repeat, as when a promotion and a prune wait for the same target.
func (d *decision) find(f provider.Condition) {
	if id := IDOf(f); !d.found[id] {
		d.found[id], d.plan.Findings = true, append(d.plan.Findings, f)
	}
}
