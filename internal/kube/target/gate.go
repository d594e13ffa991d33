package target

import (
	"fmt"
	"time"
)

// A Gate holds back a pod's first readiness until the targets accept its
// certificate. It never closes again, because a bad bundle reaches all replicas
// together, and must not take them all out of service. The zero value is closed.
type Gate struct {
	open bool
	// clear is set while nothing stands in the way, and clearSince is since when.
	clear      bool
	clearSince time.Duration
}

// IsOpen says whether the pod has been ready.
func (g *Gate) IsOpen() bool { return g.open }

// Update takes what stands in the way now, or nil, at a time on any monotonic
// clock. The gate opens once nothing has for all of hold, because one glimpse
// proves nothing while another injector is overwriting the bundle.
//
// It returns why the pod is not ready, and how soon time alone could change that.
func (g *Gate) Update(obstacle error, uptime, hold time.Duration) (notReady error, recheckIn time.Duration) { //nolint:revive,staticcheck // The error is a state, not a failure of the call.
	if g.open {
		return nil, 0
	}
	if obstacle != nil {
		g.clear = false
		return obstacle, 0
	}
	if !g.clear {
		g.clear = true
		g.clearSince = uptime
	}
	if left := g.clearSince + hold - uptime; left > 0 {
		return fmt.Errorf("the targets have only just accepted the certificate, and must do so for %s without a break", hold), left
	}
	g.open = true
	return nil, 0
}
