// Package file provides certificates from files, and serves each change within
// moments.
//
//	certs, err := file.New(file.Options{Pairs: []file.Pair{{Cert: "/tls/tls.crt", Key: "/tls/tls.key"}}})
//
// It notices any change to what the paths resolve to, whether the files are
// rewritten, renamed over, swapped by the kubelet or relinked by certbot. It
// uses fsnotify, with a poll behind it for file systems that send no events.
package file

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/utils/clock"

	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/internal/fileset"
	"github.com/livecert/livecert/provider/internal/fswatch"
)

// A Pair is the paths Cert and Key of a certificate chain and its key. Leave Key
// empty if Cert holds both.
type Pair = fileset.Pair

// Options configures [New]. Set Pairs, CA or both.
type Options struct {
	// Pairs are the certificates to serve, most preferred first.
	Pairs []Pair
	// CA is the path of a CA bundle, or of a directory of them, to publish in
	// the snapshot.
	CA string
	// AllowMissing lets New succeed although files are missing or do not load
	// yet. The provider is not ready until it has something to serve.
	AllowMissing bool

	// PollInterval is how often the files are checked without an event. Zero
	// means 10 seconds, and a negative value switches the poll off.
	PollInterval time.Duration
	// WriteGrace is how long a writer may take to finish. Files that fail to
	// load, or whose chain or bundle got shorter, are not believed until it has
	// passed. Zero means 250 ms, and a negative value none.
	WriteGrace time.Duration

	// Logger, OnError, OnRead and Clock are as in [provider.Options].
	Logger  logr.Logger
	OnError func(error)
	OnRead  func(error)
	Clock   clock.Clock
}

// A Provider is a [provider.CertificateProvider] for files.
type Provider struct {
	*reloader
	source *source

	mu     sync.Mutex
	closed bool
	// stop ends Start and waits for it. It is nil until Start is called.
	stop func()
}

// reloader lets Provider embed the type without exporting a field.
type reloader = provider.Reloader

var _ provider.CertificateProvider = (*Provider)(nil)

// New starts to watch the files and then reads them, so the provider serves
// before Start, and a wrong path is an error here. Failing to watch is not:
// Start reports it and keeps trying, while the poll does the work.
func New(opts Options) (*Provider, error) { return newProvider(opts, fswatch.OpenFsnotify) }

func newProvider(opts Options, open func() (fswatch.Backend, error)) (*Provider, error) {
	set, err := fileset.New(opts.Pairs, opts.CA)
	if err != nil {
		return nil, fmt.Errorf("file: %w", err)
	}
	if opts.Clock == nil {
		opts.Clock = clock.RealClock{}
	}
	src := &source{Set: set, watcher: fswatch.New(set, open, opts.Clock), poller: set.NewPoller(opts.PollInterval, opts.Clock)}
	r, err := fileset.Open(src, provider.Options{
		Logger: opts.Logger, OnError: opts.OnError, OnRead: opts.OnRead, Clock: opts.Clock, WriteGrace: opts.WriteGrace,
	}, opts.AllowMissing)
	if err != nil {
		src.watcher.Close()
		return nil, err
	}
	p := &Provider{reloader: r, source: src}
	// The watcher's goroutine does not refer to p, so p can be collected.
	// Closing takes milliseconds, which other cleanups should not wait for.
	runtime.AddCleanup(p, func(w *fswatch.Watcher) { go w.Close() }, src.watcher)
	return p, nil
}

// Start follows the files until ctx ends or Close is called. It then releases
// the watch and returns nil, and the last certificates stay in service.
func (p *Provider) Start(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stopped := make(chan struct{})
	defer close(stopped)
	if err := p.begin(func() { cancel(); <-stopped }); err != nil {
		return err
	}
	defer runtime.KeepAlive(p)
	return p.reloader.Start(ctx)
}

func (p *Provider) begin(stop func()) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.closed:
		return errors.New("file: Start was called after Close")
	case p.stop != nil:
		return errors.New("file: provider was already started")
	}
	p.stop = stop
	return nil
}

// Close releases the watch of a provider that will not be started, sooner than
// the garbage collector would. If Start is running, Close ends it and waits.
// The last certificates stay in service. It always returns nil.
func (p *Provider) Close() error {
	p.mu.Lock()
	p.closed = true
	stop := p.stop
	p.mu.Unlock()
	if stop == nil {
		// A run that ends at once tells the loop that Start was not forgotten.
		ctx, cancel := context.WithCancel(context.Background())
		cancel()
		p.source.watcher.Close()
		_ = p.reloader.Start(ctx)
		return nil
	}
	stop()
	return nil
}

// Reload reads all files once, now, as [provider.Reloader.Reload] does.
func (p *Provider) Reload(ctx context.Context) error {
	p.source.MarkAll()
	return p.reloader.Reload(ctx)
}

// SetPollInterval replaces [Options.PollInterval], before or after Start.
func (p *Provider) SetPollInterval(interval time.Duration) { p.source.poller.SetInterval(interval) }

type source struct {
	*fileset.Set
	watcher *fswatch.Watcher
	poller  *fileset.Poller
}

func (s *source) Load(context.Context) (provider.Content, error) { return s.LoadMarked(), nil }

func (s *source) Watch(ctx context.Context, n provider.Notifier) error {
	var polling sync.WaitGroup
	defer polling.Wait()
	defer s.watcher.Close()
	polling.Go(func() { s.poller.Run(ctx, n, s.watcher.Refresh) })
	s.watcher.Run(ctx, n)
	return nil
}
