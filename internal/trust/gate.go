package trust

import "time"

// Moment is how long a [Gate] waits. It outlasts a bundle that another injector
// is about to overwrite, and the usual lag of an API server's cache.
const Moment = time.Second

// A Gate holds back a new replica's readiness until its clients have accepted
// it for a [Moment] without a break. It never closes again, because a bad
// update reaches all replicas together. The zero value is closed.
type Gate struct {
	opensAt time.Time
	open    bool
}

// Observe takes whether every required client accepts the replica at the time
// now. It must hear of every refusal. If only time is lacking, it also returns
// when to call again.
func (g *Gate) Observe(accepted bool, now time.Time) (open bool, again time.Time) {
	switch {
	case g.open:
	case !accepted:
		g.opensAt = time.Time{}
	case g.opensAt.IsZero():
		g.opensAt = now.Add(Moment)
	case !now.Before(g.opensAt):
		*g = Gate{open: true}
	}
	return g.open, g.opensAt
}
