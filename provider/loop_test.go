package provider_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/testing/conformance"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
)

// scripted is a memory source with either method replaced.
type scripted struct {
	*memory
	load  func(context.Context) (provider.Content, error)
	watch func(context.Context, provider.Notifier) error
}

func (s scripted) Load(ctx context.Context) (provider.Content, error) {
	if s.load != nil {
		return s.load(ctx)
	}
	return s.memory.Load(ctx)
}

func (s scripted) Watch(ctx context.Context, n provider.Notifier) error {
	if s.watch != nil {
		return s.watch(ctx, n)
	}
	return s.memory.Watch(ctx, n)
}

func newLeaf() *testcerts.Cert { return testcerts.SelfSigned(testcerts.Spec{Hosts: []string{host}}) }

// backOff is the pause after each failure in a row.
func backOff() []time.Duration {
	const ms = time.Millisecond
	return []time.Duration{100 * ms, 200 * ms, 400 * ms, 800 * ms, 1600 * ms, 3200 * ms, 6400 * ms, 10000 * ms, 10000 * ms}
}

// requirePauses checks that count goes up by one after each pause, and no sooner.
func requirePauses(t *testing.T, pauses []time.Duration, count func() int) {
	t.Helper()
	for _, pause := range pauses {
		before := count()
		advance(pause - time.Nanosecond)
		require.Equal(t, before, count(), "before a pause of %s was over", pause)
		advance(time.Nanosecond)
		require.Equal(t, before+1, count(), "after a pause of %s", pause)
	}
}

func TestOrderOfReads(t *testing.T) {
	bubble(t, "the first read waits for the watch", func(t *testing.T) {
		cert := newLeaf()
		m := newMemory("m", cert)
		p := unstarted(t, scripted{memory: m, watch: func(ctx context.Context, n provider.Notifier) error {
			time.Sleep(30 * time.Second)
			return m.Watch(ctx, n)
		}})
		settled(t, p)
		advance(29 * time.Second)
		assert.Zero(t, m.loadCount())
		advance(time.Second)
		requireAnswer(t, p, cert)
		advance(time.Hour)
		assert.Equal(t, 1, m.loadCount(), "nothing is read without a reason")
	})

	bubble(t, "a watch that fails does not hold back the read", func(t *testing.T) {
		cert, denied := newLeaf(), errors.New("denied")
		p := unstarted(t, scripted{memory: newMemory("m", cert), watch: func(ctx context.Context, n provider.Notifier) error {
			n.Failed(denied)
			<-ctx.Done()
			return nil
		}})
		settled(t, p)
		requireAnswer(t, p, cert)
		require.NoError(t, p.Ready(nil))
		require.ErrorIs(t, p.Snapshot().WatchErr, denied)
		assert.Equal(t, provider.Counts{Reloads: 1, OtherWatchErrors: 1}, p.Snapshot().Counts)
	})

	bubble(t, "a slow old read cannot land last, and a burst is one read", func(t *testing.T) {
		m := newMemory("m", newLeaf())
		var reading atomic.Int32
		release := make(chan struct{})
		m.afterLoad = func() {
			assert.EqualValues(t, 1, reading.Add(1), "reads overlap")
			<-release
			reading.Add(-1)
		}
		p := unstarted(t, m)
		settled(t, p)
		var last *testcerts.Cert
		for range 5 {
			last = newLeaf()
			m.set(last)
		}
		go func() { assert.NoError(t, p.Reload(t.Context())) }()
		synctest.Wait()
		assert.Equal(t, 1, m.loadCount())

		close(release)
		synctest.Wait()
		requireAnswer(t, p, last)
		assert.Equal(t, 3, m.loadCount(), "the first, Reload's, and one for the burst")
	})
}

func TestRetries(t *testing.T) {
	bubble(t, "a failed read backs off, and success resets that", func(t *testing.T) {
		m := newMemory("m", newLeaf())
		p := unstarted(t, m)
		settled(t, p)
		for range 2 {
			m.fail(errors.New("sealed"))
			synctest.Wait()
			requirePauses(t, backOff(), m.loadCount)

			n := m.swapNotifier(nil)
			m.fail(nil)
			m.swapNotifier(n)
			advance(10 * time.Second)
			require.NoError(t, p.Snapshot().LoadErr, "a retry needs no notification")
		}
		assert.Equal(t, provider.Counts{Reloads: 1, LoadErrors: 20}, p.Snapshot().Counts)
	})

	bubble(t, "a change does not wait for the back-off", func(t *testing.T) {
		m := newMemory("m")
		p := unstarted(t, m)
		settled(t, p)
		advance(time.Minute)
		cert := newLeaf()
		m.set(cert)
		synctest.Wait()
		requireAnswer(t, p, cert)
	})

	bubble(t, "the loop retries a failed Reload", func(t *testing.T) {
		m := newMemory("m", newLeaf())
		p := unstarted(t, m)
		settled(t, p)
		m.swapNotifier(nil)
		sealed := errors.New("sealed")
		m.fail(sealed)
		require.ErrorIs(t, p.Reload(t.Context()), sealed)
		m.fail(nil)
		advance(time.Second)
		require.NoError(t, p.Snapshot().LoadErr)
	})

	bubble(t, "a watch that ends is restarted with back-off", func(t *testing.T) {
		m, reset := newMemory("m", newLeaf()), errors.New("connection reset")
		var watches atomic.Int32
		var healthy atomic.Bool
		p := unstarted(t, scripted{memory: m, watch: func(ctx context.Context, n provider.Notifier) error {
			if watches.Add(1); healthy.Load() {
				return m.Watch(ctx, n)
			}
			return reset
		}})
		count := func() int { return int(watches.Load()) }
		settled(t, p)
		requirePauses(t, backOff(), count)
		require.ErrorIs(t, p.Snapshot().WatchErr, provider.ErrWatchClosed)
		require.ErrorIs(t, p.Snapshot().WatchErr, reset)
		assert.EqualValues(t, 10, p.Snapshot().Counts.WatchCloses)

		healthy.Store(true)
		advance(time.Minute)
		require.NoError(t, p.Snapshot().WatchErr)

		m.closeWatch(func() {})
		synctest.Wait()
		inTheGap := newLeaf()
		m.set(inTheGap)
		requirePauses(t, backOff()[:1], count)
		requireAnswer(t, p, inTheGap)
	})
}

