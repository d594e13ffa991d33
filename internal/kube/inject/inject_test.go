package inject_test

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/livecert/livecert/internal/kube/inject"
	"github.com/livecert/livecert/internal/kube/kubeclient"
	"github.com/livecert/livecert/internal/kube/target"
)

var (
	errConflict = apierrors.NewConflict(corev1.Resource("secrets"), "x", errors.New("changed"))
	errChanged  = errors.Join(kubeclient.ErrChanged, errConflict)
)

// A caller runs a writer. It needs each write until one is accepted.
type caller struct {
	*inject.Writer

	mu      sync.Mutex
	needed  map[string]inject.Write
	version int
	sent    int
	plans   int
}

func withCaller(t *testing.T, test func(*testing.T, *caller)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, startCaller(t, inject.NewWriter(nil, nil))) })
}

func startCaller(t *testing.T, writer *inject.Writer) *caller {
	c := &caller{Writer: writer, needed: map[string]inject.Write{}}
	var running sync.WaitGroup
	running.Go(func() { c.Run(t.Context(), c.plan) })
	t.Cleanup(running.Wait)
	return c
}

func (c *caller) plan(ctx context.Context) time.Duration {
	c.mu.Lock()
	c.plans++
	writes := slices.Collect(maps.Values(c.needed))
	c.mu.Unlock()
	c.Sync(ctx, writes)
	return 24 * time.Hour
}

// need asks for writes, each on a new version, and lets the writer start on them.
func (c *caller) need(writes ...inject.Write) {
	c.mu.Lock()
	for _, write := range writes {
		c.version++
		write.Version = strconv.Itoa(c.version)
		send := write.Send
		write.Send = func(ctx context.Context) error {
			err := send(ctx)
			c.mu.Lock()
			defer c.mu.Unlock()
			c.sent++
			if err == nil {
				delete(c.needed, write.Object)
			}
			return err
		}
		c.needed[write.Object] = write
	}
	c.mu.Unlock()
	c.Wake()
	synctest.Wait()
}

func (c *caller) drop(object string) {
	c.mu.Lock()
	delete(c.needed, object)
	c.mu.Unlock()
	c.need()
}

// counts returns the writes that were answered and the plans that were made since the
// last call, and the writes that are still needed.
func (c *caller) counts() (sent, plans, needed int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	sent, plans = c.sent, c.plans
	c.sent, c.plans = 0, 0
	return sent, plans, len(c.needed)
}

