package inject_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/kube/inject"
	"github.com/livecert/livecert/internal/kube/target"
)

// A wire takes a second for each write, and keeps the order in which they began.
type wire struct {
	mu             sync.Mutex
	sent           []string
	inFlight, peak int
}

func (w *wire) write(object, content string) inject.Write {
	return inject.Write{Object: object, Version: "1", Queue: "things", Send: func(context.Context) error {
		w.mu.Lock()
		w.sent, w.inFlight = append(w.sent, object+content), w.inFlight+1
		w.peak = max(w.peak, w.inFlight)
		w.mu.Unlock()
		time.Sleep(time.Second)
		w.mu.Lock()
		defer w.mu.Unlock()
		w.inFlight--
		return nil
	}}
}

func TestWritesAreBoundedAndInRandomOrder(t *testing.T) {
	withCaller(t, func(t *testing.T, c *caller) {
		var w wire
		var objects []string
		for i := range 100 {
			objects = append(objects, fmt.Sprintf("%03d", i))
			c.Offer(t.Context(), w.write(objects[i], ""))
		}
		c.Wait()
		assert.Equal(t, 4, w.peak)
		assert.ElementsMatch(t, objects, w.sent)
		assert.False(t, slices.IsSorted(w.sent[10:]), "replicas would all take the same order")
	})
}

func TestQueuedWriteIsReplacedOrDropped(t *testing.T) {
	withCaller(t, func(t *testing.T, c *caller) {
		var w wire
		for i := range 4 {
			c.Offer(t.Context(), w.write(strconv.Itoa(i), ""))
		}
		time.Sleep(500 * time.Millisecond)

		var isOutdated atomic.Bool
		outdated := w.write("outdated", "")
		outdated.Outdated = isOutdated.Load
		for _, write := range []inject.Write{outdated, w.write("needless", ""), w.write("replaced", " 1"), w.write("replaced", " 2")} {
			c.Offer(t.Context(), write)
		}
		assert.Greater(t, c.Waiting("replaced"), 400*time.Millisecond, "the queue stands still")
		isOutdated.Store(true)
		c.Idle("needless")
		c.Wait()
		assert.Equal(t, []string{"replaced 2"}, w.sent[4:])
	})
}

func TestWritesThatKeepHangingHoldUpNoOtherOfTheirResource(t *testing.T) {
	withCaller(t, func(t *testing.T, c *caller) {
		hang := func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }
		for range 2 {
			time.Sleep(5 * time.Minute)
			for i := range 10 {
				c.Offer(t.Context(), inject.Write{Object: strconv.Itoa(i), Queue: "things", Send: hang})
			}
		}
		time.Sleep(time.Second)
		var w wire
		c.Offer(t.Context(), w.write("repair", ""))
		synctest.Wait()
		assert.Equal(t, []string{"repair"}, w.sent)
	})
}

func TestCallerRestsOnlyWhileWritesAreQueued(t *testing.T) {
	withCaller(t, func(t *testing.T, c *caller) {
		rest := func(took time.Duration) time.Duration {
			began := time.Now()
			c.Rest(t.Context(), took)
			return time.Since(began)
		}
		var w wire
		c.Offer(t.Context(), w.write("alone", ""))
		assert.Zero(t, rest(time.Second))
		for i := range 100 {
			c.Offer(t.Context(), w.write(strconv.Itoa(i), ""))
		}
		assert.Equal(t, 40*time.Millisecond, rest(10*time.Millisecond))
		assert.Equal(t, time.Second, rest(time.Hour))
	})
}

var errChanged = errors.Join(target.ErrChanged, errConflict)

func TestLostRaceIsNoErrorHoweverTheWatchLags(t *testing.T) {
	withCaller(t, func(t *testing.T, c *caller) {
		for began := time.Now(); time.Since(began) < time.Minute; {
			c.write(errChanged)
			require.NoError(t, c.Err("x"))
		}
		assert.InDelta(t, 60/5, c.sent, 1)
	})
}

// offer sends write on a new version, and has it answered with answer.
func (c *caller) offer(write inject.Write, answer error) {
	time.Sleep(3 * time.Second)
	c.version++
	write.Object, write.Version, write.Send = "x", strconv.Itoa(c.version), func(context.Context) error { return answer }
	c.Offer(c.t.Context(), write)
	synctest.Wait()
}

func TestOnlyRacesLostToOthersAreAFight(t *testing.T) {
	withCaller(t, func(t *testing.T, c *caller) {
		for range 50 {
			c.offer(inject.Write{LastWriter: target.FieldManager}, errChanged)
			require.NoError(t, c.Err("x"))
		}
		for range 10 {
			c.offer(inject.Write{LastWriter: "busybody"}, errChanged)
		}
		require.ErrorContains(t, c.Err("x"), `before they land: the last to write it was the field manager "busybody"`)
	})
}

func TestFightNamesOnlyTheLatestRivals(t *testing.T) {
	withCaller(t, func(t *testing.T, c *caller) {
		for range 8 {
			c.offer(inject.Write{Rivals: []string{"helm", "argo\ncd", "helm"}}, nil)
		}
		require.EqualError(t, c.Err("x"), `another writer keeps undoing our writes: the field manager "argo\ncd" "helm"`)
		c.offer(inject.Write{}, nil)
		require.ErrorContains(t, c.Err("x"), "no other field manager owns the field")
	})
}
