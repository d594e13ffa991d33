package retention

import (
	"crypto/x509"
	"slices"
	"time"

	"github.com/livecert/livecert/cabundle/internal/choice"
	"github.com/livecert/livecert/internal/pki/trust"
)

// A Clock is one moment on a replica's two clocks.
type Clock struct {
	// Uptime is monotonic, and measures every wait.
	Uptime time.Duration
	// Wall dates certificates and the entries of the record.
	Wall time.Time
}

// A Replica is what one process remembers, apart from each object's [Memory].
// Above all it knows which CAs the process needs.
type Replica struct {
	overlap time.Duration

	now      Clock
	watching bool
	// steadySince is since when it has watched the targets without a break.
	steadySince time.Duration
	// generation changes whenever an unchanged object may need another plan.
	generation int

	// outcome is that of Guard's latest step.
	outcome choice.Outcome
	// lastAccepted is what Guard served when the targets last accepted that. While
	// they refuse everything Guard serves the newest, but this may be the way out.
	lastAccepted [][]*x509.Certificate

	// sourceCAs are outcome.CAs as of the last call of updateNeeds.
	sourceCAs []*x509.Certificate
	// held are the CAs that it needs although the source lacks them.
	held []heldCA
	// unverified are its chains that sourceCAs do not verify. They are what it holds CAs for.
	unverified [][]*x509.Certificate
	// anchorsUnverified caches, by fingerprint, whether a CA anchors one of unverified.
	anchorsUnverified map[string]bool
	// awaited are the CAs of certificates that Guard holds back.
	awaited []*x509.Certificate
	// needsExpireAt is when a certificate's dates could change the fields above, or zero.
	needsExpireAt time.Time

	// injected has the fingerprints of the CAs that its server is known to have injected.
	injected map[string]bool
	// names are all that its certificates have had.
	names map[string]bool
}

type heldCA struct {
	cert  *x509.Certificate
	since time.Duration
}

// NewReplica returns a replica that has seen nothing yet.
func NewReplica(overlap time.Duration) *Replica {
	return &Replica{overlap: overlap, injected: map[string]bool{}, names: map[string]bool{}}
}

// Tick is the longest that a running replica may go without calling Observe.
func (r *Replica) Tick() time.Duration { return min(r.longestGap()/2, time.Minute) }

// longestGap is how long a silence must be to show that the process was paused.
func (r *Replica) longestGap() time.Duration { return max(r.overlap/8, 2*time.Second) }

// Observe begins a round of decisions. watching says whether the watches on the
// targets work. It returns whether the source's CAs have changed.
func (r *Replica) Observe(outcome choice.Outcome, watching bool, now Clock) (newCAs bool) {
	wasPaused := now.Uptime-r.now.Uptime > r.longestGap()
	if !watching || !r.watching || wasPaused {
		r.steadySince = now.Uptime
	}
	r.watching = watching
	r.now = now

	last := r.outcome
	r.outcome = outcome
	newCAs = !trust.Equal(outcome.CAs, r.sourceCAs)
	changed := newCAs || !sameChains(outcome.Chains, last.Chains) || !sameChains(outcome.Served, last.Served)
	if outcome.Accepted && !sameChains(outcome.Served, r.lastAccepted) {
		r.lastAccepted = outcome.Served
		changed = true
	}
	needsExpired := !r.needsExpireAt.IsZero() && !now.Wall.Before(r.needsExpireAt)
	if changed || needsExpired {
		r.updateNeeds()
	} else if outcome.Accepted != last.Accepted {
		r.generation++
	}
	return newCAs
}

// isSteady says whether a change that arrives now has only just been written. What
// happened during a break in the watches takes a moment to arrive after it.
func (r *Replica) isSteady() bool { return r.now.Uptime-r.steadySince >= r.Tick() }

