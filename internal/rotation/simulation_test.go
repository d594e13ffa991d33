package rotation_test

import (
	"cmp"
	"crypto/x509"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/internal/rotation"
	"github.com/livecert/livecert/internal/rotation/format"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
)

const (
	simulatedSteps = 2500
	// requestLife is how long the reconciler lets a round of reads and its write take.
	requestLife = 70 * time.Second
)

// TestSimulation checks the invariant after every step of random interleavings.
// LIVECERT_SIMULATION_SEEDS sets their number. A seed repeats its schedule exactly.
func TestSimulation(t *testing.T) {
	seeds := simulationSeeds(t)
	var promotions, restores, checks atomic.Int64
	t.Cleanup(func() {
		t.Logf("%d seeds of %d steps: %d promotions, %d restores, %d checks of a served chain against a bundle",
			seeds, simulatedSteps, promotions.Load(), restores.Load(), checks.Load())
	})
	for seed := range seeds {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			t.Parallel()
			s := newSimulation(t, uint64(seed))
			for range simulatedSteps {
				s.step()
				s.oracle.check()
			}
			s.converge()
			require.Positive(t, s.oracle.checks, "the run checked nothing")
			checks.Add(s.oracle.checks)
			promotions.Add(count(s.accepted, rotation.ReasonPromoted))
			restores.Add(count(s.accepted, rotation.ReasonRestored))
		})
	}
}

// TestSimulationEndsEveryRotation stops the faults at a random step, but not the restarts.
func TestSimulationEndsEveryRotation(t *testing.T) {
	for seed := range simulationSeeds(t) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			t.Parallel()
			s := newSimulation(t, uint64(seed))
			for range s.rand.IntN(simulatedSteps / 4) {
				s.step()
				s.oracle.check()
			}
			s.convergeUnderRestarts()
		})
	}
}

func simulationSeeds(t *testing.T) int {
	seeds, err := strconv.Atoi(cmp.Or(os.Getenv("LIVECERT_SIMULATION_SEEDS"), "8"))
	require.NoError(t, err)
	return seeds
}

func count(reasons []rotation.Reason, reason rotation.Reason) (n int64) {
	for _, r := range reasons {
		if r == reason {
			n++
		}
	}
	return n
}

type simulation struct {
	*world
	rand   *rand.Rand
	actors []*actor
	oracle *oracle
	// inFlight are writes that may land at any later step, even after their sender died.
	inFlight []sent
	// harsh adds the faults that suspend the invariant for a while.
	harsh   bool
	foreign *testcerts.Cert
	// oldIssuer is the CA that was adopted, if any. It may come back after it was replaced.
	oldIssuer *testcerts.Cert
	// companyRoot is adopted, but others rely on it in the second bundle.
	companyRoot *x509.Certificate
	// attendedAt is when a replica last had its writes carried out in full.
	attendedAt time.Duration
	trace      []string
}

type sent struct {
	write func()
	// expires is set for writes that no resourceVersion guards.
	expires time.Duration
}

type actor struct {
	*replica
	// reading is the rest of the round of reads that began at readingSince.
	reading      []func()
	readingSince time.Duration
	// restoring is set if its last round planned a restore of restoringFrom.
	restoring     bool
	restoringFrom *corev1.Secret
	// stalledUntil keeps it from reading. It still serves, and its clocks run.
	stalledUntil time.Duration
	// coveredSince is when the invariant began to apply to it, or negative.
	coveredSince time.Duration
}

func simulatedConfig() *rotation.Config {
	c := withExtra(newConfig(2))
	c.CALifetime, c.LeafLifetime = 48*time.Hour, 18*time.Hour
	c.ReadyAfter = time.Second
	return c
}

func newSimulation(t *testing.T, seed uint64) *simulation {
	s := &simulation{world: newWorld(t, 2), rand: rand.New(rand.NewPCG(seed, 0)), harsh: seed%4 == 3, foreign: testcerts.NewCA("another signer")}
	s.setBundle(0, s.foreign.CertPEM())
	s.targets[1].shared = seed%5 < 2
	s.setBundle(1, nil)
	if seed%3 == 1 {
		ca := caLasting(time.Hour, []time.Duration{day, 30 * day, 30 * day}[seed/3%3])
		s.oldIssuer = ca
		if s.targets[1].shared && !s.harsh {
			s.companyRoot = ca.X509
			s.setBundle(1, ca.CertPEM())
		}
		s.edit(mainName, func(secret *corev1.Secret) { secret.Data = foreignData(ca, ca.Leaf(host), seed%2 == 0) })
	}
	s.actors = make([]*actor, 2+s.rand.IntN(3))
	for i := range s.actors {
		s.actors[i] = s.newActor()
	}
	s.oracle = newOracle(s)
	t.Cleanup(func() {
		if t.Failed() {
			for _, line := range s.trace[max(0, len(s.trace)-60):] {
				t.Log(line)
			}
		}
	})
	return s
}

