package kubewatch_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"github.com/livecert/livecert/internal/engine/serving"
	"github.com/livecert/livecert/internal/kube/kubewatch"
	"github.com/livecert/livecert/provider"
)

// recorder is a provider.Notifier, and a pair of callbacks.
type recorder struct {
	mu      sync.Mutex
	health  []error
	changes int
}

func (r *recorder) Watching() { r.Failed(nil) }

func (r *recorder) Failed(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.health = append(r.health, err)
}

func (r *recorder) Changed() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.changes++
}

func (r *recorder) reports() []error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.health)
}

func (r *recorder) latest() error {
	reports := r.reports()
	return reports[len(reports)-1]
}

func (r *recorder) changeCount() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.changes
}

type running struct {
	*kubewatch.Watcher[*unstructured.Unstructured]
	*recorder
	stop func()
}

func run(t *testing.T, cfg thingConfig) running {
	t.Helper()
	r := &recorder{}
	cfg.OnChange, cfg.OnHealth = r.Changed, r.Failed
	w := kubewatch.New(cfg)
	return running{w, r, background(t, w.Run)}
}

func background(t *testing.T, run func(context.Context)) (stop func()) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	var done sync.WaitGroup
	done.Go(func() { run(ctx) })
	stop = func() {
		cancel()
		done.Wait()
	}
	t.Cleanup(stop)
	synctest.Wait()
	return stop
}

func (r running) version() string {
	if object, presence := r.Get(); presence == kubewatch.Present {
		return object.GetResourceVersion()
	}
	return "none"
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

var outages = map[string]struct {
	fault fault
	says  string
}{
	"refused":     {refused, "list thing ours: connection refused"},
	"black hole":  {blackHole, "list thing ours: no connection to the API server"},
	"throttled":   {throttled, "list thing ours: throttled (429)"},
	"unavailable": {unavailable, "list thing ours: the server is currently unable"},
}

func TestCurrentWithinFiveSecondsOfAnyOutage(t *testing.T) {
	lengths := []time.Duration{time.Millisecond, 45 * time.Second, 15 * time.Minute}
	for length := 1700 * time.Millisecond; length < 12*time.Second; length += 1700 * time.Millisecond {
		lengths = append(lengths, length)
	}
	for name, outage := range outages {
		for _, length := range lengths {
			t.Run(fmt.Sprint(name, " for ", length), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					server, cfg := startServer(t)
					w := run(t, watchable(t, cfg))
					pass(20 * time.Second)
					require.Equal(t, []error{nil}, w.reports())

					server.attempts.Store(0)
					server.set(outage.fault)
					server.version.Store(2)
					pass(length)
					require.Equal(t, "1", w.version())
					require.LessOrEqual(t, server.attempts.Load(), 8+int64(length/(2*time.Second)), "hammering")
					if length > 8*time.Second {
						require.ErrorContains(t, w.latest(), outage.says)
					}

					server.set(none)
					pass(5 * time.Second)
					require.Equal(t, "2", w.version())
					require.ErrorIs(t, w.reports()[1], provider.ErrWatchClosed)
					require.NoError(t, w.latest())
				})
			})
		}
	}
}

func TestStopsAtOnceInAnyOutage(t *testing.T) {
	for f := refused; f <= endsAtOnce; f++ {
		synctest.Test(t, func(t *testing.T) {
			server, cfg := startServer(t)
			server.set(f)
			w := run(t, watchable(t, cfg))
			pass(time.Minute)
			asked, reports := time.Now(), w.reports()
			w.stop()
			require.Zero(t, time.Since(asked), "fault %d", f)
			require.Equal(t, reports, w.reports(), "stopping is no failure")
		})
	}
}

func TestQuietAtRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, cfg := startServer(t)
		w := run(t, watchable(t, cfg))
		pass(25 * time.Minute) // The server ends a watch after 5 to 10.
		require.Equal(t, []error{nil}, w.reports())
		require.Equal(t, 1, w.changeCount())
		require.Equal(t, "1", w.version())
		require.LessOrEqual(t, server.attempts.Load(), int64(60))
		require.Equal(t, 2*time.Second, cfg.Timeout, "the caller's config is left alone")
	})
}

func TestUnreadUntilTheServerAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, cfg := startServer(t)
		server.set(hung)
		w := run(t, watchable(t, cfg))
		pass(59 * time.Second)
		_, presence := w.Get()
		require.Equal(t, kubewatch.Unread, presence)
		require.Zero(t, w.changeCount())
		require.EqualError(t, w.latest(), "list thing ours: no answer from the API server within 10s")
		require.Equal(t, w.latest(), w.Err())

		server.set(none)
		pass(2 * time.Second)
		require.EqualError(t, w.reports()[1], "list thing ours: no answer from the API server within 1m0s")
		require.Equal(t, "1", w.version())
		require.NoError(t, w.Err())
	})
}

func TestSlowServerIsReportedAndWaitedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, cfg := startServer(t)
		server.set(slow)
		w := run(t, watchable(t, cfg))
		pass(10 * time.Second)
		require.EqualError(t, w.latest(), "list thing ours: no answer from the API server within 10s")
		pass(time.Second)
		require.Equal(t, "1", w.version())
		pass(11 * time.Second)
		require.NoError(t, w.latest())
		require.True(t, w.IsWatching())
	})
}

