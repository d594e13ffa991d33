package rotation

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/provider"
)

// A Plan is what to write, and what to tell. Its writes are independent of each
// other, and each is conditional on the version that the View had.
type Plan struct {
	Main *SecretWrite
	// Extras and Bundles are in the order of the View, with nil for each
	// object that needs no write.
	Extras  []*SecretWrite
	Bundles []*BundleWrite
	// Findings are what a person should know about. No two have the same reason
	// and subject. One that keeps the rotator from doing its job is a failure.
	Findings []provider.Condition
	// Conditions are the same as Findings.
	Conditions []provider.Condition
	Status     provider.Rotation
	Verdicts   []provider.Verdict
	// Recheck is set while a wait runs that is too short for the usual tick.
	Recheck bool
	// RequeueAfter is how long the same view gives the same plan, at least. It is
	// positive, and at most a minute.
	RequeueAfter time.Duration
	// Unowned are the managed Secrets that lack the configured owner.
	Unowned []types.NamespacedName
}

// A SecretWrite creates or updates a Secret.
type SecretWrite struct {
	Notice
	// FirstFill is set if the Secret holds nothing that a rotator has written.
	FirstFill bool
	// EndsWait is set for a step that rests on a wait, which a failed read would set back.
	EndsWait bool
	// Bookkeeping is set for a write that is neither news nor a repair.
	Bookkeeping bool
	// Build makes the Secret, with no resourceVersion if it is to be created.
	// It may generate keys. Call it before the View or the Memory changes.
	Build func() (*corev1.Secret, error)
}

// A BundleWrite patches a target.
type BundleWrite struct {
	Notice
	ResourceVersion string
	Changes         []target.Change
}

// A Notice is the reason and message of a write's Event.
type Notice struct {
	Reason  Reason
	Message string
}

// A FindingID tells findings apart. A message may change, and is no part of it.
type FindingID struct {
	reason  provider.Reason
	subject string
}

// IDOf returns the ID of a finding.
func IDOf(finding provider.Condition) FindingID { return FindingID{finding.Reason, finding.Subject} }

// A Reason is the reason of a write's Event.
type Reason string

// The reasons for writes.
const (
	ReasonCreated       Reason = "CACreated"
	ReasonAdopted       Reason = "Adopted"
	ReasonRestored      Reason = "Restored"
	ReasonStaged        Reason = "CAStaged"
	ReasonPromoted      Reason = "CAPromoted"
	ReasonPruned        Reason = "CAPruned"
	ReasonIssued        Reason = "CertificateIssued"
	ReasonSecretUpdated Reason = "SecretUpdated"
	ReasonInjected      Reason = "CAInjected"
	// ReasonCheckpoint is bookkeeping: it is neither news nor a repair.
	ReasonCheckpoint Reason = "Checkpoint"
)
