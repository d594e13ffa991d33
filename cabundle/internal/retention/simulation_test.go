package retention_test

import (
	"cmp"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/pki/trust"
)

const (
	maxReplicas = 5
	// maxLag is how far behind a watch may be before it is found to be broken.
	maxLag = 30 * time.Second
)

// TestSimulation runs the rule and Guard's choice under random faults.
// LIVECERT_SIMULATION_SEEDS sets the number of schedules. A seed repeats its own exactly.
func TestSimulation(t *testing.T) {
	seeds, err := strconv.Atoi(cmp.Or(os.Getenv("LIVECERT_SIMULATION_SEEDS"), "200"))
	require.NoError(t, err)
	var mu sync.Mutex
	var total tally
	var workers sync.WaitGroup
	for first := range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for seed := first; seed < seeds && !t.Failed(); seed += runtime.GOMAXPROCS(0) {
				w := simulate(uint64(seed), flaw{})
				if w.violation != nil {
					t.Errorf("seed %d: %s", seed, w.report())
				}
				mu.Lock()
				total = tally{
					total.started + w.started, total.writes + w.writes, total.conflicts + w.conflicts, total.removals + w.removals,
					total.checks + w.checks, total.excused + w.excused, total.disputes + w.disputes,
				}
				mu.Unlock()
			}
		})
	}
	workers.Wait()
	t.Logf("%d seeds: %d pods, %d writes, %d conflicts, %d removals, %d lasting disputes, %d checks of a write against a pod, of which %d hit one outside the promise",
		seeds, total.started, total.writes, total.conflicts, total.removals, total.disputes, total.checks, total.excused)
	assert.Positive(t, total.removals, "the runs checked nothing")
}

// An absence is a time in which a pod cannot do its part.
type absence struct {
	kind  absenceKind
	until time.Duration
}

type absenceKind int

const (
	present absenceKind = iota
	// paused runs nothing, though what it serves stays in service.
	paused
	// cutOff neither reads nor writes, and takes maxLag to find that out.
	cutOff
	// readOnly has its writes refused.
	readOnly
)

type simulation struct {
	*world
	rand *rand.Rand
	// history has the versions of each server's source, oldest first. It is empty for a server that is not there.
	history [servers][]*version
	// backups are earlier revisions, which somebody may apply again.
	backups [objects][]*revision
	// vandal is set if somebody else writes the objects.
	vandal bool
}

func simulate(seed uint64, f flaw) *world {
	s := &simulation{rand: rand.New(rand.NewPCG(seed, 19))}
	s.world = newWorld(f, pick(s, []int{configMap}, []int{webhooks, configMap}, []int{webhooks, configMap}, []int{webhooks, crd, configMap})...)
	s.vandal = s.oneIn(2)
	if s.oneIn(2) {
		s.stored[configMap].bundles[0] = bundleOf(cas("f"))
	}
	for _, server := range pick(s, []int{shop}, []int{shop}, []int{shop, worker}, []int{shop, billing}, []int{shop, billing, worker}) {
		s.history[server] = []*version{s.goodVersion(server)}
		for range pick(s, 1, 2, 2, 3) {
			s.start(server, s.history[server][0])
		}
	}
	// Faults must be far enough apart for some waits to end.
	pace := pick(s, 4, 10, 25, 40)
	for end := s.between(overlap, 5*overlap); s.now < end && s.violation == nil; {
		if s.oneIn(pace) {
			s.fault()
		}
		if s.oneIn(8) {
			s.ambush()
		}
		s.step()
	}
	s.heal()
	if s.oneIn(4) {
		s.checkDisputes()
	}
	s.agree()
	s.checkConvergence()
	return s.world
}

func pick[T any](s *simulation, choices ...T) T { return choices[s.rand.IntN(len(choices))] }

func (s *simulation) oneIn(n int) bool { return s.rand.IntN(n) == 0 }

func (s *simulation) between(least, most time.Duration) time.Duration {
	return least + time.Duration(s.rand.Int64N(int64(most-least))).Truncate(time.Millisecond)
}

