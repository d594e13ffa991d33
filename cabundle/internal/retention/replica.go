// Package retention decides which CAs Inject keeps in a bundle. Replicas have no
// leader, and never judge whose source is newer. They follow one rule:
//
//   - A replica needs its source's CAs, and those that its certificates depend on.
//   - It marks its server's other CAs as dropped, while the targets accept what it serves.
//   - It objects to the mark on a CA that it needs, well before Overlap is up.
//   - A CA goes once its mark has stood for a whole Overlap.
//
// The package does no I/O and reads no clock. Every plan must be written on
// condition that the object is still as it was read.
package retention

import (
	"crypto/x509"
	"slices"
	"time"

	"github.com/livecert/livecert/cabundle/internal/record"
	"github.com/livecert/livecert/internal/pki/trust"
)

// A Clock is one moment on a replica's two clocks.
type Clock struct {
	// Uptime is monotonic, and measures every wait.
	Uptime time.Duration
	// Wall dates certificates and the entries of the record.
	Wall time.Time
}

// A Source is what a replica's source holds, and what Guard serves of it.
type Source struct {
	CAs    []*x509.Certificate
	Chains [][]*x509.Certificate
	// Served are the chains in service, and ServedCAs what the source had for them.
	Served    [][]*x509.Certificate
	ServedCAs []*x509.Certificate
	// Accepted is set if the required targets that exist accept Served.
	Accepted bool
}

// A Replica is what one process remembers, apart from each object's [Memory].
type Replica struct {
	settle, overlap time.Duration

	now Clock
	// steadySince is since when it has watched the targets without a break.
	steadySince time.Duration
	watching    bool
	// generation changes whenever an unchanged object may need another plan.
	generation int

	source Source
	// proven is what it served when the targets last accepted that.
	proven [][]*x509.Certificate
	// cas are the source's CAs, as of the last review.
	cas []*x509.Certificate
	// held are the CAs besides those that it needs.
	held []heldCA
	// orphans are its chains that cas do not verify, as of a time before reviewAt.
	orphans  [][]*x509.Certificate
	reviewAt time.Time
	// anchors says, by fingerprint, whether a CA verifies one of orphans.
	anchors map[string]bool
	// awaited are the CAs of certificates that are not yet in service.
	awaited []*x509.Certificate

	// ours has the fingerprints of the CAs that its server is known to have injected.
	ours map[string]bool
	// names are all that its certificates have had.
	names map[string]bool
}

type heldCA struct {
	cert  *x509.Certificate
	since time.Duration
}

// NewReplica returns a replica that has seen nothing yet.
func NewReplica(settle, overlap time.Duration) *Replica {
	return &Replica{settle: settle, overlap: overlap, ours: map[string]bool{}, names: map[string]bool{}}
}

// Tick is the longest that a running replica may go without calling Observe.
func (r *Replica) Tick() time.Duration { return min(r.longestGap()/2, time.Minute) }

// longestGap is how long a silence must be to show that the process was paused.
func (r *Replica) longestGap() time.Duration { return max(r.overlap/8, 2*time.Second) }

// Observe begins a round of decisions. watching says whether the watches on the
// targets work. It returns whether the source's CAs have changed.
func (r *Replica) Observe(source Source, watching bool, now Clock) (newCAs bool) {
	if !watching || !r.watching || now.Uptime-r.now.Uptime > r.longestGap() {
		r.steadySince = now.Uptime
	}
	last, lastCAs := r.source, r.cas
	changed := !sameCerts(source.CAs, last.CAs) || !sameChains(source.Chains, last.Chains) || !sameChains(source.Served, last.Served)
	r.source, r.watching, r.now = source, watching, now
	// While all is refused Guard serves the newest, but an older one may be the way out.
	if source.Accepted && !sameChains(source.Served, r.proven) {
		r.proven, changed = source.Served, true
	}
	if changed || !r.reviewAt.IsZero() && !now.Wall.Before(r.reviewAt) {
		r.reviewNeeds()
	} else if source.Accepted != last.Accepted {
		r.generation++
	}
	return !sameCerts(lastCAs, r.cas)
}