func foreignData(ca, leaf *testcerts.Cert, withCAKey bool) map[string][]byte {
	data := map[string][]byte{"tls.crt": leaf.CertPEM(), "tls.key": leaf.KeyPEM(), "ca.crt": ca.CertPEM()}
	if withCAKey {
		data["ca.key"] = ca.KeyPEM()
	}
	return data
}

func (s *simulation) note(format string, args ...any) {
	s.trace = append(s.trace, fmt.Sprint(s.elapsed, " ")+fmt.Sprintf(format, args...))
}

func (s *simulation) newActor() *actor {
	c := simulatedConfig()
	if s.rand.IntN(4) == 0 {
		c.Main.Hosts = append(c.Main.Hosts, "added.shop.svc")
	}
	a := &actor{replica: s.replica(c), coveredSince: -1}
	switch s.rand.IntN(8) {
	case 0, 1, 2:
		a.skew = s.upTo(110*time.Minute) - 55*time.Minute
	case 3:
		a.skew = 400 * day * time.Duration(1-2*s.rand.IntN(2))
	}
	return a
}

func (s *simulation) upTo(d time.Duration) time.Duration {
	return time.Duration(s.rand.Int64N(int64(d)))
}

func (s *simulation) step() {
	i := s.rand.IntN(len(s.actors))
	switch n := s.rand.IntN(1000); {
	case n < 100:
		// Replica 0 is often quick, which is what leaves the others behind.
		s.work(0)
	case n < 550:
		s.act(i)
	case n < 590:
		s.watch(i)
	case n < 600:
		s.checkRequeue(i)
	case n < 780:
		s.deliver()
	case n < 975:
		s.pass([]time.Duration{time.Second, 20 * time.Second, 8 * time.Minute, 40 * time.Minute}[s.rand.IntN(4)])
	default:
		s.fault(i)
	}
}

// act makes a replica's next read, and decides after the last one.
func (s *simulation) act(i int) {
	a := s.actors[i]
	if s.elapsed < a.stalledUntil {
		return
	}
	if a.reading == nil {
		a.reading, a.readingSince = a.reads(), s.elapsed
	}
	a.reading[0]()
	if a.reading = a.reading[1:]; len(a.reading) > 0 {
		return
	}
	a.reading = nil
	writes := a.decide()
	// The reconciler reads the targets again before it writes. A restore needs
	// that, to see a prune that came just before the loss.
	if a.plan.Main != nil && a.plan.Main.Reason == rotation.ReasonRestored {
		if a.restoring = !a.restoring || a.restoringFrom != a.view.Main.Object; a.restoring {
			a.restoringFrom = a.view.Main.Object
			return
		}
	}
	a.restoring = false
	for n, write := range writes {
		pending := sent{write: func() { s.traced(i, write) }}
		// A Secret's version says nothing of the targets that a step relies on,
		// and a create has no version at all. Only deadlines bound those.
		if n == 0 && a.plan.Main != nil || a.view.Extras[0].Object == nil {
			pending.expires = a.readingSince + requestLife
		}
		s.inFlight = append(s.inFlight, pending)
	}
}

// watch gives a replica the news of one watch, which is no ground for a write.
func (s *simulation) watch(i int) {
	a := s.actors[i]
	if s.elapsed < a.stalledUntil || a.reading != nil || a.view.Main.Secret == nil {
		return
	}
	a.view.Unconfirmed = true
	if n := s.rand.IntN(len(s.targets) + 1); n < len(s.targets) {
		a.view.Targets[n].Object = a.readTarget(n)
	} else {
		a.view.Main.Secret = a.config.ReadMain(s.secrets[mainName])
	}
	rotation.Decide(a.config, &a.view, &a.memory, a.time())
}

// checkRequeue requires that a replica which sleeps for as long as it is told misses nothing.
func (s *simulation) checkRequeue(i int) {
	a := s.actors[i]
	if a.view.Main.Secret == nil {
		return
	}
	// A copy of the memory goes through the next few times that it is to wake.
	memory, now := a.memory, a.time()
	advance := func(by time.Duration) { now = rotation.Time{Wall: now.Wall.Add(by), Mono: now.Mono + by} }
	for range 4 {
		plan := rotation.Decide(a.config, &a.view, &memory, now)
		require.Positive(s.t, plan.RequeueAfter)
		before := summarize(plan, memory.Served())
		advance(plan.RequeueAfter - time.Nanosecond)
		later := rotation.Decide(a.config, &a.view, &memory, now)
		require.Equal(s.t, before, summarize(later, memory.Served()), "replica %d would sleep through a change, for %s", i, plan.RequeueAfter)
		advance(time.Nanosecond)
	}
}

