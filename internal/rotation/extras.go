package rotation

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/internal/rotation/adopt"
	"github.com/livecert/livecert/internal/rotation/format"
	"github.com/livecert/livecert/internal/rotation/issue"
	"github.com/livecert/livecert/internal/rotation/stopwatch"
)

// planExtras returns the write that each extra Secret needs, and how soon time alone
// could call for another, or zero. served are the extra certificates that this replica serves.
func planExtras(in *input, b *backup, sp *spread, served []*format.KeyPair) ([]*SecretWrite, time.Duration) {
	writes := make([]*SecretWrite, len(in.extras))
	requeueAfter := b.extrasAbsent.Until(deletionPause)
	for i, extra := range in.extras {
		if !extra.IsWritable() {
			continue
		}
		base := extra.Object
		if extra.Status == adopt.Absent {
			wasJustDeleted := b.extras[i] != nil && !b.extrasAbsent[i].Reached(deletionPause)
			if wasJustDeleted || b.isUninstalled(in) {
				continue
			}
			base = recreated(b.extras[i])
		}
		var dueIn time.Duration
		writes[i], dueIn = planExtra(in, sp, extra, base, served[i])
		requeueAfter = stopwatch.Soonest(requeueAfter, dueIn)
	}
	return writes, requeueAfter
}

func planExtra(in *input, sp *spread, extra secret, base *corev1.Secret, served *format.KeyPair) (*SecretWrite, time.Duration) {
	s := in.state
	ca := s.Signer
	if !s.CanIssue() {
		ca = cmp.Or(s.Next, s.Signer)
	}
	write := func(reason Reason, message string, leaf func() (*format.KeyPair, error)) *SecretWrite {
		build := func() (*corev1.Secret, error) {
			pair, err := leaf()
			if err != nil {
				return nil, err
			}
			return in.config.secretWith(extra.subject.Secret, base, s.LeafData(pair)), nil
		}
		return &SecretWrite{Notice: Notice{reason, message}, FirstFill: extra.Leaf == nil, Build: build}
	}

	// current is the stored certificate, if that may stay.
	var current *format.KeyPair
	isAdopted := keepsAdopted(in, extra)
	if isAdopted || extra.LeafIsFrom(ca.Cert()) {
		current = extra.Leaf
	} else if isTrustedButUnpublished(in, extra) {
		if isSettled, settlesIn := settledInTargets(in, sp, ca.Cert()); !isSettled {
			return nil, settlesIn
		}
	}

	var renewalIn time.Duration
	caCanIssue := s.CanIssue() || ca == s.Next
	if caCanIssue && !isAdopted && !in.clockIsWrong {
		var cause string
		cause, renewalIn = in.issuer().RenewalCause(extra.subject, current, ca)
		if cause != "" {
			subject := extra.subject
			resetsNames := current == nil && s.Requested
			if !resetsNames {
				subject = subject.Extending(firstFromOurCA(s, extra.Leaf, served))
			}
			message := fmt.Sprintf("Issued the certificate in secret %s, because %s", subject.Secret, cause)
			return write(ReasonIssued, message, func() (*format.KeyPair, error) { return in.issuer().NewLeaf(subject, ca, s.Cross) }), 0
		}
	}
	if current == nil {
		return nil, 0
	}

	leaf := withCurrentChain(in, current)
	if leaf == current && bytes.Equal(base.Data[format.KeyCAs], s.Bundle()) && !in.config.lacksMetadata(base) {
		return nil, renewalIn
	}
	message := fmt.Sprintf("Updated secret %s (generation %d, %s)", extra.subject.Secret, s.Generation, s.Phase())
	return write(ReasonSecretUpdated, message, func() (*format.KeyPair, error) { return leaf, nil }), 0
}

// firstFromOurCA returns the certificate whose names its successor keeps, or nil. It must
// be from a published CA, or whoever may write an extra Secret could have any name signed.
func firstFromOurCA(s *format.State, leaves ...*format.KeyPair) *format.KeyPair {
	for _, leaf := range leaves {
		if leaf == nil {
			continue
		}
		if slices.ContainsFunc(s.Published(), func(ca *x509.Certificate) bool { return trust.Signed(ca, leaf.Cert()) }) {
			return leaf
		}
	}
	return nil
}

// keepsAdopted is true while a certificate from an adopted CA that cannot issue must
// stay, because whoever mounts ca.crt may not have the staged CA yet.
func keepsAdopted(in *input, extra secret) bool {
	s := in.state
	if s.CanIssue() {
		return false
	}
	adopted := trust.Union(s.Signer.Certs(), s.Previous)
	return slices.ContainsFunc(adopted, extra.LeafIsFrom) &&
		extra.subject.IsSatisfiedBy(extra.Leaf.Cert()) &&
		issue.Verifies(adopted, extra.Leaf.Chain, in.now)
}

// isTrustedButUnpublished says whether the targets accept the stored certificate under a
// CA that no rotation of ours is replacing, as after the loss of the CA's Secret. Nobody
// has then waited for the targets to get its successor.
func isTrustedButUnpublished(in *input, extra secret) bool {
	if extra.Leaf == nil {
		return false
	}
	if in.state.CanIssue() && slices.ContainsFunc(in.state.Published(), extra.LeafIsFrom) {
		return false
	}
	return in.targets.anyBundle(func(cas []*x509.Certificate) bool { return issue.Verifies(cas, extra.Leaf.Chain, in.now) })
}

// settledInTargets says whether every target with a say has held ca for Settle, and how
// soon time alone could change that.
func settledInTargets(in *input, sp *spread, ca *x509.Certificate) (isSettled bool, requeueAfter time.Duration) {
	isSettled = true
	for _, c := range sp.inTargets(in, ca) {
		isSettled = isSettled && c.Held.Reached(in.config.Settle)
		requeueAfter = stopwatch.Soonest(requeueAfter, c.Held.Until(in.config.Settle))
	}
	return isSettled, requeueAfter
}

// extrasNeeding returns the extra Secrets whose users may still need one of cas.
func extrasNeeding(in *input, cas []*x509.Certificate) []secret {
	inDate := trust.Filter(cas, func(ca *x509.Certificate) bool { return in.clockIsWrong || !format.IsOutOfDate(ca, in.now) })
	var needing []secret
	for _, extra := range in.extras {
		needsOne := slices.ContainsFunc(inDate, extra.LeafIsFrom)
		hasLostLeaf := extra.Leaf == nil && extra.Refusal == nil
		if hasLostLeaf || extra.Status == adopt.Unreadable {
			// Whoever loaded the certificate earlier still uses it, whichever CA it was
			// from. That guess is not worth keeping a stolen CA for.
			needsOne = len(inDate) > 0 && !in.state.Emergency
		}
		if needsOne {
			needing = append(needing, extra)
		}
	}
	return needing
}
