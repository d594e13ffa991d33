package rotation

import (
	"crypto/x509"
	"fmt"
	"slices"
	"time"

	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/internal/rotation/adopt"
	"github.com/livecert/livecert/internal/rotation/format"
	"github.com/livecert/livecert/internal/rotation/issue"
	"github.com/livecert/livecert/internal/rotation/stopwatch"
)

// Served is what a replica serves. All of it was read from a Secret.
type Served struct {
	// Leaf and the elements of Extras are nil until there is one to serve.
	Leaf   *format.KeyPair
	Extras []*format.KeyPair
	// CAs verify what this replica and its peers serve.
	CAs []*x509.Certificate
	// CRLs has the content of each key of the CA's Secret that is meant to hold some.
	CRLs map[string][]byte
	// NotReady says what the first readiness waits for. Once it is nil beside a Leaf, it stays nil.
	NotReady error
}

// A server chooses what this replica serves. As a rule that is what the Secrets hold,
// since a rotation stores a certificate only when the targets are ready for it. The
// exceptions are in [server.update].
type server struct {
	served Served
	gate   target.Gate
	// verdicts saves verifying each bundle again in each decision.
	verdicts trust.Cache

	// unrelatedAccepted runs, for its issuer, while every caller would accept a stored
	// certificate that is unrelated to the served one.
	unrelatedAccepted stopwatch.Set[string]
	// dropped runs, by fingerprint, for a CA that the served certificate needs, and that has left ca.crt.
	dropped stopwatch.Set[string]
	// nameMissing runs while the stored certificate lacks one of this replica's names.
	nameMissing stopwatch.Stopwatch
}

// update returns how soon time alone could change what is served, or zero. hasBackup
// says whether this replica remembers a Managed Secret.
func (sv *server) update(in *input, hasBackup bool, elapsed, uptime time.Duration) time.Duration {
	sv.verdicts.Begin()
	if sv.served.Extras == nil {
		sv.served.Extras = make([]*format.KeyPair, len(in.extras))
	}
	stored := sv.storedLeaf(in, hasBackup)
	isUnrelated := stored != nil && sv.isUnrelated(in, stored)
	dropped := sv.droppedCAs(in, stored)

	var accepted []string
	if isUnrelated && sv.callersTrust(in, stored) {
		accepted = append(accepted, issuerID(stored))
	}
	sv.unrelatedAccepted = sv.unrelatedAccepted.Advance(accepted, elapsed)
	sv.dropped = sv.dropped.Advance(trust.Fingerprints(dropped), elapsed)
	sv.nameMissing = sv.nameMissing.Advance(lacksName(in), elapsed)

	switch {
	case stored != nil && (!isUnrelated || sv.mayServeUnrelated(in, stored)):
		if !sv.awaitsOwnNames(in) {
			sv.served.Leaf = stored
		}
		sv.served.Extras = sv.extrasToServe(in)
		sv.served.CAs = in.main.CAs
		sv.served.CRLs = crlsToServe(in)
	case sv.followsCAs(in, stored):
		// Whom we trust does not hang on the pair. Only the CA of our own certificate gets
		// a grace, in which the pair that goes with the new ca.crt can arrive.
		inGrace := trust.Filter(dropped, func(ca *x509.Certificate) bool { return !sv.dropped[trust.Fingerprint(ca)].Reached(trust.Grace) })
		sv.served.CAs = trust.Union(in.main.CAs, inGrace)
		sv.served.CRLs = crlsToServe(in)
	}

	readyIn := sv.updateReadiness(in, uptime)
	return stopwatch.Soonest(
		readyIn,
		sv.unrelatedAccepted.Until(in.config.Settle),
		sv.dropped.Until(trust.Grace),
		sv.nameMissing.Until(ownNamesWait(in)),
	)
}

// storedLeaf returns the certificate that the CA's Secret offers, or nil if that is part of some damage.
func (sv *server) storedLeaf(in *input, hasBackup bool) *format.KeyPair {
	main := in.main
	if main.Leaf == nil {
		return nil
	}
	switch main.Status {
	case adopt.Managed:
		return in.state.Leaf
	case adopt.ReadOnly:
		return main.Leaf
	case adopt.Foreign:
		if in.callers().AnyCouldAccept(main.Leaf, in.now) && sv.callersTrust(in, main.Leaf) {
			return main.Leaf
		}
		return nil
	case adopt.Adoptable, adopt.Incomplete:
		if hasBackup {
			return nil // A restore or an adoption is coming.
		}
		if main.State != nil {
			return main.State.Leaf
		}
		// A certificate that was handed over, and is of no use, is about to be replaced.
		if in.config.judge().IsForServer(main.Leaf.Cert()) || in.callers().AnyCouldAccept(main.Leaf, in.now) {
			return main.Leaf
		}
		return nil
	default:
		return nil
	}
}