// summarize lists what a decision writes, reports and serves.
func summarize(plan rotation.Plan, served rotation.Served) (lines []string) {
	for _, write := range append([]*rotation.SecretWrite{plan.Main}, plan.Extras...) {
		if write != nil {
			lines = append(lines, write.Message)
		}
	}
	for _, write := range plan.Bundles {
		if write != nil {
			lines = append(lines, write.Message, string(write.Changes[0].Data))
		}
	}
	for _, c := range plan.Conditions {
		lines = append(lines, fmt.Sprint(c.Reason, " ", c.Subject))
	}
	certs := slices.Concat(served.Leaf.Certs(), served.CAs)
	return append(lines, fmt.Sprint(plan.Status, plan.Verdicts, served.NotReady == nil, trust.Fingerprints(certs)))
}

func (s *simulation) traced(i int, write func()) {
	before := len(s.accepted)
	if write(); len(s.accepted) > before {
		s.oracle.followSecret()
		s.note("replica %d: %s (%s)", i, s.accepted[before], s.oracle.describe())
	}
}

func (s *simulation) deliver() {
	if len(s.inFlight) == 0 {
		return
	}
	// Mostly the newest, so that some writes linger for hours.
	i := len(s.inFlight) - 1
	if s.rand.IntN(4) == 0 {
		i = s.rand.IntN(len(s.inFlight))
	}
	pending := s.inFlight[i]
	s.inFlight = slices.Delete(s.inFlight, i, i+1)
	if pending.expires == 0 || s.elapsed <= pending.expires {
		pending.write()
	}
}

// pass moves the clock on. Replicas tick without reading, on stale views.
func (s *simulation) pass(limit time.Duration) {
	if s.elapsed-s.attendedAt > 2*time.Hour {
		s.attend()
	}
	s.elapsed += s.upTo(limit)
	for _, a := range s.actors {
		if a.view.Main.Secret != nil {
			rotation.Decide(a.config, &a.view, &a.memory, a.time())
		}
	}
}

// attend lets one healthy replica work undisturbed, or certificates would expire.
func (s *simulation) attend() {
	s.note("attend")
	s.attendedAt = s.elapsed
	for _, t := range s.targets {
		t.denied = false
	}
	clear(s.denied)
	if s.oracle.cameBack != nil && s.secrets[mainName] != nil {
		s.annotate(takeOver, "true") // An emergency may have retired it.
	}
	i := s.rand.IntN(len(s.actors))
	for s.actors[i].skew.Abs() > format.Backdate {
		s.actors[i] = s.newActor()
	}
	for range 4 {
		for range 3 {
			s.work(i)
		}
		s.pass(s.actors[i].config.Settle)
	}
}

// work lets a replica read, decide and write with nothing in between.
func (s *simulation) work(i int) {
	s.actors[i].reading = nil
	for _, write := range s.actors[i].look() {
		s.traced(i, write)
		s.oracle.check()
	}
}

func (s *simulation) fault(i int) {
	secret := s.secrets[mainName]
	switch n := s.rand.IntN(16); {
	case n < 3:
		s.note("replica %d crashes and restarts", i)
		s.actors[i] = s.newActor()
	case n < 5:
		s.actors[i].stalledUntil = s.elapsed + s.upTo(3*time.Hour)
		s.note("replica %d stalls until %s", i, s.actors[i].stalledUntil)
	case n == 5:
		s.note("a target cannot be written")
		s.targets[i%2].denied = true
	case n == 6:
		s.note("the extra Secret is deleted or cannot be written")
		if s.denied[extraName] = i%2 == 0; !s.denied[extraName] {
			delete(s.secrets, extraName)
		}
	case secret == nil:
	case n < 9:
		s.note("rotation requested")
		s.annotate(format.RotateAnnotation, s.nextVersion())
	case n == 9:
		s.note("Secret deleted")
		delete(s.secrets, mainName)
	case n == 10:
		s.note("Secret emptied")
		s.edit(mainName, func(secret *corev1.Secret) { secret.Data = nil })
	case n == 11 && len(secret.Data) > 0:
		keys := slices.Sorted(maps.Keys(secret.Data))
		key := keys[s.rand.IntN(len(keys))]
		s.note("%s damaged", key)
		if key == corev1.TLSCertKey && secret.Data[format.KeyRecord] == nil && s.oldIssuer != nil {
			// Only that certificate showed the Secret to be this server's, so its owner must now say so.
			s.annotate(takeOver, "true")
		}
		s.edit(mainName, func(secret *corev1.Secret) { secret.Data[key] = []byte("junk") })
		if key == "livecert-ledger.json" {
			s.oracle.forgetLost()
		}
	case n == 14:
		s.note("another cluster's CA is copied in")
		s.oracle.copyIn(i%2, otherClustersCA(1+s.rand.IntN(20), []string{"", "ELSEWHERE"}[s.rand.IntN(2)]))
	case n == 15 && s.oldIssuer != nil:
		s.bringBackOldIssuer()
	case n == 12 && s.harsh:
		s.note("emergency requested")
		s.annotate(format.RotateEmergencyAnnotation, s.nextVersion())
	case n == 13 && s.harsh:
		s.note("bundle wiped")
		s.setBundle(1, []byte("placeholder"))
		s.oracle.wiped = true
	}
}

