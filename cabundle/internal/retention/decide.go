package retention

import (
	"crypto/x509"
	"errors"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/livecert/livecert/cabundle/internal/record"
)

// Never is later than any Uptime.
const Never = time.Duration(math.MaxInt64)

// electionDelay is how long after Overlap and Settle a replica from before
// objections may take to clear the mark on its CA, as it does by taking the lead.
// It waits five seconds, and looks once a second.
const electionDelay = 10 * time.Second

// ErrNoRoom is a plan's Err if the record does not fit.
var ErrNoRoom = errors.New("its annotations leave no room for " + record.Annotation + " within the limit of 256 KiB, so it gets new CAs but keeps the old ones: " +
	"shorten them, as by applying it with kubectl apply --server-side and deleting kubectl's last-applied-configuration")

// An Object is one version of a target's object.
type Object struct {
	Name string
	// Slots are this server's bundles in it.
	Slots []Slot
	// OtherEntries name the bundles that are not.
	OtherEntries []string
	// Annotation is the stored record, which may take up to Room bytes.
	Annotation string
	Room       int
}

// A Slot is one bundle. Its Host is empty if the callers are unknown.
type Slot struct {
	Name, Host string
	CAs        []*x509.Certificate
}

// A Plan is the state that an object should have, and what there is to say of it.
type Plan struct {
	// Keep must be in every slot, and Remove in none. Other CAs stay as they are.
	Keep, Remove []*x509.Certificate
	Annotation   string
	// Adds is set if the object lacks something, which it may have lost to another writer.
	Adds bool

	// Dropped are the CAs in it that another replica may be about to remove.
	Dropped []*x509.Certificate
	// KeptHere and KeptElsewhere are those whose drop met an objection lately, by
	// whether this replica needs them.
	KeptHere, KeptElsewhere []*x509.Certificate
	// Err says why no CA can be dropped there.
	Err error

	// Again is the Uptime at which time alone calls for another plan, or Never.
	Again time.Duration
}

// A Memory is what a replica has seen of one object. The zero value is for a new one.
type Memory struct {
	// cas is keyed by fingerprint.
	cas        map[string]*sighting
	generation int
	again      time.Duration
}

// A sighting is what a replica has seen of one CA in one object. Its durations are Uptimes.
type sighting struct {
	needed bool
	// objectAt is Never while the CA has no mark.
	objectAt time.Duration
	// markAt is zero if this replica was the last that is known to have needed it.
	markAt time.Duration
	// marks have stood since markedSince, with nothing else against the removal.
	marks       []record.CA
	markedSince time.Duration
	// kept is the stamp of the last objection, which is reported until keptUntil.
	kept      time.Time
	keptUntil time.Duration
}

// A mark is left standing for a third of Overlap, because a replica that is only
// a little late will not need to object. One that can reach the API server once
// per half Overlap is then still in time. The next mark comes two thirds after
// the objection, so a dispute costs two writes per Overlap.
func objectAfter(overlap time.Duration) time.Duration { return overlap / 3 }
func markAfter(overlap time.Duration) time.Duration   { return overlap - objectAfter(overlap) }

// reportFor lasts until the next objection of a dispute is well overdue.
func reportFor(overlap time.Duration) time.Duration { return overlap + objectAfter(overlap) }

// IsDue says whether an object that has not changed needs another plan.
func (r *Replica) IsDue(m *Memory) bool {
	return m.generation != r.generation || r.now.Uptime >= m.again
}

// A decision is the making of one plan.
type decision struct {
	*Replica
	book
	plan Plan
	// present and wanted are the CAs in any slot and those that are needed, by fingerprint.
	present, wanted map[string]*x509.Certificate
	// edited is set once book differs from the stored record.
	edited bool
}

