package rotation

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/provider"
)

// A Plan is what to write, and what to report. Its writes are independent of each
// other, and each is conditional on the version that the View had.
type Plan struct {
	// Main is the write to the CA's Secret, or nil.
	Main *SecretWrite
	// Extras and Bundles are in the order of the View, with nil for each object that
	// needs no write.
	Extras  []*SecretWrite
	Bundles []*BundleWrite
	// Unowned are the managed Secrets that lack the configured owner.
	Unowned []types.NamespacedName

	// Conditions are what a person should know. No two have the same reason and subject.
	Conditions []provider.Condition
	Status     provider.Rotation
	Verdicts   []provider.Verdict

	// RequeueAfter is when to decide again if nothing changes. It is positive, and at
	// most a minute.
	RequeueAfter time.Duration
}

// A SecretWrite creates or updates a Secret.
type SecretWrite struct {
	Notice
	// FirstFill is set if the Secret holds nothing that a rotator has written.
	FirstFill bool
	// EndsWait is set for a step that rests on a wait, which a failed read would set back.
	EndsWait bool
	// Bookkeeping is set for a write that is neither news nor a repair, and gets no Event.
	Bookkeeping bool
	// Build makes the Secret, with no resourceVersion if it is to be created. It may
	// generate keys. Call it before the next Decide.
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

// A Reason says why something is written.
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
	// ReasonLedger is that of the one Bookkeeping write.
	ReasonLedger Reason = "Ledger"
)