func (s *simulation) step() {
	s.now += s.between(time.Millisecond, pick(s, 2*time.Second, maxStep, maxStep))
	for _, i := range s.rand.Perm(len(s.pods)) {
		s.act(s.pods[i])
		s.checkHandshakes()
	}
}

// act gives a pod its turn, in which it often gets only part of its work done.
func (s *simulation) act(p *pod) {
	if p.absence.kind != present && s.now >= p.absence.until {
		if p.absence.kind == paused {
			s.think(p) // Its timer fires before its watches catch up.
		}
		p.absence = absence{}
		s.contact(p)
		if !s.oneIn(4) {
			s.sendAway(p) // That moment was all that it got.
		}
		return
	}
	switch p.absence.kind {
	case paused:
	case cutOff:
		p.watching = s.now-p.lastContact < maxLag
		s.think(p)
	case readOnly:
		p.view = s.stored
		s.think(p)
	case present:
		if s.now-p.lastContact >= maxLag/2 || s.oneIn(4) {
			s.contact(p)
			return
		}
		for _, object := range s.targets {
			if s.oneIn(2) {
				s.land(p, object)
			}
			if s.oneIn(2) {
				p.view[object] = s.stored[object]
			}
		}
		s.think(p)
		for _, object := range s.targets {
			s.send(p, object)
		}
	}
}

// sendAway mostly stays just within the promise. Writes on their way land when it ends.
func (s *simulation) sendAway(p *pod) {
	limit := overlap/2 - maxStep
	length := pick(s, limit, limit, s.between(0, limit), s.between(0, limit), s.between(limit, 2*overlap))
	p.absence = absence{pick(s, paused, cutOff, readOnly), p.lastContact + length}
	s.note("%s is %s until %s", p, text([...]string{paused: "paused", cutOff: "cut off", readOnly: "read-only"}[p.absence.kind]), p.absence.until)
}

func (s *simulation) fault() {
	server := pick(s, shop, shop, s.rand.IntN(servers))
	if len(s.history[server]) == 0 {
		server = shop
	}
	pods := s.podsOf(server)
	switch n := s.rand.IntN(20); {
	case n < 4:
		s.history[server] = append(s.history[server], s.nextVersion(server))
		for _, p := range pods {
			if s.oneIn(2) {
				s.mount(p, s.latest(server))
			}
		}
	case n < 7 && len(pods) < maxReplicas || len(pods) == 0:
		s.start(server, s.someVersion(server)).skew = pick(s, 0, s.between(-3*overlap, 3*overlap))
	case n < 9:
		s.crash(pick(s, pods...))
	case n < 13:
		s.mount(pick(s, pods...), s.someVersion(server))
	case n < 16:
		if p := pick(s, pods...); p.absence.kind == present {
			s.sendAway(p)
		}
	case n < 17:
		pick(s, pods...).skew = s.between(-3*overlap, 3*overlap)
	case s.vandal:
		s.damage(pick(s, s.targets...))
	}
	for _, object := range s.targets {
		if s.stored[object] != nil {
			s.backups[object] = append(s.backups[object], s.stored[object])
		} else if s.oneIn(3) {
			s.overwrite(object, pick(s, emptyObject(object), s.backup(object)))
		}
	}
}

// ambush aims a fault at a CA that is marked, which chance alone seldom does.
func (s *simulation) ambush() {
	if len(s.pods) == 0 {
		return
	}
	p, object := pick(s, s.pods...), pick(s, s.targets...)
	plan := p.planned[object].plan
	if len(plan.PendingRemoval) == 0 || p.absence.kind != present || plan.Again-(s.now-p.startedAt) > overlap/3 {
		return
	}
	needsIt := slices.DeleteFunc(slices.Clone(s.history[p.server]), func(v *version) bool { return !v.leaf.isVerifiedBy(plan.PendingRemoval) })
	switch n := s.rand.IntN(8); {
	case n == 0 && s.vandal:
		s.damage(object)
	case n < 3 || len(needsIt) == 0:
		s.sendAway(p)
	case n < 5 && len(s.podsOf(p.server)) < maxReplicas:
		newcomer := s.start(p.server, pick(s, needsIt...))
		if s.oneIn(2) {
			s.sendAway(newcomer)
		}
	default:
		s.sendAway(p)
		s.mount(p, pick(s, needsIt...))
	}
}

