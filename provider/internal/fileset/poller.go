package fileset

import (
	"cmp"
	"context"
	"io/fs"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/utils/clock"

	"github.com/livecert/livecert/provider"
)

const (
	defaultInterval = 10 * time.Second
	// ticksPerRecheck is for the rare mount that leads to the same files as before.
	ticksPerRecheck = 30
)

// A Poller looks at a Set by the clock. Stat is only a hint, since a rewrite
// can keep size, time and inode, so every second tick asks for a read anyway.
type Poller struct {
	set      *Set
	clock    clock.Clock
	interval atomic.Int64
	retime   chan struct{}
}

// NewPoller returns a poller for s. See [Poller.SetInterval] for the interval.
func (s *Set) NewPoller(interval time.Duration, clk clock.Clock) *Poller {
	p := &Poller{set: s, clock: clk, retime: make(chan struct{}, 1)}
	p.interval.Store(int64(interval))
	return p
}

// SetInterval takes effect at once. Zero means the default, and a negative
// interval stops the poll.
func (p *Poller) SetInterval(interval time.Duration) {
	p.interval.Store(int64(interval))
	select {
	case p.retime <- struct{}{}:
	default:
	}
}

// Run polls until ctx ends. It calls recheck when the paths may lead elsewhere.
func (p *Poller) Run(ctx context.Context, n provider.Notifier, recheck func()) {
	// Stat has its own goroutine, so that when it hangs on a dead mount the
	// forced reads go on, and are reported as stalled.
	look := make(chan struct{}, 1)
	var looking sync.WaitGroup
	defer looking.Wait()
	defer close(look)
	looking.Go(func() {
		var last []fs.FileInfo
		for range look {
			now := p.set.stat()
			// The first tick has nothing to compare with, so it reads.
			if !slices.EqualFunc(last, now, looksSame) {
				recheck()
				n.Changed()
			}
			last = now
		}
	})
	for tick := 1; p.awaitTick(ctx); tick++ {
		if tick%ticksPerRecheck == 0 {
			recheck()
		}
		if tick%2 == 0 {
			n.Changed()
		}
		select {
		case look <- struct{}{}:
		default:
		}
	}
}

func (p *Poller) awaitTick(ctx context.Context) bool {
	for ctx.Err() == nil {
		select {
		case <-p.retime: // The interval is about to be loaded anyway.
		default:
		}
		if p.awaitInterval(ctx, cmp.Or(time.Duration(p.interval.Load()), defaultInterval)) {
			return true
		}
	}
	return false
}

func (p *Poller) awaitInterval(ctx context.Context, interval time.Duration) (elapsed bool) {
	var tick <-chan time.Time
	if interval > 0 {
		timer := p.clock.NewTimer(interval)
		defer timer.Stop()
		tick = timer.C()
	}
	select {
	case <-tick:
		return true
	case <-p.retime:
	case <-ctx.Done():
	}
	return false
}

// stat has nil for each file that cannot be examined.
func (s *Set) stat() []fs.FileInfo {
	infos := make([]fs.FileInfo, len(s.paths))
	for i, path := range s.paths {
		if info, err := os.Stat(path); err == nil {
			infos[i] = info
		}
	}
	return infos
}

func looksSame(a, b fs.FileInfo) bool {
	if a == nil || b == nil {
		return a == nil && b == nil
	}
	return os.SameFile(a, b) && a.Size() == b.Size() && a.Mode() == b.Mode() && a.ModTime().Equal(b.ModTime())
}
