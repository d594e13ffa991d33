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
	"github.com/livecert/livecert/provider/internal/pathwalk"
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

// Run polls until ctx ends. It calls recheck with the parts whose paths may
// lead elsewhere, or with nil for all.
func (p *Poller) Run(ctx context.Context, n provider.Notifier, recheck func(parts []int)) {
	// Stat has its own goroutine, so that when it hangs on a dead mount the
	// forced reads go on, and are reported as stalled.
	look := make(chan struct{}, 1)
	var looking sync.WaitGroup
	defer looking.Wait()
	defer close(look)
	looking.Go(func() {
		// The first tick has nothing to compare with, so it reads.
		last := make([][]fs.FileInfo, p.set.Parts())
		for range look {
			var changed []int
			for i := range last {
				now := p.set.stat(i)
				if !slices.EqualFunc(last[i], now, looksSame) {
					changed = append(changed, i)
				}
				last[i] = now
			}
			if len(changed) > 0 {
				recheck(changed)
				p.set.Mark(changed)
				n.Changed()
			}
		}
	})
	for tick := 1; p.awaitTick(ctx); tick++ {
		if tick%ticksPerRecheck == 0 {
			recheck(nil)
		}
		if tick%2 == 0 {
			p.set.MarkAll()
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

// stat has nil for each file of a part that cannot be examined.
func (s *Set) stat(i int) []fs.FileInfo {
	files := s.files(&pathwalk.Walk{}, i)
	infos := make([]fs.FileInfo, len(files))
	for j, f := range files {
		infos[j], _ = os.Stat(f.path)
	}
	return infos
}

func looksSame(a, b fs.FileInfo) bool {
	if a == nil || b == nil {
		return a == nil && b == nil
	}
	return os.SameFile(a, b) && a.Size() == b.Size() && a.Mode() == b.Mode() && a.ModTime().Equal(b.ModTime())
}
