package retention_test

import (
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/livecert/livecert/cabundle/internal/record"
	"github.com/livecert/livecert/internal/pki/trust"
)

// The kinds of violation.
const (
	outage  = "a CA in use is gone"
	theft   = "a foreign CA is gone"
	litter  = "a bundle does not converge"
	endless = "writes do not stop"
	silence = "a dispute is not reported"
)

type violation struct{ kind, detail string }

// An oracle checks the invariants, from what the world did and not from what the pods believe.
type oracle struct {
	violation *violation
	// damaged is set once somebody else has written an object.
	damaged bool
	tally
}

// A tally shows that a run met what it is meant to test.
type tally struct {
	started, writes, conflicts, removals, checks, excused, disputes int
}

// A witness is what the oracle knows of one pod.
type witness struct {
	lastContact time.Duration
	served      *leaf
	// forced is set from when a refusal made it change certificates until its next contact.
	forced bool
	// had is every CA that its source has had.
	had []*x509.Certificate
}

func (w *world) fail(kind, format string, args ...any) {
	if w.violation == nil {
		w.violation = &violation{kind, fmt.Sprintf("at %s, ", w.now) + fmt.Sprintf(format, args...)}
	}
}

func (w *world) report() string {
	lines := []string{w.violation.kind + ": " + w.violation.detail}
	for _, line := range w.trace {
		lines = append(lines, line())
	}
	return strings.Join(lines, "\n")
}

func (w *world) observeChoice(p *pod) {
	if p.served != nil && p.served != p.guard.served && !w.accepts(p.view, p.server, p.served) {
		p.forced = true
	}
	p.served = p.guard.served
	for _, ca := range p.source.injected() {
		if !slices.Contains(p.had, ca) {
			p.had = append(p.had, ca)
		}
	}
}

func (w *world) observeContact(p *pod) { p.lastContact, p.forced = w.now, false }

// accepts leaves missing objects out.
func (w *world) accepts(view [objects]*revision, server int, l *leaf) bool {
	for object, r := range view {
		for slot := 0; r != nil && slot < len(r.bundles); slot++ {
			if isFor(server, object, slot) && !l.isVerifiedBy(r.bundles[slot].CAs()) {
				return false
			}
		}
	}
	return true
}

// isProtected says whether the promise holds for p. It does not for a pod that
// has been out of reach for half an Overlap. Nor can it for one that somebody's
// damage to a bundle has just made fall back on an older certificate.
func (w *world) isProtected(p *pod) bool {
	return w.now-p.lastContact <= overlap/2 && (!p.forced || !w.damaged)
}

func (w *world) checkWrite(writer *pod, object int, sent *write) {
	w.writes++
	for slot := range sent.base.bundles {
		before, after := sent.base.bundles[slot].CAs(), sent.next.bundles[slot].CAs()
		for _, ca := range before {
			if slices.Contains(after, ca) {
				continue
			}
			if w.removals++; ca == certs().cas['f'] {
				w.fail(theft, "%s removes f", writer)
			}
		}
		for _, p := range w.pods {
			if !p.guard.ready || !isFor(p.server, object, slot) {
				continue
			}
			switch w.checks++; {
			case !p.served.isVerifiedBy(before) || p.served.isVerifiedBy(after):
			case w.isProtected(p):
				w.fail(outage, "%s removes from %s the CA of %q, which %s serves", writer, objectNames[object], p.served.name, p)
			default:
				w.excused++
			}
		}
	}
}

// checkHandshakes is stronger than checkWrite, for as long as nobody else writes:
// it also finds a pod that turns to a certificate whose CA has gone.
func (w *world) checkHandshakes() {
	for _, p := range w.pods {
		if !w.damaged && p.guard.ready && w.isProtected(p) && !w.accepts(w.stored, p.server, p.served) {
			w.fail(outage, "%s serves %q, which is refused", p, p.served.name)
		}
	}
}