// bringBackOldIssuer applies the adopted CA's keys again, often while no replica runs.
func (s *simulation) bringBackOldIssuer() {
	if left := s.oldIssuer.X509.NotAfter.Sub(s.now()); left > 0 && left < 8*time.Hour {
		return // Replicas may go unattended for hours, and no rule saves a CA that expires meanwhile.
	}
	withKey, noReplicaRuns := s.rand.IntN(2) == 0, s.rand.IntN(3) > 0
	s.note("the old issuer comes back: with its key %t, while no replica runs %t", withKey, noReplicaRuns)
	leaf := s.oldIssuer.Issue(testcerts.Spec{Hosts: []string{host}, NotAfter: s.oldIssuer.X509.NotAfter})
	s.edit(mainName, func(secret *corev1.Secret) { delete(secret.Annotations, takeOver) })
	s.applyData(foreignData(s.oldIssuer, leaf, withKey))
	s.oracle.cameBack = s.oldIssuer.X509
	if noReplicaRuns {
		for i := range s.actors {
			s.actors[i] = s.newActor()
		}
	}
}

func (s *simulation) atRest() bool {
	stored := simulatedConfig().ReadMain(s.secrets[mainName])
	if !stored.Recorded || stored.State.Phase() != provider.PhaseSteady || stored.State.Deleted {
		return false
	}
	// The signer may be an adopted CA, and then none of the rotator's own is left.
	own := s.oracle.ours(stored.State.Published())
	return trust.Equal(s.oracle.ours(s.bundle(0)), own) && trust.Equal(s.oracle.ours(s.bundle(1)), own)
}

// convergeUnderRestarts asks for one more rotation, and leaves it to one pod at
// a time, each with another clock, of which every fourth lives through the waits. The
// other replicas are cut off, so the oracle notices a prune that comes early.
func (s *simulation) convergeUnderRestarts() {
	// The rotation in progress and ours have two waits each, and a lost CA has one.
	// Only every fourth pod ends one.
	overlap := s.oracle.config.Overlap
	limit := 3 * 5 * overlap

	s.attend()
	s.inFlight = nil
	s.annotate(format.RotateAnnotation, s.nextVersion())
	for began, pods := s.elapsed, 0; pods == 0 || !s.atRest(); pods++ {
		require.Less(s.t, s.elapsed-began, limit, "the rotation does not end: %s", s.oracle.describe())
		s.actors[0] = s.newActor()
		s.actors[0].skew %= format.Backdate
		const ticks = 6
		life := s.upTo(overlap / 4)
		if pods%4 == 3 {
			life = 2 * overlap
		}
		for tick := range ticks + 1 {
			if tick > 0 {
				s.elapsed += life / ticks
			}
			s.work(0)
			s.work(0)
		}
		if s.oracle.stored.Recorded && s.oracle.stored.State.Next != nil {
			s.actors[1].look() // It is as little behind as it can be.
		}
	}
}

// converge ends all faults, and requires that the replicas come to rest.
func (s *simulation) converge() {
	s.attend()
	s.inFlight = nil
	var replicas []*replica
	for _, a := range s.actors {
		a.skew = 0
		replicas = append(replicas, a.replica)
	}
	for round := 0; len(s.after(10*time.Minute, replicas...)) > 0 || !s.atRest(); round++ {
		require.Less(s.t, round, 60, "the replicas do not come to rest: %s", s.oracle.describe())
		s.oracle.check()
	}
	s.after(time.Minute, replicas...)
	state := s.state()
	require.True(s.t, slices.ContainsFunc(s.bundle(0), s.foreign.X509.Equal), "another signer's CA was dropped")
	for _, r := range replicas {
		require.True(s.t, r.ready(), "a replica is not ready: %v", r.memory.Served().NotReady)
		require.Equal(s.t, state.Leaf.CertPEM, r.leaf().CertPEM)
		require.NoError(s.t, r.leaf().Cert().VerifyHostname(r.config.Main.Hosts[len(r.config.Main.Hosts)-1]))
		require.NoError(s.t, verify([]*x509.Certificate{state.Signer.Cert()}, r.memory.Served().Extras[0].Chain, s.now()))
	}
}
