package retention_test

import (
	"crypto/x509"
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/cabundle/internal/choice"
	"github.com/livecert/livecert/cabundle/internal/record"
	"github.com/livecert/livecert/cabundle/internal/retention"
	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/internal/testing/testcerts"
)

// A table is one bundle with no host, and replicas that each look at it once a minute.
type table struct {
	now        time.Duration
	bundle     []*x509.Certificate
	annotation string
	room       int
	writes     int
	seats      []*seat
}

// A seat is a replica that serves its source's certificate.
type seat struct {
	*retention.Replica
	source choice.Outcome
	memory retention.Memory
	plan   retention.Plan
	skew   time.Duration
	cutOff bool
}

func newTable() *table { return &table{room: room} }

func (tb *table) join(overlap time.Duration, v *version) *seat {
	s := &seat{Replica: retention.NewReplica(overlap)}
	s.mount(v)
	tb.seats = append(tb.seats, s)
	return s
}

func (s *seat) mount(v *version) {
	s.source = choice.Outcome{CAs: v.cas, Chains: v.leaf.chains(), Served: v.leaf.chains(), Accepted: true}
}

func (tb *table) run(d time.Duration) {
	for end := tb.now + d; tb.now < end; tb.now += time.Minute {
		for _, s := range slices.Concat(tb.seats, tb.seats) { // Each sees what the others wrote.
			if s.Observe(s.source, !s.cutOff, retention.Clock{Uptime: tb.now, Wall: epoch.Add(tb.now + s.skew)}); s.cutOff {
				continue
			}
			o := objectWith(specs[configMap], tb.annotation, tb.room)
			o.Bundles = []target.Bundle{{Recovered: tb.bundle}}
			s.plan = s.Decide(&target.Assessment{Object: o, Ours: o.Bundles}, &s.memory)
			next := slices.DeleteFunc(slices.Clone(tb.bundle), func(ca *x509.Certificate) bool {
				return slices.Contains(s.plan.Remove, ca) || slices.Contains(s.plan.Keep, ca)
			})
			if next = append(next, s.plan.Keep...); len(next) != len(tb.bundle) || namesOf(next) != namesOf(tb.bundle) || s.plan.Annotation != tb.annotation {
				tb.bundle, tb.annotation = next, s.plan.Annotation
				tb.writes++
			}
		}
	}
}

// lifeOf returns how long the CA stays from now on, or a day.
func (tb *table) lifeOf(letter rune) time.Duration { return tb.lifeOfCA(certs().cas[letter]) }

func (tb *table) lifeOfCA(ca *x509.Certificate) (life time.Duration) {
	for ; life < 24*time.Hour; life += time.Minute {
		if tb.run(time.Minute); !slices.Contains(tb.bundle, ca) {
			break
		}
	}
	return life
}

func good(letter string) *version { return versionOf(shop, letter, letter) }

// pair returns two replicas under a that have been running for a while.
func pair(first, second time.Duration) (*table, *seat, *seat) {
	tb := newTable()
	defer tb.run(10 * time.Minute)
	return tb, tb.join(first, good("a")), tb.join(second, good("a"))
}

func TestAReplicaThatIsALittleLateCostsNothing(t *testing.T) {
	tb, early, late := pair(time.Hour, time.Hour)
	early.mount(good("b"))
	tb.run(15 * time.Minute)
	assert.Empty(t, slices.Concat(early.plan.KeptElsewhere, late.plan.KeptHere))
	late.mount(good("b"))
	assert.Equal(t, 45*time.Minute, tb.lifeOf('a'))
	tb.run(5 * time.Hour)
	assert.Equal(t, 3, tb.writes, "one to add a, one to add b and mark a, and one to remove a")
}

func TestADisputeCostsOneWritePerCAAndHalfOverlap(t *testing.T) {
	tb, current, stale := pair(time.Hour, time.Hour)
	current.mount(versionOf(shop, "b", "b"))
	stale.mount(versionOf(shop, "ab", "a"))
	tb.run(time.Hour)
	before := tb.writes
	for range 600 {
		tb.run(time.Minute)
		require.Equal(t, "a a", namesOf(stale.plan.KeptHere)+" "+namesOf(current.plan.KeptElsewhere), "the reports have no gap")
	}
	assert.Equal(t, 20, tb.writes-before)

	stale.mount(good("b"))
	tb.run(time.Minute)
	assert.Empty(t, slices.Concat(stale.plan.KeptHere, current.plan.KeptElsewhere), "they end once it catches up")
}

func TestNoClockCutsOverlapShort(t *testing.T) {
	tb, marker, other := pair(time.Hour, time.Hour)
	marker.skew = -48 * time.Hour
	marker.mount(good("b"))
	other.mount(good("b"))
	tb.run(time.Minute)
	marker.skew, other.skew = 48*time.Hour, 48*time.Hour
	assert.Equal(t, 59*time.Minute, tb.lifeOf('a'))
}

