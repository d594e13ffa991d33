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
	// ticksPerRead is how often all files are read, whatever Stat says. A rewrite
	// can keep a file's size, time and inode.
	ticksPerRead = 2
	// ticksPerRefresh is how often all watches are checked, whatever Stat says. A
	// new mount can lead to the same files as before, by other directories.
	ticksPerRefresh = 30
)

// A Poller checks a Set for changes at regular intervals.
type Poller struct {
	set      *Set
	clock    clock.Clock
	interval atomic.Int64
	// intervalChanged wakes Run from a wait for the old interval.
	intervalChanged chan struct{}
}

// NewPoller returns a poller for set. See [Poller.SetInterval] for the interval.
func NewPoller(set *Set, interval time.Duration, clk clock.Clock) *Poller {
	p := &Poller{set: set, clock: clk, intervalChanged: make(chan struct{}, 1)}
	p.interval.Store(int64(interval))
	return p
}

// SetInterval takes effect at once. Zero means the default, and a negative
// interval stops the poll.
func (p *Poller) SetInterval(interval time.Duration) {
	p.interval.Store(int64(interval))
	signal(p.intervalChanged)
}

// Run polls until ctx ends, and tells n of changes. It calls refresh with the parts
// whose paths may now lead elsewhere, or with nil for all.
func (p *Poller) Run(ctx context.Context, n provider.Notifier, refresh func(parts []int)) {
	// Stat has a goroutine of its own. When it hangs on a dead mount, the regular
	// reads go on, and those are reported as stalled.
	statRequests := make(chan struct{}, 1)
	var comparing sync.WaitGroup
	comparing.Go(func() { p.compareStats(statRequests, n, refresh) })

	for tick := 1; p.awaitTick(ctx); tick++ {
		if tick%ticksPerRefresh == 0 {
			refresh(nil)
		}
		if tick%ticksPerRead == 0 {
			p.set.MarkAll()
			n.Changed()
		}
		signal(statRequests)
	}
	close(statRequests)
	comparing.Wait()
}

// compareStats reports, for each request, the parts that Stat shows to have changed.
// The first request has nothing to compare with, so it reports all.
func (p *Poller) compareStats(requests <-chan struct{}, n provider.Notifier, refresh func(parts []int)) {
	last := make([][]fs.FileInfo, p.set.Parts())
	for range requests {
		var changed []int
		for part := range last {
			current := p.set.stat(part)
			if !slices.EqualFunc(last[part], current, looksSame) {
				changed = append(changed, part)
			}
			last[part] = current
		}
		if len(changed) > 0 {
			refresh(changed)
			p.set.Mark(changed)
			n.Changed()
		}
	}
}

// awaitTick waits until a whole interval has passed, and returns false if ctx ends
// first. A new interval starts the wait afresh.
func (p *Poller) awaitTick(ctx context.Context) bool {
	for ctx.Err() == nil {
		select {
		case <-p.intervalChanged: // The new interval is about to be loaded anyway.
		default:
		}
		interval := cmp.Or(time.Duration(p.interval.Load()), defaultInterval)
		if p.awaitInterval(ctx, interval) {
			return true
		}
	}
	return false
}

func (p *Poller) awaitInterval(ctx context.Context, interval time.Duration) (elapsed bool) {
	var tick <-chan time.Time // It stays nil while the poll is off.
	if interval > 0 {
		timer := p.clock.NewTimer(interval)
		defer timer.Stop()
		tick = timer.C()
	}
	select {
	case <-tick:
		return true
	case <-p.intervalChanged:
		return false
	case <-ctx.Done():
		return false
	}
}

// signal wakes the receiver of a channel with a buffer of one, and never waits.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// stat returns an entry for each file of a part, which is nil if Stat fails.
func (s *Set) stat(part int) []fs.FileInfo {
	files := s.files(&pathwalk.Walk{}, part)
	infos := make([]fs.FileInfo, len(files))
	for i, f := range files {
		infos[i], _ = os.Stat(f.path)
	}
	return infos
}

func looksSame(a, b fs.FileInfo) bool {
	if a == nil || b == nil {
		return a == nil && b == nil
	}
	return os.SameFile(a, b) && a.Size() == b.Size() && a.Mode() == b.Mode() && a.ModTime().Equal(b.ModTime())
}