func (c *caller) takeSent() int {
	sent, _, _ := c.counts()
	return sent
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// answered returns a write to the object x.
func answered(answer error) inject.Write {
	return inject.Write{Object: "x", Send: func(context.Context) error { return answer }}
}

func hang(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestNothingRunsAtRest(t *testing.T) {
	withCaller(t, func(t *testing.T, c *caller) {
		c.need(answered(nil))
		require.Equal(t, 1, c.takeSent())
		pass(time.Hour)
		_, plans, _ := c.counts()
		assert.Zero(t, plans)
	})
}

func TestFightIsThrottledAndReportedUntilItEnds(t *testing.T) {
	withCaller(t, func(t *testing.T, c *caller) {
		for range 600 {
			c.need(answered(nil))
			pass(100 * time.Millisecond)
		}
		assert.InDelta(t, 5+60/0.7, c.takeSent(), 3)
		require.ErrorIs(t, c.Err("x"), target.ErrFight)

		pass(time.Second)
		c.counts()
		pass(time.Minute)
		require.NoError(t, c.Err("x"))
		_, plans, _ := c.counts()
		assert.Positive(t, plans, "the caller must hear of the end")
	})
}

func TestSlowFightIsReportedButRotationsAreNot(t *testing.T) {
	withCaller(t, func(t *testing.T, c *caller) {
		for range 20 {
			c.Progress()
			c.need(answered(nil))
			require.NoError(t, c.Err("x"))
		}
		for range 7 {
			require.NoError(t, c.Err("x"))
			pass(10 * time.Minute)
			c.need(answered(nil))
		}
		require.ErrorIs(t, c.Err("x"), target.ErrFight)
	})
}

func TestFightNamesOnlyTheLatestRivals(t *testing.T) {
	withCaller(t, func(t *testing.T, c *caller) {
		repair := answered(nil)
		repair.Rivals = []string{"helm", "argo\ncd", "helm"}
		for range 8 {
			pass(3 * time.Second)
			c.need(repair)
		}
		require.EqualError(t, c.Err("x"), `another writer keeps undoing our writes: the field manager "argo\ncd" "helm"`)
		c.need(answered(nil))
		require.ErrorContains(t, c.Err("x"), "no other field manager owns the field")
	})
}

func TestOnlyRacesLostToOthersAreAFight(t *testing.T) {
	withCaller(t, func(t *testing.T, c *caller) {
		loseTo := func(winner string, times int) {
			write := answered(errChanged)
			write.LastWriter = winner
			for range times {
				pass(3 * time.Second)
				c.need(write)
			}
		}
		loseTo(target.FieldManager, 50)
		loseTo("busybody", 9)
		require.NoError(t, c.Err("x"))
		loseTo("busybody", 1)
		require.ErrorContains(t, c.Err("x"), `before they land: the last to write it was the field manager "busybody"`)
	})
}

func TestFailureBacksOffUntilNoWriteIsNeeded(t *testing.T) {
	withCaller(t, func(t *testing.T, c *caller) {
		for range 600 {
			c.need(answered(errors.New("broken")))
			pass(100 * time.Millisecond)
		}
		assert.InDelta(t, 35, c.takeSent(), 2)
		require.EqualError(t, c.Err("x"), "broken")

		c.drop("x")
		require.NoError(t, c.Err("x"))
		c.need(answered(nil))
		assert.Equal(t, 1, c.takeSent())
	})
}

func TestBestEffortWriteBacksOffButLeavesNoError(t *testing.T) {
	withCaller(t, func(t *testing.T, c *caller) {
		write := answered(errors.New("broken"))
		c.need(write)
		write.BestEffort = true
		c.need(write)
		pass(time.Minute)
		require.NoError(t, c.Err("x"))
		assert.InDelta(t, 35, c.takeSent(), 2)
	})
}

func TestConflictIsReportedOnlyIfItLasts(t *testing.T) {
	withCaller(t, func(t *testing.T, c *caller) {
		c.need(answered(errConflict))
		pass(4900 * time.Millisecond)
		require.NoError(t, c.Err("x"), "a cache may lag")
		pass(3 * time.Second)
		require.True(t, apierrors.IsConflict(c.Err("x")))
	})
}

func TestLostRaceIsNoErrorHoweverTheWatchLags(t *testing.T) {
	withCaller(t, func(t *testing.T, c *caller) {
		c.need(answered(errChanged))
		pass(time.Minute)
		require.NoError(t, c.Err("x"))
		assert.InDelta(t, 60/5, c.takeSent(), 1)
	})
}

func TestWriteOutlastsAdmissionAndHoldsUpNoOther(t *testing.T) {
	withCaller(t, func(t *testing.T, c *caller) {
		c.need(inject.Write{Object: "hanging", Send: hang})
		c.need(answered(nil))
		require.Equal(t, 1, c.takeSent())
		pass(35 * time.Second)
		require.NoError(t, c.Err("hanging"))
		pass(10 * time.Second)
		require.ErrorIs(t, c.Err("hanging"), context.DeadlineExceeded)
	})
}

func TestWriteIsSentOnlyOnceItIsPrepared(t *testing.T) {
	withCaller(t, func(t *testing.T, c *caller) {
		write := answered(nil)
		write.Prepare = func(*inject.Write) bool { return false }
		c.need(write)
		pass(time.Minute)
		require.Zero(t, c.takeSent())
		write.Prepare = func(*inject.Write) bool { return true }
		c.need(write)
		assert.Equal(t, 1, c.takeSent())
	})
}
