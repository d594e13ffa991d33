package rotation

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"time"

	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/internal/rotation/format"
	"github.com/livecert/livecert/internal/rotation/issue"
	"github.com/livecert/livecert/provider"
)

// updateReadiness sets NotReady until the replica has been ready once. It returns how
// soon time alone could make it ready, or zero.
func (sv *server) updateReadiness(in *input, uptime time.Duration) time.Duration {
	if sv.served.Leaf == nil || sv.gate.IsOpen() {
		return 0
	}
	var hold time.Duration
	if in.targets.anyWithSay(hasCallers) {
		hold = in.config.ReadyAfter
	}
	var readyIn time.Duration
	sv.served.NotReady, readyIn = sv.gate.Update(sv.whyNotReady(in), uptime, hold)
	return readyIn
}

// pause is update for when the CA's Secret cannot be read. What is served stays, and a
// replica that was about to become ready begins that wait again.
func (sv *server) pause(in *input, uptime time.Duration) {
	sv.verdicts.Begin()
	_, _ = sv.gate.Update(in.main.ReadErr, uptime, 0) // The error is reported as SecretFailed.
}

func (sv *server) whyNotReady(in *input) error {
	leaf := sv.served.Leaf
	if !in.config.Main.IsSatisfiedBy(leaf.Cert()) {
		// A certificate that we cannot reissue must do, if it is of use to any caller.
		cannotIssue := in.state != nil && !in.state.CanIssue()
		isFinal := cannotIssue || in.main.Refusal != nil
		if !isFinal || !in.callers().AnyCouldAccept(leaf, in.now) {
			return errors.New("the stored certificate does not have this replica's names yet")
		}
	}

	err := in.targets.all.NotReady(func(_ *target.Assessment, bundle *target.Bundle) error {
		if sv.leafFor(bundle.Host) == nil {
			// A host that no certificate covers is reported, but must not keep the other entries down.
			return sv.verify(in, leaf, "", bundle)
		}
		return sv.refusal(in, bundle)
	})
	if err != nil {
		return err
	}

	// An extra certificate that cannot be issued is reported, but must not keep the server down.
	hasCA := in.state != nil || !in.main.isStuck()
	for i, extra := range in.extras {
		isComing := hasCA && !extra.isStuck() && !in.clockIsWrong
		if sv.served.Extras[i] == nil && isComing {
			return fmt.Errorf("%s has no certificate from this CA yet", extra.name())
		}
	}
	return nil
}

// refusal says why the callers of bundle would refuse what they are served, or returns nil.
func (sv *server) refusal(in *input, bundle *target.Bundle) error {
	if sv.served.Leaf == nil {
		return provider.ErrNoCertificate
	}
	return sv.verify(in, cmp.Or(sv.leafFor(bundle.Host), sv.served.Leaf), bundle.Host, bundle)
}

// callersTrust says whether every target with a say is known to trust the CA of leaf.
func (sv *server) callersTrust(in *input, leaf *format.KeyPair) bool {
	return !in.targets.anyWithSay(func(t *target.Assessment) bool {
		for i := range t.Callers {
			if sv.verify(in, leaf, "", &t.Callers[i]) != nil {
				return true
			}
		}
		return isUnread(t)
	})
}

// leafFor returns the server certificate that is served for host, or nil.
func (sv *server) leafFor(host string) *format.KeyPair {
	wanted := issue.Subject{Hosts: []string{host}, Usages: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}}
	for _, leaf := range append([]*format.KeyPair{sv.served.Leaf}, sv.served.Extras...) {
		if leaf != nil && wanted.IsSatisfiedBy(leaf.Cert()) {
			return leaf
		}
	}
	return nil
}

// verify checks no name if host is empty.
func (sv *server) verify(in *input, leaf *format.KeyPair, host string, bundle *target.Bundle) error {
	client := trust.Entry{Host: host, Bundle: sv.verdicts.Bundle(bundle.Data)}
	_, err := sv.verdicts.Verify(leaf.Chain, client, issue.WhenValid(leaf.Chain, client, in.now))
	return err
}
