package kubewatch_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/kubewatch"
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