// isUnrelated says whether stored comes from a Secret that knows nothing of the CA that
// we serve under, as after a loss. Nobody has then made sure that the targets are ready for it.
func (sv *server) isUnrelated(in *input, stored *format.KeyPair) bool {
	current := sv.served.Leaf
	if current == nil || stored.Cert().Equal(current.Cert()) {
		return false
	}
	known := in.main.CAs
	if in.state != nil {
		known = trust.Union(known, trust.Filter(sv.served.CAs, in.state.IsRetired))
	}
	return !slices.ContainsFunc(known, func(ca *x509.Certificate) bool { return trust.Anchors(ca, current.Chain) })
}

// mayServeUnrelated waits until the callers have trusted stored for Settle, unless what
// we serve meanwhile is of no use to them.
func (sv *server) mayServeUnrelated(in *input, stored *format.KeyPair) bool {
	current := sv.served.Leaf
	if format.IsOutOfDate(current.Cert(), in.now) || !in.callers().AnyCouldAccept(current, in.now) {
		return true
	}
	accepted := sv.unrelatedAccepted[issuerID(stored)]
	if !accepted.Running {
		return false
	}
	return accepted.Reached(in.config.Settle) || !sv.callersTrust(in, current)
}

// issuerID is the same for a certificate and its renewal.
func issuerID(leaf *format.KeyPair) string {
	return fmt.Sprintf("%x/%x", leaf.Cert().RawIssuer, leaf.Cert().AuthorityKeyId)
}

func lacksName(in *input) bool {
	s := in.state
	return s != nil && s.Signer != nil && s.Leaf != nil && !in.config.Main.IsSatisfiedBy(s.Leaf.Cert())
}

// awaitsOwnNames is true just after a replica with other settings has dropped a name of
// ours, which we are about to add back. Until then our own certificate is the better one.
func (sv *server) awaitsOwnNames(in *input) bool {
	current := sv.served.Leaf
	wasJustDropped := sv.nameMissing.Running && !sv.nameMissing.Reached(ownNamesWait(in))
	if current == nil || !wasJustDropped || in.state.Emergency {
		return false
	}
	return in.config.Main.IsSatisfiedBy(current.Cert()) && issue.Verifies(in.state.Published(), current.Chain, in.now)
}

// ownNamesWait is short, since the CA of our own certificate may be on its way out.
func ownNamesWait(in *input) time.Duration { return min(in.config.Settle, in.config.Overlap/2) }

func (sv *server) extrasToServe(in *input) []*format.KeyPair {
	extras := slices.Clone(sv.served.Extras)
	for i, extra := range in.extras {
		if extra.Status != adopt.Unreadable && slices.ContainsFunc(in.main.CAs, extra.LeafIsFrom) {
			extras[i] = extra.Leaf
		}
	}
	return extras
}

// followsCAs says whether ca.crt decides whom we trust, whatever becomes of the pair
// beside it. It does not in a Secret that is someone else's, or about to be restored.
func (sv *server) followsCAs(in *input, stored *format.KeyPair) bool {
	if sv.served.Leaf == nil {
		return false
	}
	isThisServers := in.main.Status == adopt.Managed || in.main.Status == adopt.ReadOnly
	return stored != nil || (isThisServers && len(in.main.CAs) > 0)
}

// droppedCAs returns the CAs that we trust, that verify what we serve, and that have left ca.crt.
func (sv *server) droppedCAs(in *input, stored *format.KeyPair) []*x509.Certificate {
	if !sv.followsCAs(in, stored) {
		return nil
	}
	return trust.Filter(trust.Without(sv.served.CAs, in.main.CAs), func(ca *x509.Certificate) bool {
		return trust.Anchors(ca, sv.served.Leaf.Chain)
	})
}

// crlsToServe hands on a key that is damaged or empty too, since that must un-revoke nobody.
func crlsToServe(in *input) map[string][]byte {
	data := in.main.Object.Data
	crls := map[string][]byte{}
	if len(in.main.CRLs) > 0 {
		crls[format.KeyCAs] = data[format.KeyCAs]
	}
	if crl, exists := data[format.KeyCRLs]; exists {
		crls[format.KeyCRLs] = crl
	}
	return crls
}
