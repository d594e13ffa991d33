package poll_test

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/testing/conformance"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/poll"
)

func contentOf(cert *testcerts.Cert) provider.Content {
	return provider.Content{Pairs: []provider.Pair{{Cert: provider.Blob{Data: cert.CertPEM()}, Key: provider.Blob{Data: cert.KeyPEM()}}}}
}

func startFetch(t *testing.T, fetch poll.FetchFunc, opts poll.Options) (provider.CertificateProvider, *conformance.Reports) {
	t.Helper()
	reports := &conformance.Reports{}
	opts.Logger, opts.OnError = reports.Logger(), reports.OnError
	p, err := poll.New(fetch, opts)
	require.NoError(t, err)
	start(t, p)
	return p, reports
}

func TestNewRefusesBadOptions(t *testing.T) {
	_, err := poll.New(nil, poll.Options{})
	require.EqualError(t, err, "poll: fetch is nil")
	for want, opts := range map[string]poll.Options{
		"Interval is negative": {Interval: -1},
		"Timeout is negative":  {Timeout: -1},
		"Jitter is 1":          {Jitter: 1},
		"Jitter is NaN":        {Jitter: math.NaN()},
	} {
		_, err := poll.New(func(context.Context) (provider.Content, error) { return provider.Content{}, nil }, opts)
		require.ErrorContains(t, err, want)
	}
}

func TestIntervalAndJitter(t *testing.T) {
	for name, c := range map[string]struct {
		opts              poll.Options
		shortest, longest time.Duration
	}{
		"defaults":  {poll.Options{}, 54 * time.Second, time.Minute},
		"wide":      {poll.Options{Interval: time.Second, Jitter: 0.5}, time.Second / 2, time.Second},
		"no jitter": {poll.Options{Interval: time.Second, Jitter: -1}, time.Second, time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				content, times := contentOf(testcerts.NewCA("root").Leaf()), make(chan time.Time, 1000)
				startFetch(t, func(context.Context) (provider.Content, error) {
					times <- time.Now()
					return content, nil
				}, c.opts)
				last, gaps := <-times, make([]time.Duration, 200)
				for i := range gaps {
					next := <-times
					gaps[i], last = next.Sub(last), next
				}
				quarter := float64(c.longest-c.shortest) / 4
				assert.GreaterOrEqual(t, slices.Min(gaps), c.shortest)
				assert.LessOrEqual(t, slices.Max(gaps), c.longest)
				assert.InDelta(t, float64(c.shortest), float64(slices.Min(gaps)), quarter)
				assert.InDelta(t, float64(c.longest), float64(slices.Max(gaps)), quarter)
			})
		})
	}
}

func TestFailedFetchIsRetriedBeforeTheInterval(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cert, sealed := testcerts.NewCA("root").Leaf(), errors.New("vault is sealed")
		var calls atomic.Int32
		p, reports := startFetch(t, func(context.Context) (provider.Content, error) {
			if calls.Add(1) <= 3 {
				return provider.Content{}, sealed
			}
			return contentOf(cert), nil
		}, poll.Options{Interval: time.Hour})
		require.ErrorIs(t, p.Ready(nil), sealed)

		pass(time.Minute)
		requireServes(t, p, cert)
		assert.Equal(t, int32(4), calls.Load())
		assert.Len(t, reports.Errors(), 3)
		assert.Len(t, reports.Lines(sealed.Error()), 1)
	})
}

func TestTimeoutIsOneCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, reports := startFetch(t, func(ctx context.Context) (provider.Content, error) {
			<-ctx.Done()
			return provider.Content{}, ctx.Err()
		}, poll.Options{})
		pass(30*time.Second - time.Nanosecond)
		require.NoError(t, p.Snapshot().LoadErr)
		pass(time.Nanosecond)
		require.ErrorIs(t, p.Snapshot().LoadErr, context.DeadlineExceeded)
		require.ErrorContains(t, p.Snapshot().LoadErr, "timeout of 30s")

		pass(time.Hour)
		assert.Len(t, reports.Lines(`"error"=`), 1)
	})
}

func TestFetchThatIgnoresItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ca, stuck := testcerts.NewCA("root"), make(chan struct{})
		late, fresh := ca.Leaf(), ca.Leaf()
		var calls atomic.Int32
		p, _ := startFetch(t, func(context.Context) (provider.Content, error) {
			calls.Add(1)
			select {
			case <-stuck:
				return contentOf(fresh), nil
			default:
				<-stuck
				return contentOf(late), nil
			}
		}, poll.Options{Timeout: time.Second})

		pass(time.Hour)
		assert.Equal(t, int32(4), calls.Load(), "stuck fetches must not pile up")
		require.ErrorContains(t, p.Snapshot().LoadErr, "must return when its context ends")

		close(stuck)
		pass(time.Minute)
		requireServes(t, p, fresh)
		assert.Equal(t, uint64(1), p.Snapshot().Counts.Reloads, "a late result was used")
	})
}

func TestRetriesBackOffWhileThereIsSomethingToServe(t *testing.T) {
	t.Run("so that an issuing source is not drained", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			ca := testcerts.NewCA("root")
			var calls atomic.Int32
			p, _ := startFetch(t, func(context.Context) (provider.Content, error) {
				calls.Add(1)
				content := contentOf(ca.Issue(testcerts.Spec{NotAfter: time.Now().AddDate(0, 0, 3)}))
				content.CAs = []provider.Blob{{Name: "ca"}}
				return content, nil
			}, poll.Options{Interval: 12 * time.Hour, Jitter: -1})
			pass(48 * time.Hour)
			require.ErrorContains(t, p.Snapshot().LoadErr, "ca: is empty")
			before := calls.Load()
			assert.LessOrEqual(t, before, int32(20))
			pass(48 * time.Hour)
			assert.LessOrEqual(t, calls.Load()-before, int32(8))
		})
	})

	t.Run("but not past its expiry", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			ca, began := testcerts.NewCA("root"), time.Now()
			first, renewed := ca.Issue(testcerts.Spec{NotAfter: began.Add(20 * time.Hour)}), ca.Leaf()
			p, _ := startFetch(t, func(context.Context) (provider.Content, error) {
				switch {
				case time.Now().Equal(began):
					return contentOf(first), nil
				case time.Until(first.X509.NotAfter) > time.Minute:
					return provider.Content{}, errors.New("vault is sealed")
				}
				return contentOf(renewed), nil
			}, poll.Options{Interval: 12 * time.Hour})
			pass(20 * time.Hour)
			requireServes(t, p, renewed)
		})
	})
}
