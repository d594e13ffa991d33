package inject_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/kube/inject"
)

// A wire takes a second for each write, and keeps the order in which they began.
type wire struct {
	mu             sync.Mutex
	sent           []string
	inFlight, peak int
}

func (w *wire) write(object, content string) inject.Write {
	return inject.Write{Object: object, Queue: "things", Send: func(context.Context) error {
		w.mu.Lock()
		w.sent = append(w.sent, object+content)
		w.inFlight++
		w.peak = max(w.peak, w.inFlight)
		w.mu.Unlock()
		time.Sleep(time.Second)
		w.mu.Lock()
		defer w.mu.Unlock()
		w.inFlight--
		return nil
	}}
}

func (w *wire) writes(n int) []inject.Write {
	writes := make([]inject.Write, n)
	for i := range writes {
		writes[i] = w.write(fmt.Sprintf("%03d", i), "")
	}
	return writes
}

func TestWritesAreBoundedAndInRandomOrder(t *testing.T) {
	withCaller(t, func(t *testing.T, c *caller) {
		var w wire
		c.need(w.writes(100)...)
		require.True(t, c.HasBacklog())
		pass(26 * time.Second)
		assert.Equal(t, 4, w.peak)
		assert.Len(t, w.sent, 100)
		assert.Len(t, slices.Compact(slices.Sorted(slices.Values(w.sent))), 100)
		assert.False(t, slices.IsSorted(w.sent[10:]), "replicas would all take the same order")
	})
}

func TestQueuedWriteIsReplacedOrDropped(t *testing.T) {
	withCaller(t, func(t *testing.T, c *caller) {
		var w wire
		c.need(w.writes(4)...)
		pass(500 * time.Millisecond)

		var isOutdated atomic.Bool
		outdated := w.write("outdated", "")
		outdated.Outdated = isOutdated.Load
		unprepared := w.write("unprepared", "")
		c.need(outdated, unprepared, w.write("needless", ""), w.write("replaced", " 1"))
		unprepared.Prepare = func(*inject.Write) bool { return false }
		c.need(unprepared, w.write("replaced", " 2"))
		waited, _ := c.Waiting("replaced")
		assert.Greater(t, waited, 400*time.Millisecond, "the queue stands still")

		isOutdated.Store(true)
		c.drop("needless")
		pass(time.Minute)
		assert.Equal(t, []string{"replaced 2"}, w.sent[4:])
	})
}

func TestWritesThatKeepHangingHoldUpNoOtherOfTheirResource(t *testing.T) {
	withCaller(t, func(t *testing.T, c *caller) {
		for i := range 10 {
			c.need(inject.Write{Object: fmt.Sprint(i), Queue: "things", Send: hang})
		}
		pass(10 * time.Minute)
		var w wire
		c.need(w.write("repair", ""))
		pass(2 * time.Second)
		assert.Equal(t, []string{"repair"}, w.sent)
	})
}