// isSteady says whether a mark that arrives now has only just been written. What
// happened during a break takes a moment to arrive after it.
func (r *Replica) isSteady() bool { return r.now.Uptime-r.steadySince >= r.Tick() }

func (r *Replica) reviewNeeds() {
	candidates := trust.Union(r.needed(), r.source.ServedCAs)
	r.cas = r.source.CAs
	r.generation++
	r.orphans, r.anchors, r.reviewAt = nil, map[string]bool{}, trust.NextChange(r.cas, r.now.Wall)
	own := trust.Entry{Bundle: trust.NewBundle(r.cas)}
	var chains, waiting [][]*x509.Certificate
	for _, chain := range slices.Concat(r.source.Served, r.source.Chains, r.proven) {
		if holdsChain(chains, chain) {
			continue
		}
		chains = append(chains, chain)
		if _, err := trust.Verify(chain, own, r.now.Wall); err != nil {
			r.orphans = append(r.orphans, chain)
		}
		if holdsChain(r.source.Chains, chain) && !holdsChain(r.source.Served, chain) {
			waiting = append(waiting, chain)
		}
		r.reviewAt = trust.Sooner(r.reviewAt, trust.NextChange(chain, r.now.Wall))
		for _, name := range namesOf(chain[0]) {
			r.names[name] = true
		}
	}
	r.held = slices.DeleteFunc(r.held, func(h heldCA) bool { return holds(r.cas, h.cert) || !r.dependsOn(h.cert) })
	for _, ca := range candidates {
		r.holdIfNeeded(ca)
	}
	r.awaited = slices.DeleteFunc(r.needed(), func(ca *x509.Certificate) bool { return !verifiesAny(ca, waiting) })
}

// holdIfNeeded takes a CA that the source had, or that a server injected.
func (r *Replica) holdIfNeeded(ca *x509.Certificate) {
	if len(r.orphans) > 0 && !holds(r.needed(), ca) && r.dependsOn(ca) {
		r.held = append(r.held, heldCA{ca, r.now.Uptime})
		r.generation++
	}
}

func (r *Replica) dependsOn(ca *x509.Certificate) bool {
	id := record.Fingerprint(ca)
	if _, known := r.anchors[id]; !known {
		r.anchors[id] = verifiesAny(ca, r.orphans)
	}
	return r.anchors[id]
}

func (r *Replica) needed() []*x509.Certificate {
	needed := slices.Clone(r.cas)
	for _, h := range r.held {
		needed = append(needed, h.cert)
	}
	return needed
}

// HasCA says whether the source has anything to inject.
func (r *Replica) HasCA() bool { return len(r.cas) > 0 }

// mayDrop says whether it has evidence that the CAs which it needs are enough.
func (r *Replica) mayDrop() bool { return r.source.Accepted && r.HasCA() }

// Overdue returns the CAs that it still needs although its source has not had
// them for an Overlap.
func (r *Replica) Overdue() (cas []*x509.Certificate) {
	for _, h := range r.held {
		if r.now.Uptime-h.since >= r.overlap {
			cas = append(cas, h.cert)
		}
	}
	return cas
}

// verifiesAny leaves dates out, so that a wrong clock gives no CA away.
func verifiesAny(ca *x509.Certificate, chains [][]*x509.Certificate) bool {
	return slices.ContainsFunc(chains, func(chain []*x509.Certificate) bool {
		return len(trust.PathsAtAnyTime(chain, "", []*x509.Certificate{ca})) > 0
	})
}

func holds(cas []*x509.Certificate, ca *x509.Certificate) bool {
	return slices.ContainsFunc(cas, ca.Equal)
}

func holdsChain(chains [][]*x509.Certificate, chain []*x509.Certificate) bool {
	return slices.ContainsFunc(chains, func(other []*x509.Certificate) bool { return sameCerts(other, chain) })
}

func sameCerts(a, b []*x509.Certificate) bool {
	return slices.EqualFunc(a, b, (*x509.Certificate).Equal)
}

func sameChains(a, b [][]*x509.Certificate) bool { return slices.EqualFunc(a, b, sameCerts) }
