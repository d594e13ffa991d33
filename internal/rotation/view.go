package rotation

import (
	"time"

	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/rotation/format"
)

// A View is what a replica has read. No object in it is older than in the view before.
type View struct {
	// Targets are the targets' objects, which may come and go between views.
	Targets []TargetView
	// Extras are in the order of the Config.
	Extras []SecretView
	// Main is the CA's Secret.
	Main SecretView
	// Unconfirmed is set unless Main was read live, after everything else. The writes
	// that are planned on such a view must not be sent: a replica that paired an old
	// Secret with a new target would put back a pruned CA.
	Unconfirmed bool
	// Skew is how far this replica's clock is ahead of the API server's.
	Skew time.Duration
	// NamespaceLabels are those of the namespace of Main, or nil if they are unknown.
	NamespaceLabels map[string]string
}

// A TargetView is one object of a target, as it was last read.
type TargetView struct {
	Object *target.Object
	// WriteErr says why the last write failed or did not last.
	WriteErr error
}

// A SecretView is a Secret as it was last read.
type SecretView struct {
	*format.Secret
	Access
}

// Access is how the last requests for a Secret went.
type Access struct {
	// ReadErr is set unless the Secret, or its absence, is known.
	ReadErr error
	// WriteErr says why the last write failed or did not last.
	WriteErr error
}

// Time is a reading of both of a replica's clocks.
type Time struct {
	// Wall is compared with certificates' dates.
	Wall time.Time
	// Mono counts from any fixed moment. Waits are measured with it.
	Mono time.Duration
}
