package record_test

import (
	"crypto/x509"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/livecert/livecert/cabundle/internal/record"
)

const overlap = time.Hour

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func minute(n int) time.Time { return epoch.Add(time.Duration(n) * time.Minute) }

// cas returns a CA for each letter. A ledger looks only at their bytes.
func cas(letters string) (all []*x509.Certificate) {
	for _, letter := range letters {
		all = append(all, &x509.Certificate{Raw: []byte(string(letter))})
	}
	return all
}

func source(previous, current string, seen, issued int) record.Source {
	return record.Source{Previous: cas(previous), CAs: cas(current), Seen: minute(seen), Issued: minute(issued)}
}

func apply(l record.Ledger, s record.Source, bundle string) record.Ledger {
	if l.Leads(s, cas(bundle)) {
		return l.Lead(s, s.Seen, overlap)
	}
	return l.Follow(s)
}

func due(l record.Ledger, now time.Time) (letters string) {
	for _, ca := range cas("abcdefgh") {
		if l.IsDue(ca, now, overlap) {
			letters += string(ca.Raw)
		}
	}
	return letters
}

func TestWhichCAsGo(t *testing.T) {
	type sources = []record.Source
	a, thenB := source("", "a", 0, 0), source("a", "b", 1, 0)
	for name, c := range map[string]struct {
		sources      sources
		bundle, want string
	}{
		"a change that a replica saw":                {sources{a, thenB}, "", "a"},
		"a change while no pod ran":                  {sources{a, source("", "b", 1, 0)}, "", "a"},
		"a change to an older certificate":           {sources{a, source("a", "b", 1, -5)}, "", "a"},
		"a stuck replica":                            {sources{a, thenB, a}, "", "a"},
		"a new replica with the old CA":              {sources{a, thenB, source("", "a", 2, 0)}, "", "a"},
		"a replica two changes late":                 {sources{a, thenB, source("b", "c", 2, 0), source("a", "b", 3, 0)}, "", "ab"},
		"an older certificate never seen before":     {sources{source("", "b", 0, 5), source("", "a", 1, 0)}, "", "a"},
		"a CA that was in the bundle before us":      {sources{source("", "b", 0, 0), source("", "a", 1, 0)}, "ab", "a"},
		"a late replica that wrote first":            {sources{source("", "a", 2, 0), source("", "b", 1, 5)}, "", "a"},
		"a rollback that a replica saw":              {sources{a, thenB, source("b", "a", 2, 0), thenB}, "", "b"},
		"a source that overlaps its CAs":             {sources{a, source("a", "ab", 1, 0), source("", "b", 2, 0)}, "", "a"},
		"a replica that lacks only the added CA":     {sources{a, source("a", "ab", 1, 0), source("", "a", 2, 0)}, "", ""},
		"a replica that still has the dropped one":   {sources{source("", "ab", 0, 0), source("ab", "b", 1, 0), source("", "ab", 2, 0)}, "", "a"},
		"a CA that was withdrawn before it was used": {sources{a, source("a", "ab", 1, 0), source("ab", "a", 2, 0)}, "", "b"},
	} {
		var l record.Ledger
		for _, s := range c.sources {
			l = apply(l, s, c.bundle)
		}
		assert.Empty(t, due(l, minute(59)), name)
		assert.Equal(t, c.want, due(l, minute(100)), name)
	}
}

func TestALateReplicaGetsOneOverlap(t *testing.T) {
	l := apply(apply(record.Ledger{}, source("", "a", 0, 0), ""), source("a", "b", 1, 0), "")
	assert.Equal(t, minute(61), l.NextDue(minute(2), overlap))
	l = apply(l, source("", "a", 30, 0), "ab")
	assert.Equal(t, minute(90), l.NextDue(minute(31), overlap))
	assert.Zero(t, l.NextDue(minute(90), overlap))

	// An object that was created after the change has never heard of its CA.
	l = apply(apply(record.Ledger{}, source("a", "b", 500, 0), ""), source("", "a", 0, 0), "b")
	assert.Equal(t, minute(560), l.NextDue(minute(501), overlap))
}

func TestTheCAStillInServiceIsListedAndGetsANewOverlap(t *testing.T) {
	s := source("b", "c", 500, 0)
	s.Proven = cas("a")
	droppedLongAgo := apply(apply(record.Ledger{}, source("", "a", 0, 0), ""), source("a", "b", 1, 0), "")
	for _, l := range []record.Ledger{{}, droppedLongAgo} {
		l = apply(l, s, "")
		assert.Empty(t, due(l, minute(559)))
		assert.Contains(t, due(l, minute(560)), "a")
	}
}

func TestReplicasThatDisagreeComeToRest(t *testing.T) {
	sets, times := rapid.SampledFrom([]string{"a", "b", "c", "ab", "bc"}), rapid.IntRange(0, 3)
	anySource := rapid.Custom(func(t *rapid.T) record.Source {
		return source(sets.Draw(t, "previous"), sets.Draw(t, "current"), times.Draw(t, "seen"), times.Draw(t, "issued"))
	})
	rapid.Check(t, func(t *rapid.T) {
		replicas := rapid.SliceOfN(anySource, 2, 5).Draw(t, "replicas")
		var l record.Ledger
		for range 2 * len(replicas) {
			for _, s := range replicas {
				l = apply(l, s, "")
			}
		}
		for _, s := range replicas {
			require.True(t, reflect.DeepEqual(l, apply(l, s, "")), "a replica still writes")
		}
	})
}

func TestALedgerStaysSmall(t *testing.T) {
	var l record.Ledger
	for i := range 100 {
		l = apply(l, source("", string(rune('A'+i)), 100*i, 100*i), "")
	}
	assert.Len(t, l.CAs, 10)
}

// Never edit this: every later release must read it.
func TestVersion1(t *testing.T) {
	stored := strings.Join(strings.Fields(`{"version":1,"servers":[{
		"target":"ValidatingWebhookConfiguration/shop", "entry":"orders.example.com", "host":"webhook.shop.svc",
		"seen":"2030-01-01T00:01:00Z", "issued":"2030-01-01T00:00:00Z", "cas":[
			{"sha256":"ca978112ca1bbdcafac231b39a23dc4da786eff8147c4e72b9807785afee48bb", "added":"2030-01-01T00:00:00Z", "dropped":"2030-01-01T00:01:00Z"},
			{"sha256":"3e23e8160039594a33894f6564e1b1348bbd7a0088d42c4acb73eeaed59c009d", "added":"2030-01-01T00:01:00Z"}]}]}`), "")
	r, err := record.Parse(stored)
	require.NoError(t, err)
	assert.Equal(t, "a", due(r.Ledgers[0], minute(61)))
	assert.False(t, r.Ledgers[0].Leads(source("", "b", 2, 0), nil))
	assert.JSONEq(t, stored, r.String())
}

func TestJunkReadsAsAnEmptyRecord(t *testing.T) {
	for _, junk := range []string{"", "null", "{", `{"version":1,"servers":7}`} {
		r, err := record.Parse(junk)
		require.NoError(t, err)
		assert.Equal(t, record.Record{Version: 1}, r)
	}
}
