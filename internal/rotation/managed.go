package rotation

import (
	"cmp"
	"time"

	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/internal/rotation/format"
	"github.com/livecert/livecert/internal/rotation/phase"
	"github.com/livecert/livecert/internal/rotation/stopwatch"
)

// decideManaged returns the most urgent write that the CA's Secret needs.
func decideManaged(in *input, m *Memory) decision {
	if repair := decideRepair(in, m.backup.main.State); repair.next != nil {
		return repair
	}
	rotation := decideRotation(in, m)
	if rotation.next != nil {
		return rotation
	}
	d := decideUpkeep(in, m.Served().Leaf)
	if d.next == nil {
		renewalIn := d.requeueAfter
		d = m.bookkeeper.decide(in, &m.orphans)
		d.requeueAfter = stopwatch.Soonest(d.requeueAfter, renewalIn)
	}
	// A renewal does not hide what the rotation waits for.
	d.conditions = rotation.conditions
	d.requeueAfter = stopwatch.Soonest(d.requeueAfter, rotation.requeueAfter)
	return d
}

// decideRepair mends the damage that still leaves a Secret Managed.
func decideRepair(in *input, remembered *format.State) decision {
	s := in.state
	if len(trust.Filter(s.Published(), s.IsRetired)) > 0 {
		// A published CA is listed as retired. writeMain corrects that in every write,
		// so it is enough to store the state as it is.
		return store(withLeaf(s, s.Leaf), ReasonSecretUpdated, "Took the adopted CA off the list of retired ones")
	}
	remembersLeaf := remembered.Leaf != nil && remembered.HasSignerOf(s) && remembered.Epoch == s.Epoch
	if s.Leaf == nil && remembersLeaf {
		return store(withLeaf(s, withCurrentChain(in, remembered.Leaf)), ReasonRestored, "Restored the damaged certificate from memory")
	}
	return decision{}
}

// decideRotation asks package phase for the next step.
func decideRotation(in *input, m *Memory) decision {
	s := in.state
	question := phase.Input{
		State:       s,
		Schedule:    in.config.schedule(),
		Now:         in.now,
		Subject:     in.config.Main,
		Annotations: in.annotations(),
		MayIssue:    !in.clockIsWrong,
	}
	m.spread.describe(in, &question)

	var refusedIn time.Duration
	if !s.CanIssue() && s.Leaf == nil {
		question.RefusedBySome = true
		question.RefusedByAll = true
	} else if !s.CanIssue() {
		// The adopted certificate cannot be reissued. It must last until a staged CA can
		// take over, which needs one Settle. The second is a margin.
		horizon := in.now.Add(2 * in.config.Settle)
		callers := in.callers()
		question.RefusedBySome = !callers.AllAccept(s.Leaf, horizon)
		question.RefusedByAll = !callers.AnyAccepts(s.Leaf, in.now)
		refusedIn = until(trust.NextChange(in.certificates(), horizon), horizon)
	}

	answer := phase.Decide(question)
	var d decision
	switch answer.Step {
	case phase.None:
	case phase.Stage, phase.StageOnRequest, phase.StageForEmergency, phase.Restage:
		stage := func() (*format.State, error) {
			return phase.Staged(s, answer.Step, in.issuer(), m.backup.nextGeneration(in), in.annotations())
		}
		d = store(stage, ReasonStaged, answer.Message)
	case phase.Promote:
		promote := func() (*format.State, error) { return phase.Promoted(s, in.issuer(), in.config.Main) }
		d = store(promote, ReasonPromoted, answer.Message)
	case phase.Prune:
		prune := func() (*format.State, error) { return pruned(in, s, &m.orphans), nil }
		d = store(prune, ReasonPruned, answer.Message)
	}
	d.conditions = answer.Conditions
	d.requeueAfter = stopwatch.Soonest(answer.RequeueAfter, refusedIn)
	return d
}

// pruned returns the state after the prune. An earlier issuer may have left certificates
// for this server under other data keys of the Secret, so their CAs are retired too.
func pruned(in *input, from *format.State, o *orphans) *format.State {
	s := *from
	candidates := trust.Without(trust.Union(in.targets.cas, s.Unrelated), s.Published())
	others := in.config.judge().CAsForOtherKeys(in.main.Object, candidates)
	if s.Emergency {
		// A stolen CA must leave even the bundles that other servers share.
		s.Ledger = revoke(in, &s, others)
		others = trust.Union(o.inBundles(in, &s), others)
	}
	return phase.Pruned(&s, others)
}

// decideUpkeep renews the certificate, and mends its chain and the Secret's metadata.
// served is the certificate that this replica serves, and may be nil.
func decideUpkeep(in *input, served *format.KeyPair) decision {
	s := in.state
	var renewalIn time.Duration
	if s.CanIssue() && !in.clockIsWrong {
		var cause string
		cause, renewalIn = in.issuer().RenewalCause(in.config.Main, s.Leaf, s.Signer)
		if cause != "" {
			renew := func() (*format.State, error) {
				leaf, err := in.issuer().Renew(in.config.Main, cmp.Or(s.Leaf, served), s.Signer, s.Cross)
				if err != nil {
					return nil, err
				}
				return withLeaf(s, leaf)()
			}
			return store(renew, ReasonIssued, "Issued a certificate, because "+cause)
		}
	}
	if s.Leaf != nil {
		if leaf := withCurrentChain(in, s.Leaf); leaf != s.Leaf {
			return store(withLeaf(s, leaf), ReasonSecretUpdated, "Repaired the certificate's chain")
		}
	}
	if in.config.lacksMetadata(in.main.Object) {
		return store(withLeaf(s, s.Leaf), ReasonSecretUpdated, "Added missing labels or annotations")
	}
	return decision{requeueAfter: renewalIn}
}

// withCurrentChain returns leaf with the cross-certificate that the Secret has now, or
// leaf itself if nothing changes. An adopted CA's chains are left as they are.
func withCurrentChain(in *input, leaf *format.KeyPair) *format.KeyPair {
	signer := in.state.Signer
	if signer == nil || in.naming.IsAdopted(signer.Cert()) {
		return leaf
	}
	return leaf.WithCross(in.state.Cross)
}

// withLeaf returns a function for decision.next that changes nothing but the leaf.
func withLeaf(from *format.State, leaf *format.KeyPair) func() (*format.State, error) {
	return func() (*format.State, error) {
		s := *from
		s.Leaf = leaf
		return &s, nil
	}
}
