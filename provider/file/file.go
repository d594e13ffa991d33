package file

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"time"

	"k8s.io/utils/clock"

	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/internal/fileset"
	"github.com/livecert/livecert/provider/internal/fswatch"
)

// source is the [provider.Source] for files. The watcher and the poller each mark
// the files that may have changed, and ask for a read. Load then reads those.
type source struct {
	files   *fileset.Set
	watcher *fswatch.Watcher
	poller  *fileset.Poller
}

// Watch tells n of changes until ctx ends, and then releases the watch.
func (s *source) Watch(ctx context.Context, n provider.Notifier) error {
	// Mounting over a path sends no event, and leaves the watch on the old directory.
	// The poller therefore calls Refresh, which moves the watch to where the path leads now.
	var polling sync.WaitGroup
	polling.Go(func() { s.poller.Run(ctx, n, s.watcher.Refresh) })

	s.watcher.Run(ctx, n)
	s.watcher.Close()
	polling.Wait()
	return nil
}

// Load returns the bytes of all files. A file that cannot be read has its error
// in the content, so that it does not hold back the others.
func (s *source) Load(context.Context) (provider.Content, error) {
	return s.files.ReadMarked(), nil
}

// A Provider is a [provider.CertificateProvider] for files. It has all methods of
// that interface, besides those that are listed here.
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

// New starts to watch the files and then reads them. The provider therefore
// serves before Start, and a wrong path is an error here. A failure to watch is
// not: Start reports it and keeps trying, while the poll does the work.
func New(opts Options) (*Provider, error) { return newProvider(opts, fswatch.OpenFsnotify) }

func newProvider(opts Options, openBackend func() (fswatch.Backend, error)) (*Provider, error) {
	files, err := fileset.New(opts.Pairs, opts.CA)
	if err != nil {
		return nil, fmt.Errorf("file: %w", err)
	}
	if opts.Clock == nil {
		opts.Clock = clock.RealClock{}
	}

	// The watch starts before the first read, so that no change falls between the two.
	src := &source{
		files:   files,
		watcher: fswatch.New(files, openBackend, opts.Clock),
		poller:  fileset.NewPoller(files, opts.PollInterval, opts.Clock),
	}
	// NewProvider calls provider.New, and then Reload for the first read.
	r, err := fileset.NewProvider(src, opts.AllowMissing, provider.Options{
		Logger:     opts.Logger,
		OnError:    opts.OnError,
		OnRead:     opts.OnRead,
		WriteGrace: opts.WriteGrace,
		Clock:      opts.Clock,
	})
	if err != nil {
		src.watcher.Close()
		return nil, err
	}

	// A provider that is dropped without Start or Close must not leak its inotify
	// instance. Closing takes milliseconds, which other cleanups should not wait for.
	p := &Provider{reloader: r, source: src}
	runtime.AddCleanup(p, func(w *fswatch.Watcher) { go w.Close() }, src.watcher)
	return p, nil
}

// Start follows the files until ctx ends or Close is called. It then releases
// the watch and returns nil, and the last certificates stay in service.
func (p *Provider) Start(ctx context.Context) error {
	// Without this, the cleanup of newProvider could close a watch that is in use.
	defer runtime.KeepAlive(p)

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stopped := make(chan struct{})
	defer close(stopped)
	stop := func() {
		cancel()
		<-stopped
	}
	if err := p.markStarted(stop); err != nil {
		return err
	}
	return p.reloader.Start(ctx)
}

// markStarted keeps stop for Close, or says why the provider cannot start.
func (p *Provider) markStarted(stop func()) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return errors.New("file: Start was called after Close")
	}
	if p.stop != nil {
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
	if stop != nil {
		stop()
		return nil
	}

	p.source.watcher.Close()
	// A provider that serves without having been started reports NeverStarted.
	// Here that is deliberate, so start it with a context that has already ended.
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	_ = p.reloader.Start(ctx)
	return nil
}

// Reload reads all files once, now, and returns what became the snapshot's
// LoadErr. It works with or without Start, and ignores WriteGrace.
func (p *Provider) Reload(ctx context.Context) error {
	p.source.files.MarkAll()
	return p.reloader.Reload(ctx)
}

// SetPollInterval replaces [Options.PollInterval], before or after Start.
func (p *Provider) SetPollInterval(interval time.Duration) {
	p.source.poller.SetInterval(interval)
}