// updateNeeds works out which CAs the replica needs besides its source's.
func (r *Replica) updateNeeds() {
	candidates := trust.Union(r.needed(), r.outcome.ServedCAs)
	r.generation++
	r.sourceCAs = r.outcome.CAs
	r.unverified = nil
	r.anchorsUnverified = map[string]bool{}
	r.needsExpireAt = trust.NextChange(r.sourceCAs, r.now.Wall)

	bySource := trust.Entry{Bundle: trust.NewBundle(r.sourceCAs)}
	for _, chain := range distinctChains(r.outcome.Served, r.outcome.Chains, r.lastAccepted) {
		if _, err := trust.Verify(chain, bySource, r.now.Wall); err != nil {
			r.unverified = append(r.unverified, chain)
		}
		r.needsExpireAt = trust.Sooner(r.needsExpireAt, trust.NextChange(chain, r.now.Wall))
		for _, name := range namesOf(chain[0]) {
			r.names[name] = true
		}
	}

	r.held = slices.DeleteFunc(r.held, func(h heldCA) bool {
		return trust.Contains(r.sourceCAs, h.cert) || !r.dependsOn(h.cert)
	})
	for _, ca := range candidates {
		r.holdIfNeeded(ca)
	}

	heldBack := slices.DeleteFunc(slices.Clone(r.outcome.Chains), func(chain []*x509.Certificate) bool {
		return containsChain(r.outcome.Served, chain)
	})
	r.awaited = trust.Filter(r.needed(), func(ca *x509.Certificate) bool { return anchorsAny(ca, heldBack) })
}

// holdIfNeeded takes a CA that the source had, or that a server injected.
func (r *Replica) holdIfNeeded(ca *x509.Certificate) {
	if len(r.unverified) > 0 && !trust.Contains(r.needed(), ca) && r.dependsOn(ca) {
		r.held = append(r.held, heldCA{ca, r.now.Uptime})
		r.generation++
	}
}

// dependsOn says whether ca anchors a chain that the source's CAs do not verify.
func (r *Replica) dependsOn(ca *x509.Certificate) bool {
	fingerprint := trust.Fingerprint(ca)
	anchors, known := r.anchorsUnverified[fingerprint]
	if !known {
		anchors = anchorsAny(ca, r.unverified)
		r.anchorsUnverified[fingerprint] = anchors
	}
	return anchors
}

func (r *Replica) needed() []*x509.Certificate {
	needed := slices.Clone(r.sourceCAs)
	for _, h := range r.held {
		needed = append(needed, h.cert)
	}
	return needed
}

// HasCA says whether the source has anything to inject.
func (r *Replica) HasCA() bool { return len(r.sourceCAs) > 0 }

// mayRemove says whether there is evidence that the CAs which it needs are enough.
func (r *Replica) mayRemove() bool { return r.outcome.Accepted && r.HasCA() }

// Overdue returns the CAs that it still needs although its source has not had
// them for an Overlap.
func (r *Replica) Overdue() []*x509.Certificate {
	var overdue []*x509.Certificate
	for _, h := range r.held {
		if r.now.Uptime-h.since >= r.overlap {
			overdue = append(overdue, h.cert)
		}
	}
	return overdue
}

func anchorsAny(ca *x509.Certificate, chains [][]*x509.Certificate) bool {
	return slices.ContainsFunc(chains, func(chain []*x509.Certificate) bool { return trust.Anchors(ca, chain) })
}

func containsChain(chains [][]*x509.Certificate, chain []*x509.Certificate) bool {
	return slices.ContainsFunc(chains, func(other []*x509.Certificate) bool { return trust.Equal(other, chain) })
}

func distinctChains(lists ...[][]*x509.Certificate) [][]*x509.Certificate {
	var distinct [][]*x509.Certificate
	for _, chain := range slices.Concat(lists...) {
		if !containsChain(distinct, chain) {
			distinct = append(distinct, chain)
		}
	}
	return distinct
}

func sameChains(a, b [][]*x509.Certificate) bool { return slices.EqualFunc(a, b, trust.Equal) }