// checkDisputes lets the pods go on as they are. Those that disagree must say so, and write little.
func (w *world) checkDisputes() {
	w.run(2 * overlap) // By then the CAs that nobody defends have gone.
	reported := map[[2]int][]*x509.Certificate{}
	for _, p := range w.pods {
		for _, object := range w.targets {
			key := [2]int{p.server, object}
			for _, ca := range p.planned[object].plan.KeptHere {
				if !slices.Contains(reported[key], ca) {
					reported[key] = append(reported[key], ca)
				}
			}
		}
	}
	for _, keeper := range w.pods {
		for _, other := range w.pods {
			if keeper.server == other.server && w.stored[configMap] != nil {
				w.checkDispute(keeper, other)
			}
		}
	}
	allowed := 0
	for _, cas := range reported {
		allowed += 2 * len(cas)
	}
	writes := w.writes
	if w.run(overlap); w.writes-writes > allowed {
		w.fail(endless, "%d writes in an Overlap, where the reported disputes allow %d", w.writes-writes, allowed)
	}
}

func (w *world) checkDispute(keeper, other *pod) {
	own := other.source.injected()
	if other.served != other.source.leaf || !other.served.isVerifiedBy(own) || !w.accepts(w.stored, other.server, other.served) {
		return
	}
	for _, ca := range keeper.source.injected() {
		if slices.Contains(own, ca) {
			continue
		}
		w.disputes++
		if !slices.Contains(keeper.planned[configMap].plan.KeptHere, ca) || !slices.Contains(other.planned[configMap].plan.KeptElsewhere, ca) {
			w.fail(silence, "%s keeps %s, which %s has dropped", keeper, certs().names[ca], other)
		}
	}
}

// checkConvergence is for when every pod of a server has the same good source.
func (w *world) checkConvergence() {
	w.run(2 * overlap)
	for _, object := range w.targets {
		for slot, bundle := range w.stored[object].bundles {
			want := slices.DeleteFunc(slices.Clone(bundle.CAs()), func(ca *x509.Certificate) bool { return !w.isForeign(object, slot, ca) })
			for _, p := range w.pods {
				for _, ca := range p.source.injected() {
					if isFor(p.server, object, slot) && !slices.Contains(want, ca) {
						want = append(want, ca)
					}
				}
			}
			if namesOf(want) != namesOf(bundle.CAs()) {
				w.fail(litter, "%s holds %q, not %q", objectNames[object], namesOf(bundle.CAs()), namesOf(want))
			}
		}
	}
	for _, p := range w.pods {
		if !p.guard.ready || p.served != p.source.leaf {
			w.fail(litter, "%s does not serve its source's certificate", p)
		}
	}
	writes := w.writes
	if w.run(overlap); w.writes > writes {
		w.fail(endless, "%d writes after two Overlaps", w.writes-writes)
	}
	for _, p := range w.pods {
		for _, planned := range p.planned {
			if len(planned.plan.KeptHere)+len(planned.plan.KeptElsewhere)+len(p.replica.Overdue()) > 0 {
				w.fail(endless, "%s still reports a dispute", p)
			}
		}
	}
}

// isForeign includes a CA of which somebody destroyed the record while no pod that still runs had it.
func (w *world) isForeign(object, slot int, ca *x509.Certificate) bool {
	if ca == certs().cas['f'] {
		return true
	}
	stored, _ := record.Parse(w.stored[object].annotation)
	isListed := slices.ContainsFunc(stored.Ledgers, func(l record.Server) bool {
		return (object == configMap || l.Host == hosts[owners[object][slot]]) &&
			slices.ContainsFunc(l.CAs, func(entry record.CA) bool { return entry.SHA256 == trust.Fingerprint(ca) })
	})
	return w.damaged && !isListed && !slices.ContainsFunc(w.pods, func(p *pod) bool { return isFor(p.server, object, slot) && slices.Contains(p.had, ca) })
}

// describeRecord puts a minus before each CA that is marked.
func describeRecord(annotation string) (description string) {
	names := map[string]string{}
	for ca, name := range certs().names {
		names[trust.Fingerprint(ca)] = name
	}
	stored, _ := record.Parse(annotation)
	for _, l := range stored.Ledgers {
		description += "[" + l.Host + ":"
		for _, ca := range l.CAs {
			if description += " "; ca.IsDropped() {
				description += "-"
			}
			description += names[ca.SHA256]
		}
		description += "]"
	}
	return description
}