func TestAnOutageThatKeptTheObjectionOutRestartsTheWait(t *testing.T) {
	tb, current, stale := pair(time.Hour, time.Hour)
	current.mount(good("b"))
	tb.run(time.Minute)
	current.cutOff, stale.cutOff = true, true
	tb.run(3 * time.Hour)
	current.cutOff = false
	assert.Equal(t, time.Hour, tb.lifeOf('a'))
}

func TestReplicasMayDifferInOverlap(t *testing.T) {
	const short, long = 24 * time.Minute, 10 * time.Hour
	for _, overlaps := range [][2]time.Duration{{short, long}, {long, short}} {
		tb, current, _ := pair(overlaps[0], overlaps[1])
		current.mount(good("b"))
		tb.run(time.Minute)
		impatient := tb.join(short, good("b"))
		for range 24 * 60 {
			tb.run(time.Minute)
			require.Empty(t, slices.Concat(current.plan.Remove, impatient.plan.Remove))
		}
	}
}

func TestAReissuedCAReplacesItsPredecessorThoughTheLeafStays(t *testing.T) {
	tb := newTable()
	s := tb.join(time.Hour, good("a"))
	tb.run(time.Minute)
	s.mount(versionOf(shop, "A", "a"))
	assert.Equal(t, time.Hour, tb.lifeOf('a'))
}

func TestACAStaysUntilItsReissueIsValid(t *testing.T) {
	spec := testcerts.Spec{CommonName: "ca", NotBefore: epoch, NotAfter: epoch.AddDate(1, 0, 0)}
	ca := testcerts.NewCAFrom(spec)
	early := ca.Reissue(ca, func(c *x509.Certificate) { c.NotBefore = epoch.Add(5 * time.Hour) })
	l := &leaf{cert: ca.Issue(spec)}
	tb := newTable()
	s := tb.join(time.Hour, &version{ca.Chain, l})
	tb.run(time.Minute)
	s.mount(&version{early.Chain, l})
	tb.run(5*time.Hour + 50*time.Minute)
	assert.Len(t, tb.bundle, 2)
	tb.run(time.Hour)
	assert.Equal(t, early.Chain, tb.bundle)
}

func TestACAThatOnlyTheCertificateNeedsIsReportedAfterOverlap(t *testing.T) {
	tb, s, _ := pair(time.Hour, time.Hour)
	s.mount(versionOf(shop, "b", "a"))
	tb.run(time.Hour)
	assert.Empty(t, s.Overdue())
	tb.run(time.Minute)
	assert.Equal(t, "a", namesOf(s.Overdue()))
}

func TestAForeignCAIsNeverClaimedThoughTheCertificateIsFromIt(t *testing.T) {
	tb := newTable()
	tb.bundle = cas("a")
	s := tb.join(time.Hour, versionOf(shop, "b", "a"))
	tb.run(time.Hour)
	s.mount(good("b"))
	assert.Equal(t, 24*time.Hour, tb.lifeOf('a'))
}

func TestNothingIsDroppedWhileWhatIsServedIsRefusedOrTheSourceHasNoCA(t *testing.T) {
	for _, refused := range []bool{true, false} {
		tb := newTable()
		s := tb.join(time.Hour, versionOf(shop, "ab", "b"))
		tb.run(time.Minute)
		if s.mount(versionOf(shop, "", "b")); refused {
			s.source.CAs, s.source.Accepted = cas("b"), false
		}
		assert.Equal(t, 24*time.Hour, tb.lifeOf('a'))
		assert.Equal(t, 1, tb.writes)
	}
}

// elected is a record as a release that elected a leader leaves it, with a dropped and b current.
func elected(host string) string {
	return fmt.Sprintf(`{"version":1,"servers":[{"target":"ConfigMap/test/trust/ca.crt","host":%q,"seen":"2029-01-01T00:01:00Z","issued":"2029-01-01T00:00:00Z","cas":[`+
		`{"sha256":%q,"added":"2029-01-01T00:00:00Z","dropped":"2029-01-01T00:01:00Z"},{"sha256":%q,"added":"2029-01-01T00:01:00Z"}]}]}`,
		host, trust.Fingerprint(certs().cas['a']), trust.Fingerprint(certs().cas['b']))
}

func TestTheRecordOfAReleaseThatElectedALeaderStillOpens(t *testing.T) {
	tb := newTable()
	tb.bundle, tb.annotation = cas("abf"), elected(hosts[shop])
	s := tb.join(time.Hour, good("b"))
	assert.Equal(t, time.Hour, tb.lifeOf('a'))
	assert.Equal(t, elected(hosts[shop]), tb.annotation)
	s.mount(good("c"))
	tb.run(2 * time.Hour)
	assert.Equal(t, "cf", namesOf(tb.bundle))
}

