package kubewatch

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
)

type item = *metav1.PartialObjectMetadata

// items reads "a1 b2" as version 1 of a and version 2 of b.
func items(text string) []item {
	var all []item
	for word := range strings.FieldsSeq(text) {
		all = append(all, &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Name: word[:1], ResourceVersion: word[1:]}})
	}
	return all
}

func textOf(c *cache[item]) string {
	var words []string
	for _, object := range c.load().objects {
		words = append(words, object.Name+object.ResourceVersion)
	}
	return strings.Join(words, " ")
}

// beginRead returns the function that ends the read with its result.
func beginRead(c *cache[item], isLive bool) func(objects, version string) error {
	before := c.load().updates
	return func(objects, version string) error {
		_, err := c.replace(snapshot[item]{objects: items(objects), version: version, isLiveRead: isLive}, before)
		return err
	}
}

func listed(t *testing.T, objects, version string) *cache[item] {
	t.Helper()
	c := &cache[item]{}
	require.NoError(t, beginRead(c, false)(objects, version))
	return c
}

func TestWatchThatLagsBehindALiveReadTakesNothingBack(t *testing.T) {
	c := listed(t, "a1 b2", "2")
	require.NoError(t, beginRead(c, true)("a5", "10"))
	assert.False(t, c.apply(items("a3")[0], true))
	assert.False(t, c.apply(items("b9")[0], true), "b went at 10")
	assert.False(t, c.apply(items("b10")[0], false))
	assert.Equal(t, "a5", textOf(c))

	assert.True(t, c.apply(items("b11")[0], true))
	assert.Equal(t, "a5 b11", textOf(c))
}

func TestReadThatAnEventHasOvertakenIsDropped(t *testing.T) {
	c := listed(t, "a1", "1")
	end := beginRead(c, true)
	c.apply(items("a10")[0], false)
	require.NoError(t, end("a9", "9"))
	assert.Empty(t, textOf(c))
}

func TestReadAfterARestoreOfEtcdWinsWithALowerVersion(t *testing.T) {
	for _, isLive := range []bool{false, true} {
		c := listed(t, "a1", "1")
		require.NoError(t, beginRead(c, true)("a90", "90"))
		require.NoError(t, beginRead(c, isLive)("a5", "5"))
		assert.Equal(t, "a5", textOf(c))
		assert.True(t, c.apply(items("a6")[0], true))
	}
}

func TestVersionsThatAreNoNumbers(t *testing.T) {
	c := listed(t, "aX", "X")
	require.NoError(t, beginRead(c, true)("aY", "Y"))
	end := beginRead(c, true)
	assert.True(t, c.apply(items("aZ")[0], true), "no event may be lost")
	require.ErrorIs(t, end("aY", "Y"), errUnordered)
	assert.Equal(t, "aZ", textOf(c))
}

func TestUnchangedObjectKeepsItsIdentity(t *testing.T) {
	c := listed(t, "a1 b2", "2")
	before := c.load()
	changed, err := c.replace(snapshot[item]{objects: items("a1 b2"), version: "3"}, before.updates)
	require.NoError(t, err)
	assert.False(t, changed)

	require.NoError(t, beginRead(c, true)("a1 b4", "4"))
	assert.Same(t, before.objects[0], c.load().objects[0])
	assert.Equal(t, items("a1 b2"), before.objects, "a caller's slice was modified")
}

func TestDeletionThatALiveReadFoundIsNotUndoneByTheWatch(t *testing.T) {
	w := New(Config[item]{
		Name:    "a",
		BuiltIn: true,
		Get:     func(context.Context) (item, error) { return nil, apierrors.NewNotFound(schema.GroupResource{}, "a") },
		List: func(context.Context, metav1.ListOptions) (runtime.Object, error) {
			return &metav1.PartialObjectMetadataList{ListMeta: metav1.ListMeta{ResourceVersion: "3"}}, nil
		},
	})
	w.handle(watch.Added, items("a1")[0])
	require.NoError(t, w.Refresh(t.Context()))
	w.handle(watch.Modified, items("a2")[0])
	_, presence := w.Get()
	assert.Equal(t, Absent, presence)
}

// A history is a cluster's states, by resource version, and the event that led to each.
type history struct {
	objects map[string]string
	states  []string
	events  []watch.Event
}

func (h *history) latest() int { return len(h.states) - 1 }

// change writes or deletes an object. The object z has each version, so that no two
// states are alike.
func (h *history) change(random *rand.Rand) {
	for _, name := range []string{string(rune('a' + random.IntN(3))), "z"} {
		word := name + strconv.Itoa(len(h.states))
		event := watch.Event{Type: watch.Modified, Object: items(word)[0]}
		if h.objects[name] != "" && name != "z" && random.IntN(2) == 0 {
			event.Type = watch.Deleted
			delete(h.objects, name)
		} else {
			h.objects[name] = word
		}
		h.events = append(h.events, event)
		h.states = append(h.states, strings.Join(slices.Sorted(maps.Values(h.objects)), " "))
	}
}

func TestCacheOnlyMovesForwardThroughStatesThatTheClusterHad(t *testing.T) {
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		h := &history{objects: map[string]string{"z": "z1"}, states: []string{"", "z1"}, events: make([]watch.Event, 2)}
		c := listed(t, "z1", "1")
		delivered, shown := 1, 1
		deliver := func() {
			delivered++
			event := h.events[delivered]
			c.apply(event.Object.(item), event.Type != watch.Deleted)
		}
		// Each function ends a read, and returns the least that the cache must then show.
		var reads []func() int

		for range 100 {
			atLeast := shown
			switch step := random.IntN(6); {
			case step == 0:
				h.change(random)
			case step == 1:
				end, began := beginRead(c, true), h.latest()
				reads = append(reads, func() int {
					answeredAt := began + random.IntN(h.latest()-began+1)
					require.NoError(t, end(h.states[answeredAt], strconv.Itoa(answeredAt)))
					return began
				})
			case step == 2 && len(reads) > 0:
				i := random.IntN(len(reads))
				atLeast = max(atLeast, reads[i]())
				reads = slices.Delete(reads, i, i+1)
			case step > 3 && delivered < h.latest():
				deliver()
			}
			shown = slices.Index(h.states, textOf(c))
			require.GreaterOrEqual(t, shown, atLeast, "seed %d: %q", seed, textOf(c))
		}
		for delivered < h.latest() {
			deliver()
		}
		require.Equal(t, h.states[h.latest()], textOf(c), "seed %d", seed)
	}
}
