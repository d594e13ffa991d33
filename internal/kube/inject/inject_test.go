package inject_test

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/livecert/livecert/internal/kube/inject"
)

// A caller offers its writer one object's write whenever it is woken.
type caller struct {
	*inject.Writer
	t       *testing.T
	woken   chan struct{}
	version int
	sent    int
}

func withCaller(t *testing.T, test func(*testing.T, *caller)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		c := &caller{t: t, woken: make(chan struct{}, 1)}
		c.Writer = inject.NewWriter(func() {
			select {
			case c.woken <- struct{}{}:
			default:
			}
		})
		defer c.Wait()
		test(t, c)
	})
}

// write waits for its turn, and for the answer.
func (c *caller) write(answer error) {
	version := strconv.Itoa(c.version)
	for !c.Due("x", version) {
		<-c.woken
	}
	c.Start(c.t.Context(), inject.Write{Object: "x", Version: version, Send: func(context.Context) error { return answer }})
	synctest.Wait()
	c.sent++
}

func (c *caller) repair() {
	c.version++
	c.write(nil)
}

var errConflict = apierrors.NewConflict(corev1.Resource("secrets"), "x", errors.New("changed"))

func TestFightIsThrottledAndReported(t *testing.T) {
	withCaller(t, func(t *testing.T, c *caller) {
		for began := time.Now(); time.Since(began) < time.Minute; {
			c.repair()
		}
		assert.InDelta(t, 5+60/0.7, c.sent, 3)
		require.ErrorIs(t, c.Err("x"), inject.ErrFight)
		time.Sleep(time.Minute)
		require.NoError(t, c.Err("x"))
	})
}

func TestSlowFightIsReportedButRotationsAreNot(t *testing.T) {
	withCaller(t, func(t *testing.T, c *caller) {
		for range 20 {
			c.Progress()
			c.repair()
			require.NoError(t, c.Err("x"))
		}
		for range 7 {
			require.NoError(t, c.Err("x"))
			time.Sleep(10 * time.Minute)
			c.repair()
		}
		require.ErrorIs(t, c.Err("x"), inject.ErrFight)
	})
}

func TestFailureBacksOffUntilNoWriteIsNeeded(t *testing.T) {
	withCaller(t, func(t *testing.T, c *caller) {
		for began := time.Now(); time.Since(began) < time.Minute; c.version++ {
			c.write(errors.New("denied"))
		}
		assert.InDelta(t, 35, c.sent, 2)
		require.EqualError(t, c.Err("x"), "denied")
		c.Idle("x")
		require.NoError(t, c.Err("x"))
		assert.True(t, c.Due("x", strconv.Itoa(c.version)))
	})
}

func TestBestEffortWriteLeavesNoError(t *testing.T) {
	withCaller(t, func(t *testing.T, c *caller) {
		denied := errors.New("denied")
		c.write(denied)
		time.Sleep(time.Second)
		c.Start(t.Context(), inject.Write{Object: "x", Version: "0", BestEffort: true, Send: func(context.Context) error { return denied }})
		synctest.Wait()
		require.NoError(t, c.Err("x"))
		assert.False(t, c.Due("x", "0"), "it still backs off")
	})
}

func TestConflictIsReportedOnlyIfItLasts(t *testing.T) {
	withCaller(t, func(t *testing.T, c *caller) {
		began := time.Now()
		for c.Err("x") == nil {
			c.write(errConflict)
		}
		assert.WithinRange(t, time.Now(), began.Add(5*time.Second), began.Add(8*time.Second), "a cache may lag")

		c.Idle("x")
		for c.sent = 0; c.Err("x") == nil; c.version++ {
			c.write(errConflict)
		}
		require.ErrorContains(t, c.Err("x"), "before they land")
		assert.Equal(t, 11, c.sent)
	})
}

func TestWriteOutlastsAdmissionAndHoldsUpNoOther(t *testing.T) {
	withCaller(t, func(t *testing.T, c *caller) {
		c.Start(t.Context(), inject.Write{Object: "hanging", Send: func(ctx context.Context) error {
			<-ctx.Done()
			return ctx.Err()
		}})
		c.repair()
		time.Sleep(35 * time.Second)
		require.False(t, c.Due("hanging", "newer"))
		require.NoError(t, c.Err("hanging"))
		time.Sleep(10 * time.Second)
		require.ErrorIs(t, c.Err("hanging"), context.DeadlineExceeded)
	})
}