func TestALedgerWithNoNameIsNotForAServerThatHasOne(t *testing.T) {
	tb := newTable()
	tb.bundle, tb.annotation = cas("b"), elected("")
	tb.join(time.Hour, good("c"))
	assert.Equal(t, 24*time.Hour, tb.lifeOf('b'))
}

// A CSI driver issues each pod a certificate of its own.
func TestPodsThatShareANameAreOneServer(t *testing.T) {
	for shared, life := range map[string]time.Duration{
		"hooks.shop.svc": time.Hour + 40*time.Minute,
		// Any server may have these.
		"localhost": 24 * time.Hour, "localhost.localdomain": 24 * time.Hour, "webhook": 24 * time.Hour, "10.0.0.7": 24 * time.Hour,
	} {
		tb := newTable()
		replaceBy := func(pod string) *x509.Certificate {
			ca := testcerts.NewCA(pod)
			tb.seats = nil
			tb.join(time.Hour, &version{[]*x509.Certificate{ca.X509}, &leaf{cert: ca.Leaf(pod+".shop.pod", shared)}})
			return ca.X509
		}
		old := replaceBy("first")
		tb.run(time.Hour)
		replaceBy("second")
		assert.Equal(t, life, tb.lifeOfCA(old), shared)
	}
}

func TestAnAbsurdOverlapInTheRecordRemovesNothingEarly(t *testing.T) {
	for absurd, want := range map[time.Duration]time.Duration{math.MaxInt64: 24 * time.Hour, math.MinInt64: time.Hour, 1: time.Hour} {
		tb := newTable()
		tb.now, tb.bundle = time.Hour, cas("a")
		tb.annotation = record.Record{Version: 1, Ledgers: []record.Server{{Target: specs[configMap].String(), Host: hosts[shop], CAs: []record.CA{
			{SHA256: trust.Fingerprint(certs().cas['a']), Dropped: epoch, Overlap: absurd},
		}}}}.String()
		tb.join(time.Hour, good("b"))
		assert.Equal(t, want, tb.lifeOf('a'))
	}
}

func TestThereIsAlwaysRoomToObject(t *testing.T) {
	tb, current, stale := pair(time.Hour, time.Hour)
	current.mount(good("b"))
	tb.run(time.Minute)
	tb.room = len(tb.annotation)
	stale.mount(versionOf(shop, "acd", "a"))
	for range 5 * 60 {
		tb.run(time.Minute)
		require.Equal(t, "abcd", namesOf(tb.bundle))
		require.LessOrEqual(t, len(tb.annotation), tb.room)
		require.Empty(t, current.plan.Remove)
	}
	require.ErrorIs(t, stale.plan.Err, retention.ErrNoRoom)
}

func TestAServerThatCannotListASharedCAStillDefendsIt(t *testing.T) {
	tb := newTable()
	first := tb.join(time.Hour, good("a"))
	tb.run(time.Minute)
	first.mount(good("b"))
	tb.run(time.Minute)
	tb.room = len(tb.annotation) + 40
	tb.join(time.Hour, versionOf(billing, "a", "a"))
	for range 5 * 60 {
		tb.run(time.Minute)
		require.Empty(t, first.plan.Remove)
	}
}

func TestTheRecordStaysSmallWhenTheCAChangesMoreOftenThanOverlap(t *testing.T) {
	tb := newTable()
	s := tb.join(10*time.Minute, good("a"))
	for range 30 {
		self := testcerts.SelfSigned(testcerts.Spec{Hosts: hosts[shop : shop+1]})
		s.mount(&version{[]*x509.Certificate{self.X509}, &leaf{cert: self}})
		tb.run(4 * time.Minute)
	}
	assert.Len(t, tb.bundle, 3)
	assert.LessOrEqual(t, len(must(record.Parse(tb.annotation)).Ledgers[0].CAs), 4+8)
}

func TestAnObjectAtRestIsNeverDue(t *testing.T) {
	tb, s, _ := pair(time.Hour, time.Hour)
	isDueAfter := func(d time.Duration) bool {
		for end := tb.now + d; tb.now < end; tb.now += time.Minute {
			s.Observe(s.source, true, retention.Clock{Uptime: tb.now, Wall: epoch.Add(tb.now)})
		}
		return s.IsDue(&s.memory)
	}
	assert.False(t, isDueAfter(48*time.Hour))
	tb.seats = tb.seats[:1]
	s.mount(good("b"))
	assert.True(t, isDueAfter(time.Minute))
	tb.run(time.Minute)
	assert.False(t, isDueAfter(59*time.Minute))
	assert.True(t, isDueAfter(time.Minute))
}
