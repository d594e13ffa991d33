package inject

import (
	"context"

	"github.com/livecert/livecert/internal/kube/kubeclient"
	"github.com/livecert/livecert/internal/kube/target"
)

// A Write is one conditional request.
type Write struct {
	// Object names what is written, and Version is the condition.
	Object, Version string
	// Queue names the writes that it takes turns with. Empty means that it goes at once.
	Queue string
	// Scope, if set, is the same for writes that one RBAC rule is expected to cover.
	Scope string

	// Routine is set for a write that recurs with no rival, such as a renewal. It is
	// no sign of a fight.
	Routine bool
	// BestEffort is set for one that nothing depends on. Its failure is not reported.
	BestEffort bool
	// Rivals are the field managers whose fields it overwrites, and LastWriter
	// is the one that made Version. They are for the report of a fight.
	Rivals     []string
	LastWriter string

	// Prepare, if set, runs within [Writer.Sync] once the write is due, and may fill
	// in Rivals and Send. If it returns false the write is not sent, and the caller
	// must call [Writer.Wake] when it is ready.
	Prepare func(*Write) bool
	// Outdated, if set, says that Version is known to be gone, so that a queued write
	// can be dropped. The caller must be woken by that news.
	Outdated func() bool
	// Send makes the request, on another goroutine.
	Send func(context.Context) error
}

// PatchWrite returns the write that sends patch to o, which exists in cache. If the
// write succeeds, it calls onAccepted on another goroutine.
func PatchWrite(cache *kubeclient.Cache, o *target.Object, patch target.Patch, onAccepted func()) Write {
	resource := o.Spec.Resource().GroupResource().String()
	write := Write{
		Object:     o.Spec.String(),
		Version:    o.ResourceVersion,
		Queue:      resource,
		Rivals:     patch.Rivals(),
		LastWriter: o.LastWriter,
		Outdated:   func() bool { return cache.IsOutdated(o) },
		Send: func(ctx context.Context) error {
			err := cache.Patch(ctx, o, patch)
			if err == nil {
				onAccepted()
			}
			return err
		},
	}
	if o.Spec.Optional() {
		write.Queue += " (optional)" // Their writes must not hold up those of required objects.
	}
	if o.Spec.IsSelected() {
		write.Scope = o.Spec.Namespace() + "/" + resource
	}
	return write
}
