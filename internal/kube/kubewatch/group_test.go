package kubewatch_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/kube/kubewatch"
	"github.com/livecert/livecert/provider"
)

func addServer(t *testing.T, g *kubewatch.Group, description string) *faultyServer {
	t.Helper()
	server, restConfig := startServer(t)
	cfg := watchable(t, restConfig)
	cfg.Description = description
	kubewatch.Add(g, cfg)
	return server
}

func runGroup(t *testing.T, g *kubewatch.Group) *recorder {
	t.Helper()
	heard := &recorder{}
	background(t, func(ctx context.Context) { g.Run(ctx, heard) })
	return heard
}

func TestGroupIsHealthyOnlyWhenAllAre(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var g kubewatch.Group
		a, b := addServer(t, &g, "a"), addServer(t, &g, "b")
		heard := runGroup(t, &g)
		require.Equal(t, []error{nil}, heard.reports())
		require.Zero(t, heard.changeCount(), "nothing is announced half read")

		a.set(refused)
		b.set(refused)
		pass(time.Minute)
		require.EqualError(t, heard.latest(), "list a: connection refused\nlist b: connection refused")
		closes := 0
		for _, err := range heard.reports() {
			if errors.Is(err, provider.ErrWatchClosed) {
				closes++
			}
		}
		require.Equal(t, 2, closes, "each close counts once")

		a.version.Store(2)
		a.set(none)
		pass(10 * time.Second)
		require.Equal(t, 1, heard.changeCount())
		require.EqualError(t, heard.latest(), "list b: connection refused")

		b.set(none)
		pass(5 * time.Second)
		require.NoError(t, heard.latest())
	})
}

func TestGroupDoesNotWaitForAHungMember(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var g kubewatch.Group
		addServer(t, &g, "quick")
		addServer(t, &g, "hung").set(hung)
		heard := runGroup(t, &g)
		pass(3 * time.Second)
		require.Equal(t, 1, heard.changeCount())
		require.Empty(t, heard.reports())
	})
}

func TestGroupKeepsAMembersOwnCallbacks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, restConfig := startServer(t)
		cfg, own := watchable(t, restConfig), &recorder{}
		cfg.OnChange, cfg.OnHealth = own.Changed, own.Failed
		var g kubewatch.Group
		kubewatch.Add(&g, cfg)
		runGroup(t, &g)
		require.Equal(t, 1, own.changeCount())
		require.Equal(t, []error{nil}, own.reports())
	})
}

func TestEmptyGroupIsHealthy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		require.Equal(t, []error{nil}, runGroup(t, &kubewatch.Group{}).reports())
	})
}

// largeGroup has a client of its own if qps is zero, and else a plain one.
func largeGroup(t *testing.T, size int, qps float32) (*faultyServer, *recorder) {
	t.Helper()
	server, restConfig := startServer(t)
	restConfig.QPS, restConfig.Timeout = -1, 0
	client := watchable
	if qps > 0 {
		restConfig.QPS, client = qps, configFor
	}
	var g kubewatch.Group
	cfg := client(t, restConfig)
	for i := range size {
		cfg.Description = fmt.Sprint("thing ", i)
		kubewatch.Add(&g, cfg)
	}
	return server, runGroup(t, &g)
}

func TestGroupLoadsAsFastAsItsLimiterAllows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, heard := largeGroup(t, 120, 5)
		pass((120-10)*time.Second/5 + time.Millisecond) // The limiter's burst is 10.
		require.Equal(t, []error{nil}, heard.reports())

		server.attempts.Store(0)
		pass(4 * time.Minute)
		require.Equal(t, []error{nil}, heard.reports())
		require.LessOrEqual(t, server.attempts.Load(), int64(4*60+10), "probes leave the limiter to its other users")
	})
}

func TestLargeGroupTellsAnOutageInAFewTexts(t *testing.T) {
	for _, f := range []fault{refused, throttled} {
		synctest.Test(t, func(t *testing.T) {
			server, heard := largeGroup(t, 100, 0)
			pass(time.Minute)
			server.set(f)
			pass(10 * time.Second)
			require.Regexp(t, `^list thing \d+: .+ \(and the same for others\)$`, heard.latest().Error())
			server.set(none)
			pass(5 * time.Second)
			require.NoError(t, heard.latest())

			texts := map[string]bool{}
			for _, err := range heard.reports() {
				texts[fmt.Sprint(err)] = true
			}
			require.LessOrEqual(t, len(texts), 20, texts)
		})
	}
}
