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
	// maxRunning bounds the goroutines that a fetch which ignores its context can pin.
	maxRunning = 4
)

// A FetchFunc returns the current certificates. It should return when ctx ends.
// If it does not, its result is discarded and the next call may overlap it.
type FetchFunc func(ctx context.Context) (provider.Content, error)

// Options configures [New]. The zero value is ready to use.
type Options struct {
	// Interval is the time between fetches. A failed fetch is retried within
	// 10 seconds while there is nothing good to serve, and otherwise after pauses
	// that double from 10 seconds up to Interval. Zero means one minute.
	Interval time.Duration
	// Timeout limits one fetch. Zero means 30 seconds.
	Timeout time.Duration
	// Jitter shortens each interval by a random fraction up to this, which must
	// be below 1, so that replicas drift apart. Zero means 0.1, and a negative
	// value none.
	Jitter float64

	// Logger, OnError and Clock are as in [provider.Options].
	Logger  logr.Logger
	OnError func(error)
	Clock   clock.Clock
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
	reloader, err := provider.New(&fetchSource{
		fetch:    fetch,
		interval: interval,
		timeout:  cmp.Or(opts.Timeout, defaultTimeout),
		jitter:   max(0, cmp.Or(opts.Jitter, defaultJitter)),
		clock:    opts.Clock,
	}, provider.Options{Logger: opts.Logger, OnError: opts.OnError, MaxRetry: interval, Clock: opts.Clock})
	if err != nil {
		return nil, err
	}
	return reloader, nil
}

type fetchSource struct {
	fetch             FetchFunc
	interval, timeout time.Duration
	jitter            float64
	clock             clock.Clock
	running           atomic.Int32
}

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
		// A fetch that honours its deadline races with it. That is one cause, not two.
		if ctx.Err() == nil {
			return provider.Content{}, fmt.Errorf("fetch failed: %w", r.err)
		}
	case <-ctx.Done():
	}
	return provider.Content{}, fmt.Errorf("fetch did not finish within its timeout of %s: %w", s.timeout, ctx.Err())
}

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
	return s.interval - time.Duration(rand.Float64()*s.jitter*float64(s.interval))
}