func TestOnlyALastingDenialIsAMissingPermission(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, cfg := startServer(t)
		w := run(t, watchable(t, cfg))
		for range 3 {
			server.set(denied)
			pass(8 * time.Second)
			require.True(t, apierrors.IsForbidden(w.latest()), w.latest())
			server.set(none)
			pass(5 * time.Second)
			require.NoError(t, w.latest())
		}
		for _, err := range w.reports() {
			require.NotEqual(t, provider.ReasonPermissionMissing, serving.ReasonOf(err, provider.ReasonWatchFailed))
		}

		server.set(denied)
		pass(20 * time.Second)
		require.Equal(t, provider.ReasonPermissionMissing, serving.ReasonOf(w.latest(), provider.ReasonWatchFailed))
	})
}

func TestResourceThatIsNotInstalled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, cfg := startServer(t)
		server.set(notInstalled)
		builtIn := watchable(t, cfg)
		builtIn.BuiltIn = true
		custom, core := run(t, watchable(t, cfg)), run(t, builtIn)
		pass(10 * time.Minute)

		_, presence := custom.Get()
		require.Equal(t, kubewatch.Absent, presence)
		require.Equal(t, 1, custom.changeCount())
		_, presence = core.Get()
		require.Equal(t, kubewatch.Unread, presence)
		require.True(t, apierrors.IsNotFound(core.latest()), core.latest())

		server.set(none)
		pass(5 * time.Second)
		require.Equal(t, "1", custom.version())
		require.Equal(t, []error{nil}, custom.reports())
	})
}

func TestWatchThatDeliversNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, cfg := startServer(t)
		w := run(t, watchable(t, cfg))
		server.version.Store(2)
		pass(40 * time.Second)
		require.Equal(t, "2", w.version())
		require.ErrorIs(t, w.reports()[1], provider.ErrWatchClosed)
		require.ErrorContains(t, w.reports()[1], "did not deliver a change")
		require.NoError(t, w.latest())
	})
}

func TestWatchesThatEndAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, cfg := startServer(t)
		server.set(endsAtOnce)
		w := run(t, watchable(t, cfg))
		require.Equal(t, []error{nil}, w.reports(), "one is no error")
		pass(time.Minute)
		require.ErrorIs(t, w.latest(), provider.ErrWatchClosed)
		require.LessOrEqual(t, server.attempts.Load(), int64(70), "hammering")
	})
}

func TestPlainClientReportsAnOutageButNoRoutineEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, cfg := startServer(t)
		cfg.Timeout = 0
		w := run(t, configFor(t, cfg))
		pass(25 * time.Minute)
		require.Equal(t, []error{nil}, w.reports())

		server.set(refused)
		pass(time.Minute)
		require.EqualError(t, w.latest(), "list thing ours: connection refused")
		server.set(none)
		pass(5 * time.Second)
		require.NoError(t, w.latest())
	})
}

func TestHonoursRetryAfter(t *testing.T) {
	for name, test := range map[string]struct {
		client func(*testing.T, *rest.Config) thingConfig
		// perMinute is the most requests. A plain client waits and retries by itself,
		// and so is given up and started again each minute.
		perMinute int64
		says      string
	}{
		"own":   {watchable, 2, "throttled (429)"},
		"plain": {configFor, 3, "no answer from the API server"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server, cfg := startServer(t)
				cfg.Timeout = 0
				server.retryAfter.Store(30)
				server.set(throttled)
				w := run(t, test.client(t, cfg))
				pass(10 * time.Minute)
				require.LessOrEqual(t, server.attempts.Load(), 2+10*test.perMinute, "the dial and the first request are extra")
				require.ErrorContains(t, w.latest(), test.says)

				server.set(none)
				pass(33 * time.Second)
				require.NoError(t, w.latest())
			})
		})
	}
}

func TestAbsurdRetryAfterIsCapped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, cfg := startServer(t)
		server.retryAfter.Store(1 << 40)
		server.set(throttled)
		w := run(t, watchable(t, cfg))
		server.set(none)
		pass(6 * time.Minute)
		require.Equal(t, "1", w.version())
	})
}

func TestFailedProbeKeepsTheWatch(t *testing.T) {
	for f, says := range map[fault]string{throttled: "throttled (429)", unavailable: "currently unable", hung: "no answer"} {
		synctest.Test(t, func(t *testing.T) {
			server, cfg := startServer(t)
			w := run(t, watchable(t, cfg))
			server.attempts.Store(0)
			server.setGently(f)
			// The whole test stays under five minutes, after which a watch may end in good order.
			pass(3 * time.Minute)
			require.ErrorContains(t, w.latest(), says)
			require.LessOrEqual(t, server.attempts.Load(), int64(6), "no more than at rest")

			server.set(none)
			require.True(t, w.IsWatching())
			pass(100 * time.Second) // A request that hangs is given up after a minute.
			require.NoError(t, w.latest())
			require.Equal(t, int64(1), server.watches.Load())
		})
	}
}

func TestExpiredResumeIsAnOverflowOnlyIfSomethingChanged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, restConfig := startServer(t)
		server.set(expiring)
		cfg := watchable(t, restConfig)
		cfg.ProbeInterval = 24 * time.Hour
		w := run(t, cfg)
		pass(time.Hour)
		require.Greater(t, server.watches.Load(), int64(5))
		require.Equal(t, []error{nil}, w.reports())

		server.version.Store(2)
		pass(10 * time.Minute)
		require.Equal(t, "2", w.version())
		require.ErrorIs(t, w.reports()[1], provider.ErrOverflow)
		require.NoError(t, w.latest())
	})
}
