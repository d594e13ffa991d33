package poll

import (
	"context"
	"fmt"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/utils/clock"

	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/internal/fileset"
)

// A Pair is the files of one certificate. Each may be PEM or DER, of up to 1 MiB.
type Pair struct {
	// Cert is the path of the certificate, with its intermediates in any order.
	Cert string
	// Key is the path of its unencrypted private key. Leave it empty if Cert holds both.
	Key string
}

// FileOptions configures [NewFiles]. Set Pairs, CA or both.
type FileOptions struct {
	// Pairs are the certificates to serve, most preferred first.
	Pairs []Pair
	// CA is the path of a CA bundle, or of a directory of them, to publish in
	// the snapshot. It is read like CA in the Options of package file, CRLs included.
	CA string
	// AllowMissing lets NewFiles succeed although files are missing or do not
	// load yet. The provider is not ready until it has something to serve.
	// Even without it, a bad CRL does not fail NewFiles while some CA is still trusted.
	AllowMissing bool

	// Interval is the time between checks. Zero means 10 seconds.
	Interval time.Duration
	// WriteGrace is how long a writer may take to finish. If files fail to load, a
	// chain has got shorter, or a CA or a CA's CRL has gone, the provider changes
	// nothing until that has lasted this long. Zero means 250 ms, and a negative
	// value none.
	WriteGrace time.Duration

	// Logger gets each change, and each condition when it appears and when it
	// clears. If it is unset, the logger in Start's context is used, or else slog's default.
	Logger logr.Logger
	// OnError, if set, gets every load error, in order. It cannot delay a reload.
	OnError func(error)
	// Clock decides what is in date, and times the checks. Nil means real time.
	Clock clock.Clock
}

// NewFiles returns a provider that checks files with Stat, following links.
// It needs no file system events, so it suits NFS, FUSE and sandboxes. A change
// is served within one interval, or two if it kept size, time and inode.
//
// It reads the files at once, so the provider serves before Start, and a wrong
// path is an error here.
func NewFiles(opts FileOptions) (provider.CertificateProvider, error) {
	files, err := fileset.New(opts.Pairs, opts.CA)
	if err != nil {
		return nil, fmt.Errorf("poll: %w", err)
	}
	if opts.Interval < 0 {
		return nil, fmt.Errorf("poll: Interval is negative (%s)", opts.Interval)
	}
	if opts.Clock == nil {
		opts.Clock = clock.RealClock{}
	}
	source := &fileSource{files: files, poller: fileset.NewPoller(files, opts.Interval, opts.Clock)}
	reloader, err := fileset.NewProvider(source, opts.AllowMissing, provider.Options{
		Logger:     opts.Logger,
		OnError:    opts.OnError,
		WriteGrace: opts.WriteGrace,
		Clock:      opts.Clock,
	})
	if err != nil {
		return nil, err
	}
	return reloader, nil
}

// fileSource is the [provider.Source] of [NewFiles].
type fileSource struct {
	files  *fileset.Set
	poller *fileset.Poller
}

func (s *fileSource) Load(context.Context) (provider.Content, error) {
	return s.files.ReadAll(), nil
}

func (s *fileSource) Watch(ctx context.Context, n provider.Notifier) error {
	n.Watching()
	noWatchesToMove := func([]int) {}
	s.poller.Run(ctx, n, noWatchesToMove)
	return nil
}
