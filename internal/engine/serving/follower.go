package serving

import (
	"context"
	"time"
)

// PollInterval is how often a provider is asked for its snapshot when a newer one
// may come without notice, as from a provider that the program implements itself.
const PollInterval = time.Second

// A Follower waits for the next snapshot of one provider. The zero value is ready to use.
type Follower struct {
	// closed is the channel that ended the last wait.
	closed <-chan struct{}
}

// Wait returns when changed, the channel of the latest snapshot, is closed, or ctx
// ends, or limit has passed. A zero limit is none.
//
// A provider of the program's own may go on returning an outdated snapshot, whose
// channel is closed for good. Waiting on that again would be a busy loop, so Wait polls.
func (f *Follower) Wait(ctx context.Context, changed <-chan struct{}, limit time.Duration) {
	if changed == f.closed {
		changed = nil
	}
	if changed == nil && limit == 0 {
		limit = PollInterval
	}
	var elapsed <-chan time.Time
	if limit > 0 {
		elapsed = time.After(limit)
	}
	select {
	case <-changed:
		f.closed = changed
	case <-elapsed:
	case <-ctx.Done():
	}
}