// Decide returns the plan for o, and updates its memory. The source must have a chain.
func (r *Replica) Decide(o Object, m *Memory) Plan {
	if len(o.Slots) == 0 {
		*m = Memory{generation: r.generation, again: Never}
		return Plan{Annotation: o.Annotation, Again: Never}
	}
	d := decision{Replica: r, plan: Plan{Annotation: o.Annotation, Again: Never}, present: map[string]*x509.Certificate{}, wanted: map[string]*x509.Certificate{}}
	stored, err := record.Parse(o.Annotation)
	if err == nil {
		d.book = r.open(&stored, o)
	}
	d.plan.Err = err
	d.takeStock(o)

	past := m.cas
	m.cas = map[string]*sighting{}
	for _, id := range d.ids() {
		s := past[id]
		if s == nil {
			// Whoever listed it may be ahead of this replica.
			s = &sighting{objectAt: Never, markAt: r.now.Uptime + markAfter(r.overlap), kept: d.own.lastKept(id)}
		}
		m.cas[id] = s
		// These two go by the stored record, so they come before any edit.
		d.follow(id, s)
		d.removeIfDue(id, s)
		if ca := d.wanted[id]; ca != nil {
			d.defend(id, s, isInAll(o.Slots, ca) && !holds(r.awaited, ca))
		} else {
			d.drop(id, s)
		}
	}
	if d.edited {
		d.encode(o)
	}
	m.generation, m.again = r.generation, d.plan.Again
	return d.plan
}

// takeStock finds what the object holds, and what it should.
func (d *decision) takeStock(o Object) {
	for _, l := range d.own {
		for _, ca := range l.CAs {
			d.ours[ca.SHA256] = true
		}
	}
	for _, slot := range o.Slots {
		for _, ca := range slot.CAs {
			id := record.Fingerprint(ca)
			if d.present[id] != nil {
				continue
			}
			if d.present[id] = ca; d.isAtRisk(id) {
				d.plan.Dropped = append(d.plan.Dropped, ca)
			}
			// A new replica may have a certificate whose CA its source has dropped already.
			if d.ours[id] || len(d.binding.entries(id)) > 0 {
				d.holdIfNeeded(ca)
			}
		}
	}
	d.plan.Keep = d.needed()
	for _, ca := range d.plan.Keep {
		id := record.Fingerprint(ca)
		d.wanted[id], d.ours[id] = ca, true
		d.plan.Adds = d.plan.Adds || !isInAll(o.Slots, ca)
	}
}