func TestStalls(t *testing.T) {
	bubble(t, "a silent watch is reported, and the source is read anyway", func(t *testing.T) {
		cert := newLeaf()
		m := newMemory("m", cert)
		p := unstarted(t, scripted{memory: m, watch: func(ctx context.Context, n provider.Notifier) error {
			time.Sleep(2 * time.Minute)
			return m.Watch(ctx, n)
		}})
		settled(t, p)
		advance(time.Minute)
		require.ErrorContains(t, p.Snapshot().WatchErr, "has not started after 1m")
		requireAnswer(t, p, cert)
		advance(time.Minute)
		require.NoError(t, p.Snapshot().WatchErr)
	})

	bubble(t, "a slow read is reported and may still finish", func(t *testing.T) {
		cert := newLeaf()
		m := newMemory("m", cert)
		m.afterLoad = func() {
			if m.loadCount() == 1 {
				time.Sleep(5 * time.Minute)
			}
		}
		p, reports := reloader(t, m, provider.Options{})
		settled(t, p)
		advance(time.Minute)
		require.ErrorContains(t, p.Snapshot().LoadErr, "has not finished after 1m")
		advance(4 * time.Minute)
		requireAnswer(t, p, cert)
		require.NoError(t, p.Snapshot().LoadErr)
		assert.Len(t, reports.Errors(), 1)
	})

	bubble(t, "a read that never finishes is cancelled and tried again", func(t *testing.T) {
		cert := newLeaf()
		m := newMemory("m", cert)
		var tried atomic.Bool
		p := unstarted(t, scripted{memory: m, load: func(ctx context.Context) (provider.Content, error) {
			if !tried.Swap(true) {
				<-ctx.Done()
			}
			return m.Load(ctx)
		}})
		settled(t, p)
		advance(10*time.Minute + time.Second)
		requireAnswer(t, p, cert)
		require.NoError(t, p.Snapshot().LoadErr)
	})

	bubble(t, "a source that ignores its context cannot block the stop or publish later", func(t *testing.T) {
		release := make(chan struct{})
		m := newMemory("m", newLeaf())
		m.afterLoad = func() { <-release }
		p := unstarted(t, scripted{memory: m, watch: func(_ context.Context, n provider.Notifier) error {
			n.Watching()
			<-release
			n.Failed(errors.New("late"))
			return nil
		}})
		settled(t, p)()
		stopped := p.Snapshot()
		close(release)
		synctest.Wait()
		assert.Same(t, stopped, p.Snapshot())
	})
}

func TestReloadGivesUpWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		defer close(release)
		m := newMemory("m", newLeaf())
		m.afterLoad = func() { <-release }
		p := unstarted(t, m)
		settled(t, p)

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, p.Reload(ctx), context.DeadlineExceeded)
		require.NoError(t, p.Snapshot().LoadErr)
	})
}

func TestFollowersSeeSnapshotsInOrder(t *testing.T) {
	const renewals = 50
	m := newMemory("m")
	p := unstarted(t, m)
	conformance.Start(t, p)
	certs := make([]*testcerts.Cert, renewals)
	for i := range certs {
		certs[i] = newLeaf()
	}
	var writing sync.WaitGroup
	defer writing.Wait()
	writing.Go(func() {
		for _, cert := range certs {
			m.set(cert)
			assert.NoError(t, p.Reload(context.Background()))
		}
	})
	seen := -1
	conformance.Await(t, p, "the last renewal", func(s *provider.Snapshot) bool {
		if len(s.Certificates) > 0 {
			now := slices.IndexFunc(certs, func(cert *testcerts.Cert) bool { return cert.X509.Equal(s.Certificates[0].TLS.Leaf) })
			assert.GreaterOrEqual(t, now, seen)
			seen = now
		}
		return seen == renewals-1
	})
	assert.EqualValues(t, renewals, p.Snapshot().Counts.Reloads)
}

func TestNewRefusesImpossibleSettings(t *testing.T) {
	_, err := provider.New(nil, provider.Options{})
	require.ErrorContains(t, err, "source is nil")
	_, err = provider.New(newMemory("m"), provider.Options{WriteGrace: -time.Second})
	require.ErrorContains(t, err, "WriteGrace")
}
