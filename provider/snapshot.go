package provider

import "github.com/livecert/livecert/internal/engine"

// These types are declared beside the engine that fills them in, where each field
// has its comment.
type (
	// A Snapshot is a provider's immutable state at one moment:
	//
	//   - Certificates and CAs are in service, and ChangedAt is when that last changed.
	//     CAOnly is set if there are meant to be only CAs, and CANotAfter is their expiry.
	//   - Conditions has everything that deserves attention. LoadErr, WatchErr and
	//     Warnings are views of it, and LastWatchErr outlasts a recovery.
	//   - Counts, Rotations and Verdicts are what the metrics show.
	//
	// Its method Changed returns a channel that is closed once a newer one exists.
	Snapshot = engine.Snapshot

	// A Certificate is one in service: TLS is the chain and its key, Source says
	// where it came from, and ChainNotAfter when it or an issuer expires.
	Certificate = engine.Certificate

	// A Condition is something about a provider that deserves attention. It has a
	// [Reason]; the Subject, which is a file, Secret key or target; a Message with
	// the cause and the cure; and Since when that reason has held for that subject.
	// Compare reasons and subjects, never messages.
	Condition = engine.Condition

	// Counts are a provider's running totals: Reloads, LoadErrors, Overflows,
	// WatchCloses, OtherWatchErrors and UncoveredNames.
	Counts = engine.Counts

	// A Verdict says whether the API server, going by the CA bundles of one Target,
	// Accepts what is being served, and whether that target is Optional.
	Verdict = engine.Verdict

	// Rotation is the state of a self-managed CA, as one replica sees it: its
	// Secret, Phase and CANotAfter, whether it is Overdue, and its Targets.
	Rotation = engine.Rotation

	// A Phase is a step in the replacement of a CA.
	Phase = engine.Phase

	// TargetStatus is the Name and State of one object that a CA is injected into,
	// and whether that is Optional.
	TargetStatus = engine.TargetStatus

	// A TargetState says whether a target holds the CAs that it should.
	TargetState = engine.TargetState
)

// The phases, in the order that a rotation passes through them.
const (
	// PhaseSteady has one CA.
	PhaseSteady Phase = "steady"
	// PhaseStaged has the next CA published, while the old one still signs.
	PhaseStaged Phase = "staged"
	// PhasePromoted has the new CA signing, while the old one is still published.
	PhasePromoted Phase = "promoted"
)

// The states of a target.
const (
	// TargetInjected holds every CA that it should.
	TargetInjected TargetState = "injected"
	// TargetPending has not been read yet, or is about to be written.
	TargetPending TargetState = "pending"
	// TargetMissing does not exist.
	TargetMissing TargetState = "missing"
	// TargetUnusable exists but has no place for the bundle.
	TargetUnusable TargetState = "unusable"
	// TargetFailed could not be read or written.
	TargetFailed TargetState = "failed"
)
