// Package poll provides certificates by looking at regular intervals: [New]
// calls any function, such as one that asks Vault or an HTTP endpoint, and
// [NewFiles] checks files where the file system sends no events.
package poll

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/utils/clock"

	"github.com/livecert/livecert/provider"
)

const (
	defaultInterval = time.Minute
	defaultTimeout  = 30 * time.Second
	defaultJitter   = 0.1
	// maxRunning bounds the goroutines that are left behind by a fetch function
	// which ignores its context.
	maxRunning = 4
)

// A FetchFunc returns the current certificates. It should return when ctx ends.
// If it does not, its result is discarded and the next call may overlap it.
type FetchFunc func(ctx context.Context) (provider.Content, error)

// Options configures [New]. The zero value is ready to use.
type Options struct {
	// Interval is the time between fetches. A failed fetch is retried within
	// 10 seconds while there is nothing good to serve, and otherwise after pauses
	// that double from 10 seconds up to Interval, since a fetch may issue a
	// certificate each time. Those pauses shorten as the expiry nears. Zero means
	// one minute.
	Interval time.Duration
	// Timeout limits one fetch. Zero means 30 seconds.
	Timeout time.Duration
	// Jitter shortens each interval by a random fraction up to this, which must
	// be below 1, so that replicas drift apart. Zero means 0.1, and a negative
	// value none.
	Jitter float64

	// Logger gets each change, and each condition when it appears and when it
	// clears. If it is unset, the logger in Start's context is used, or else slog's default.
	Logger logr.Logger
	// OnError, if set, gets every load error, in order. It cannot delay a reload.
	OnError func(error)
	// Clock decides what is in date, and times the intervals. Nil means real time.
	Clock clock.Clock
}

// New returns a provider that calls fetch when it starts and at every interval.
func New(fetch FetchFunc, opts Options) (provider.CertificateProvider, error) {
	switch {
	case fetch == nil:
		return nil, errors.New("poll: fetch is nil")
	case opts.Interval < 0:
		return nil, fmt.Errorf("poll: Interval is negative (%s)", opts.Interval)
	case opts.Timeout < 0:
		return nil, fmt.Errorf("poll: Timeout is negative (%s)", opts.Timeout)
	case !(opts.Jitter < 1): // This also catches NaN.
		return nil, fmt.Errorf("poll: Jitter is %v, but must be below 1", opts.Jitter)
	}
	if opts.Clock == nil {
		opts.Clock = clock.RealClock{}
	}
	interval := cmp.Or(opts.Interval, defaultInterval)
	source := &fetchSource{
		fetch:    fetch,
		interval: interval,
		timeout:  cmp.Or(opts.Timeout, defaultTimeout),
		jitter:   max(0, cmp.Or(opts.Jitter, defaultJitter)),
		clock:    opts.Clock,
	}
	reloader, err := provider.New(source, provider.Options{
		Logger:   opts.Logger,
		OnError:  opts.OnError,
		MaxRetry: interval,
		Clock:    opts.Clock,
	})
	if err != nil {
		return nil, err
	}
	return reloader, nil
}

// fetchSource is the [provider.Source] of [New].
type fetchSource struct {
	fetch             FetchFunc
	interval, timeout time.Duration
	jitter            float64
	clock             clock.Clock
	// running counts the fetches that have not returned.
	running atomic.Int32
}

// Load calls fetch on another goroutine, so that the timeout holds even if fetch ignores it.
func (s *fetchSource) Load(ctx context.Context) (provider.Content, error) {
	if s.running.Load() >= maxRunning {
		return provider.Content{}, fmt.Errorf("%d earlier fetches have not returned: the fetch function must return when its context ends", maxRunning)
	}
	// The deadline is real time whatever the Clock, because the network is.
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()

	type result struct {
		content provider.Content
		err     error
	}
	done := make(chan result, 1)
	s.running.Add(1)
	go func() {
		content, err := s.fetch(ctx)
		s.running.Add(-1)
		done <- result{content, err}
	}()
	select {
	case r := <-done:
		if r.err == nil {
			return r.content, nil
		}
		// A fetch that honours its deadline may return just before ctx.Done is seen.
		// Both orders must give the same error, so that one is left to the end.
		if ctx.Err() == nil {
			return provider.Content{}, fmt.Errorf("fetch failed: %w", r.err)
		}
	case <-ctx.Done():
	}
	return provider.Content{}, fmt.Errorf("fetch did not finish within its timeout of %s: %w", s.timeout, ctx.Err())
}

// Watch asks for a read at every interval, since nothing announces a change.
func (s *fetchSource) Watch(ctx context.Context, n provider.Notifier) error {
	timer := s.clock.NewTimer(s.nextInterval())
	defer timer.Stop()
	n.Watching()
	for {
		select {
		case <-timer.C():
			timer.Reset(s.nextInterval())
			n.Changed()
		case <-ctx.Done():
			return nil
		}
	}
}

func (s *fetchSource) nextInterval() time.Duration {
	fraction := rand.Float64() * s.jitter
	return s.interval - time.Duration(fraction*float64(s.interval))
}