func (s *simulation) crash(p *pod) {
	for _, object := range s.targets {
		if p.absence.kind == present && s.oneIn(2) {
			s.land(p, object)
		}
	}
	s.stop(p)
}

func (s *simulation) damage(object int) {
	now, backup := cmp.Or(s.stored[object], emptyObject(object)), s.backup(object)
	oneWiped := slices.Clone(now.bundles)
	oneWiped[s.rand.IntN(len(oneWiped))] = pick(s, bundle{}, bundleOf(cas("f")))
	s.overwrite(object, pick(s,
		nil,
		emptyObject(object),
		&revision{now.bundles, now.annotation}, // It only causes conflicts.
		&revision{now.bundles, pick(s, "", "junk", backup.annotation)},
		&revision{oneWiped, now.annotation},
		&revision{backup.bundles, pick(s, "", now.annotation)},
		backup,
	))
}

func (s *simulation) backup(object int) *revision {
	if len(s.backups[object]) == 0 {
		return emptyObject(object)
	}
	backup := *pick(s, s.backups[object]...)
	return &backup
}

func (s *simulation) podsOf(server int) []*pod {
	return slices.DeleteFunc(slices.Clone(s.pods), func(p *pod) bool { return p.server != server })
}

func (s *simulation) latest(server int) *version { return s.history[server][len(s.history[server])-1] }

// someVersion is mostly the latest. Otherwise the pod's source lags, or goes back.
func (s *simulation) someVersion(server int) *version {
	return pick(s, s.latest(server), s.latest(server), pick(s, s.history[server]...))
}

func (s *simulation) goodVersion(server int) *version {
	ca := pick(s, "a", "b", "c", "d")
	return pick(s,
		versionOf(server, ca, ca), versionOf(server, ca, ca), versionOf(server, ca, ca+"2"), versionOf(server, ca+"A", ca),
		versionOf(server, "A", "a"), versionOf(server, "", pick(s, "s", "t")),
	)
}

func (s *simulation) nextVersion(server int) *version {
	last, good, ca := s.latest(server), s.goodVersion(server), pick(s, "a", "b", "c", "d")
	return pick(s,
		good, good, good,
		&version{good.cas, last.leaf},                        // The CA changes before the leaf,
		&version{last.cas, good.leaf},                        // or after it,
		&version{trust.Union(last.cas, good.cas), last.leaf}, // or is added first.
		&version{last.leaf.anchors, last.leaf},               // The CA catches up.
		&version{nil, last.leaf},                             // It is lost.
		versionOf(server, ca, ca+"!"),                        // The chain is broken.
		pick(s, s.history[server]...),                        // A rollback.
	)
}

// heal ends the faults, but not the disagreements.
func (s *simulation) heal() {
	s.note("the faults end")
	for _, object := range s.targets {
		if s.stored[object] == nil {
			s.overwrite(object, pick(s, emptyObject(object), s.backup(object)))
		}
	}
}

// agree gives every pod of a server the same good source. A server with no pod gets one.
func (s *simulation) agree() {
	for server, history := range s.history {
		if len(history) == 0 {
			continue
		}
		final := s.goodVersion(server)
		for _, p := range s.podsOf(server) {
			if s.oneIn(4) {
				s.stop(p)
			} else {
				s.mount(p, final)
			}
		}
		if len(s.podsOf(server)) == 0 {
			s.start(server, final)
		}
	}
}

func TestASeedRepeatsItsSchedule(t *testing.T) {
	first := simulate(7, flaw{})
	assert.Equal(t, first.tally, simulate(7, flaw{}).tally)
}
