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

// A Pair is the paths Cert and Key of a certificate chain and its key. Leave Key
// empty if Cert holds both.
type Pair = fileset.Pair

// FileOptions configures [NewFiles]. Set Pairs, CA or both.
type FileOptions struct {
	// Pairs are the certificates to serve, most preferred first.
	Pairs []Pair
	// CA is the path of a CA bundle, or of a directory of them, to publish in
	// the snapshot.
	CA string
	// AllowMissing lets NewFiles succeed although files are missing or do not
	// load yet. The provider is not ready until it has something to serve.
	AllowMissing bool

	// Interval is the time between checks. Zero means 10 seconds.
	Interval time.Duration
	// WriteGrace is how long a writer may take to finish. Files that fail to
	// load, or whose chain or bundle got shorter, are not believed until it has
	// passed. Zero means 250 ms, and a negative value none.
	WriteGrace time.Duration

	// Logger, OnError and Clock are as in [provider.Options].
	Logger  logr.Logger
	OnError func(error)
	Clock   clock.Clock
}

// NewFiles returns a provider that checks files with Stat, following links.
// It needs no file system events, so it suits NFS, FUSE and sandboxes. A change
// is served within one interval, or two if it kept size, time and inode.
//
// It reads the files at once, so the provider serves before Start, and a wrong
// path is an error here.
func NewFiles(opts FileOptions) (provider.CertificateProvider, error) {
	set, err := fileset.New(opts.Pairs, opts.CA)
	if err != nil {
		return nil, fmt.Errorf("poll: %w", err)
	}
	if opts.Interval < 0 {
		return nil, fmt.Errorf("poll: Interval is negative (%s)", opts.Interval)
	}
	if opts.Clock == nil {
		opts.Clock = clock.RealClock{}
	}
	reloader, err := fileset.Open(fileSource{set, set.NewPoller(opts.Interval, opts.Clock)}, provider.Options{
		Logger: opts.Logger, OnError: opts.OnError, Clock: opts.Clock, WriteGrace: opts.WriteGrace,
	}, opts.AllowMissing)
	if err != nil {
		return nil, err
	}
	return reloader, nil
}

type fileSource struct {
	*fileset.Set
	poller *fileset.Poller
}

func (s fileSource) Watch(ctx context.Context, n provider.Notifier) error {
	n.Watching()
	s.poller.Run(ctx, n, func([]int) {})
	return nil
}
