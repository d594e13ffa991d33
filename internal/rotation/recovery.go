package rotation

import (
	"crypto/x509"
	"fmt"
	"slices"
	"time"

	"github.com/livecert/livecert/internal/engine"
	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/internal/rotation/adopt"
	"github.com/livecert/livecert/internal/rotation/format"
	"github.com/livecert/livecert/internal/rotation/issue"
	"github.com/livecert/livecert/provider"
)

const (
	// deletionPause lets the rest of an uninstall land before a Secret is restored.
	deletionPause = 250 * time.Millisecond
	// restoreWait is how long a replica that cannot restore a lost Secret leaves for one that can.
	restoreWait = 3 * time.Second
	// shortRestoreWait applies if the only trace is a CA that may or may not have been
	// adopted by us. It must not spoil a cold start.
	shortRestoreWait = 500 * time.Millisecond
)

// decideRecovery fills a Secret that may be written and is not Managed. It keeps as much
// as it can: what this replica remembers, or else the CA that is there, or else the
// certificate. Only then does it start afresh.
func decideRecovery(in *input, b *backup, o *orphans) decision {
	main := in.main
	if main.Status == adopt.Absent && b.isUninstalled(in) {
		return secretIsLost(in, "is gone and is not recreated, because every required target is gone too")
	}
	keepCA := func() (*format.State, error) { return withCAFound(in, b, o), nil }
	if main.Status == adopt.Adoptable {
		return store(keepCA, ReasonAdopted, "Took over the CA "+main.State.Signer.Cert().Subject.String())
	}
	if b.main != nil && !b.isStale(in) {
		return decideRestore(in, b, o)
	}

	wasInstalled := hasTraces(in, b)
	if wait := waitForOthers(in, wasInstalled); !b.lost.Reached(wait) {
		var d decision
		if wasInstalled {
			d = secretIsLost(in, "is missing, damaged or outdated: waiting for a replica that remembers it")
		}
		d.requeueAfter = b.lost.Until(wait)
		return d
	}

	if main.Status == adopt.Incomplete && main.State != nil {
		return store(keepCA, ReasonRestored, "Rebuilt the damaged Secret around its CA")
	}
	if in.clockIsWrong {
		return decision{}
	}
	if leaf, cas := leafWorthKeeping(in, wasInstalled); leaf != nil {
		keepLeaf := func() (*format.State, error) { return withLeafFound(in, emptyState(in, b, o), leaf, cas) }
		return store(keepLeaf, ReasonAdopted, "Took over a certificate that has no CA key, and staged a CA to replace it")
	}
	create := func() (*format.State, error) { return withNewCA(in, emptyState(in, b, o), o.leftBehind(in)) }
	return store(create, ReasonCreated, "Created a CA and a certificate")
}

func secretIsLost(in *input, how string) decision {
	name := in.main.name()
	return decision{conditions: []provider.Condition{engine.Failure(provider.ReasonSecretLost, name, fmt.Errorf("%s %s", name, how))}}
}

func decideRestore(in *input, b *backup, o *orphans) decision {
	restore := func() (*format.State, error) { return restored(in, b.main, o), nil }
	switch {
	case targetsAreUnknown(in):
		return secretIsLost(in, "is not restored: no required target can be read, so a newer CA cannot be ruled out")
	case in.main.Status != adopt.Absent:
		return store(restore, ReasonRestored, "Restored the emptied or damaged Secret from memory")
	case b.lost.Reached(deletionPause):
		return store(restore, ReasonRestored, "Restored the deleted Secret from memory; its keys will be rotated next")
	default:
		return decision{requeueAfter: b.lost.Until(deletionPause)}
	}
}

// targetsAreUnknown is true if only unreadable targets could tell of a newer CA. One
// readable target with a say is enough, since no CA is promoted before all those have it.
func targetsAreUnknown(in *input) bool {
	return in.targets.anyWithSay(isUnread) && !in.targets.anyWithSay(hasCallers)
}

// hasTraces tells a lost Secret from a first install.
func hasTraces(in *input, b *backup) bool {
	cas := slices.Concat(in.main.CAs, in.targets.cas)
	for _, extra := range in.extras {
		if extra.Status != adopt.Unreadable {
			cas = append(cas, extra.CAs...)
		}
	}
	return b.main != nil || in.main.History.Epoch != "" || slices.ContainsFunc(cas, in.naming.IsOwn)
}

// waitForOthers is how long to leave the Secret to a replica that may remember it.
func waitForOthers(in *input, wasInstalled bool) time.Duration {
	hasAnyCA := func(cas []*x509.Certificate) bool { return len(cas) > 0 }
	switch {
	case wasInstalled, targetsAreUnknown(in):
		return restoreWait
	case in.main.Leaf == nil && in.targets.anyBundle(hasAnyCA):
		return shortRestoreWait
	default:
		return 0
	}
}

// leafWorthKeeping returns a certificate in the Secret that some caller accepts, and the
// CAs that came with it. The certificate is nil if there is none.
func leafWorthKeeping(in *input, wasInstalled bool) (*format.KeyPair, []*x509.Certificate) {
	main := in.main
	if main.Status != adopt.Incomplete {
		return nil, nil
	}
	callers := in.callers()
	if main.Leaf != nil && callers.AnyAccepts(main.Leaf, in.now) {
		return main.Leaf, main.CAs
	}
	if wasInstalled {
		// A pair under other keys outlasts its CA's retirement, and must not bring that back.
		return nil, nil
	}
	leaf, cas := in.config.judge().PairUnderOtherKeys(main.Object)
	if leaf != nil && callers.AnyAccepts(leaf, in.now) {
		return leaf, trust.Union(main.CAs, cas)
	}
	return nil, nil
}