// ids returns the fingerprints of the server's CAs that concern the object.
func (d *decision) ids() []string {
	ids := slices.Collect(maps.Keys(d.wanted))
	for id := range d.present {
		if d.ours[id] {
			ids = append(ids, id)
		}
	}
	for _, l := range d.droppable {
		for _, ca := range l.CAs {
			ids = append(ids, ca.SHA256)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

// follow brings s up to date with what the replicas have written.
func (d *decision) follow(id string, s *sighting) {
	now, needed := d.now.Uptime, d.wanted[id] != nil
	marks, _ := d.own.marks(id)
	switch {
	case len(marks) == 0:
		s.objectAt = Never
	case !needed || !s.needed:
		s.objectAt = now
	case s.objectAt != Never:
	case d.isSteady():
		shortest, _ := d.overlapsOf(marks)
		s.objectAt = now + objectAfter(shortest)
	default:
		s.objectAt = now // There is no telling how old the mark is.
	}

	if needed != s.needed {
		s.needed, s.keptUntil = needed, 0
	}
	if kept := d.own.lastKept(id); !kept.Equal(s.kept) {
		if s.kept = kept; !kept.IsZero() {
			s.markAt, s.keptUntil = now+markAfter(d.overlap), now+reportFor(d.overlap)
		} else if !needed {
			s.keptUntil = 0
		}
	}

	switch ca := d.present[id]; {
	case ca == nil || d.reached(s.keptUntil):
	case needed:
		d.plan.KeptHere = append(d.plan.KeptHere, ca)
	default:
		d.plan.KeptElsewhere = append(d.plan.KeptElsewhere, ca)
	}
}

// defend is for a CA that is needed. canWait is set if a mark on it holds nothing up.
func (d *decision) defend(id string, s *sighting, canWait bool) {
	s.markAt = 0
	d.list(id)
	if s.objectAt != Never && (!canWait || d.reached(s.objectAt)) {
		d.own.object(id, d.now.Wall)
		d.edited = true
	}
}

// drop is for a CA that is not needed.
func (d *decision) drop(id string, s *sighting) {
	if d.present[id] != nil && d.ours[id] && len(d.own.entries(id)) == 0 {
		d.list(id) // The record was wiped.
	}
	if !d.mayDrop() {
		return
	}
	for _, entry := range d.droppable.entries(id) {
		if !entry.IsMarked() && d.reached(s.markAt) {
			entry.Dropped, entry.Overlap, d.edited = d.now.Wall, d.overlap, true
		}
		if s.markAt == 0 && !entry.Kept.IsZero() {
			entry.Kept, d.edited = time.Time{}, true // It has caught up, so the reports can end.
		}
	}
}

func (d *decision) list(id string) {
	if d.own.list(id, d.now.Wall) {
		d.edited, d.plan.Adds = true, true
	}
}

// removeIfDue counts only what this replica has watched: an objection may have
// been made and undone during a break, or been kept out by the same outage.
func (d *decision) removeIfDue(id string, s *sighting) {
	marks, unanimous := d.binding.marks(id)
	if !unanimous || s.needed || d.present[id] == nil {
		marks = nil
	}
	if !slices.EqualFunc(marks, s.marks, func(a, b record.CA) bool { return a.Dropped.Equal(b.Dropped) }) {
		s.marks, s.markedSince = marks, d.now.Uptime
	}
	if len(marks) == 0 {
		return
	}
	_, wait := d.overlapsOf(marks)
	if slices.ContainsFunc(d.binding, func(l *record.Ledger) bool { return !l.Seen.IsZero() }) {
		wait += d.settle + electionDelay
	}
	if d.reached(max(s.markedSince, d.steadySince)+wait) && d.mayDrop() {
		d.plan.Remove = append(d.plan.Remove, d.present[id])
	}
}

// overlapsOf returns the range of this replica's Overlap and those of the marks.
// Objecting by the one and removing by the other is safe for any mix of settings.
func (d *decision) overlapsOf(marks []record.CA) (shortest, longest time.Duration) {
	shortest, longest = d.overlap, d.overlap
	for _, mark := range marks {
		if mark.Overlap > 0 {
			shortest, longest = min(shortest, mark.Overlap), max(longest, mark.Overlap)
		}
	}
	return shortest, min(longest, Never/2) // It is added to an Uptime.
}

// reached says whether it is at least the Uptime at. If not, the plan holds until then.
func (d *decision) reached(at time.Duration) bool {
	if d.now.Uptime < at {
		d.plan.Again = min(d.plan.Again, at)
	}
	return d.now.Uptime >= at
}

// encode stores as much of the record as there is room for. The CAs matter more.
func (d *decision) encode(o Object) {
	for _, keep := range [...]int{maxRemoved, 0} {
		d.droppable.forgetRemoved(keep, d.present)
		if d.plan.Annotation = d.String(); len(d.plan.Annotation) <= o.Room {
			return
		}
	}
	// A CA that it cannot list is defended wherever else it is marked.
	d.plan.Annotation, d.plan.Err = o.Annotation, ErrNoRoom
	stored, _ := record.Parse(o.Annotation) // It has been read before.
	for i := range stored.Ledgers {
		for id := range d.wanted {
			l := ledgers{&stored.Ledgers[i]}
			if marks, _ := l.marks(id); len(marks) > 0 && l[0].Target == o.Name {
				l.object(id, d.now.Wall)
				d.plan.Annotation = stored.String()
			}
		}
	}
}

func isInAll(slots []Slot, ca *x509.Certificate) bool {
	return !slices.ContainsFunc(slots, func(slot Slot) bool { return !holds(slot.CAs, ca) })
}