// restored returns the state that this replica remembers.
func restored(in *input, remembered *format.Secret, o *orphans) *format.State {
	s := *remembered.State
	s.Epoch = format.RandomID()
	if in.main.Object == nil || in.main.Object.UID != remembered.Object.UID {
		s.Deleted = true
	}
	if s.Signer == nil || len(s.Previous) == 0 {
		return &s
	}
	// A bundle that has the signer but none of its predecessors shows a prune that we missed.
	showsPrune := func(cas []*x509.Certificate) bool {
		return trust.Contains(cas, s.Signer.Cert()) && trust.Equal(trust.Without(s.Previous, cas), s.Previous)
	}
	if in.targets.anyBundle(showsPrune) {
		return pruned(in, &s, o)
	}
	return &s
}

// withCAFound records the CA whose key is in the Secret. It leaves ca.crt and ca.key
// byte for byte, since the old issuer's replicas would replace any other.
func withCAFound(in *input, b *backup, o *orphans) *format.State {
	s := *in.main.State
	s.Epoch = format.RandomID()
	s.Generation = b.nextGeneration(in) - 1
	if in.naming.IsAdopted(s.Signer.Cert()) {
		s.AdoptedAt = in.now.UTC().Truncate(time.Second)
	}
	// If the record went with the Secret's old content, and no replica remembers that,
	// only the bundles can tell which CAs it had.
	isRemembered := b.main != nil && !b.isStale(in)
	if in.main.Status == adopt.Adoptable && len(in.main.Named) == 0 && !isRemembered {
		s.Ledger = withLostCAs(in, s.Ledger, o)
	}
	return &s
}

// emptyState has no certificate yet, and keeps what is left of the Secret's history.
// The CA that is about to be made meets every request so far.
func emptyState(in *input, b *backup, o *orphans) *format.State {
	s := &format.State{Ledger: withLostCAs(in, in.main.Ledger, o)}
	s.Generation = b.nextGeneration(in)
	s.Epoch = format.RandomID()
	s.Retired = in.main.History.Retired
	s.Handled = in.main.History.Handled
	s.MarkHandled(in.annotations())
	return s
}

// withLostCAs notes the CAs that a lost Secret left in the bundles, so that they are removed in time.
func withLostCAs(in *input, ledger format.Ledger, o *orphans) format.Ledger {
	ledger.Lost = issue.AppendMissing(ledger.Lost, trust.Fingerprints(o.leftBehind(in))...)
	ledger.Searching = len(ledger.Lost) > 0 || in.targets.anyWithSay(isUnread)
	return ledger
}

// withLeafFound fills s with a certificate whose CA's key we lack, and stages a CA to replace it.
func withLeafFound(in *input, s *format.State, leaf *format.KeyPair, cas []*x509.Certificate) (*format.State, error) {
	anchorsLeaf := func(ca *x509.Certificate) bool { return trust.Anchors(ca, leaf.Chain) }
	s.Leaf = leaf
	s.Previous = trust.Filter(cas, func(ca *x509.Certificate) bool { return anchorsLeaf(ca) || in.naming.IsOwn(ca) })
	s.Unrelated = trust.Without(cas, s.Previous)
	s.CRLs = in.main.CRLs
	s.Emergency = in.main.History.IsPending(in.annotations(), format.RotateEmergencyAnnotation)
	if !slices.ContainsFunc(s.Previous, anchorsLeaf) {
		// Its CA is unknown, but a bundle can name the certificate itself.
		s.Previous = trust.Union(leaf.Certs(), s.Previous)
	}

	var err error
	s.Next, err = in.issuer().NewCA(s.Generation, in.naming.LineageAfter(s.Previous[0]), s.Previous)
	if err != nil {
		return nil, err
	}
	return s, nil
}

// withNewCA fills s with a new CA and certificate. lost are the CAs of a Secret that was lost, if any.
func withNewCA(in *input, s *format.State, lost []*x509.Certificate) (*format.State, error) {
	main := in.main
	subject := in.config.Main
	wasThisServers := main.Leaf != nil && in.config.judge().IsForServer(main.Leaf.Cert())
	if wasThisServers {
		subject = subject.Extending(main.Leaf)
	}
	if wasThisServers && main.Status != adopt.OldCopy {
		// ca.crt may also say which clients the server admits.
		s.CRLs = main.CRLs
		s.Unrelated = trust.Filter(main.CAs, func(ca *x509.Certificate) bool {
			return in.naming.IsAdopted(ca) && !trust.Anchors(ca, main.Leaf.Chain) && !slices.Contains(main.Named, trust.Fingerprint(ca))
		})
	}

	var err error
	s.Signer, err = in.issuer().NewCA(s.Generation, format.NewLineage(), slices.Concat(main.CAs, lost))
	if err != nil {
		return nil, err
	}
	s.Leaf, err = in.issuer().NewLeaf(subject, s.Signer, nil)
	if err != nil {
		return nil, err
	}
	return s, nil
}
