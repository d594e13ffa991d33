package file_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/testfs"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/file"
)

const (
	faultEvery = 10
	// heapSlack is what 10,000 reloads would add if each kept 52 bytes.
	heapSlack = 512 << 10
)

// TestSoak renews one pair of every style in turn, under handshakes and faults.
func TestSoak(t *testing.T) {
	requireLinux(t)
	reloads := sizeFromEnv(t, "LIVECERT_SOAK_RELOADS", 200)
	root := testcerts.NewCA("root")
	s := newSoak(t, root.Intermediate("issuer"))
	load := startLoad(t, s, root, len(s.sites))

	// Some styles alternate between two layouts, so usage is compared only
	// after whole periods. The first of them is the warm-up.
	period := 2 * len(s.sites)
	s.run(period, true)
	before, counts, began := load.usageAtRest(), s.Snapshot().Counts, time.Now()
	// Many faults rebuild the watch, which would hide a leak in it, so the last
	// fifth of the run has none.
	periods := (reloads + period - 1) / period
	calm := max(1, periods/5)
	s.run((periods-calm)*period, true)
	s.run(calm*period, false)
	after, final := load.usageAtRest(), s.Snapshot().Counts

	t.Logf("%d reloads in %d styles took %s", final.Reloads-counts.Reloads, len(s.sites), time.Since(began).Round(time.Millisecond))
	t.Logf("%d faults: %d overflows, %d closed watches, %d other watch errors, %d failed reads",
		s.faults, final.Overflows, final.WatchCloses, final.OtherWatchErrors, final.LoadErrors)
	t.Logf("%d handshakes, %d failed", load.handshakes.Load(), load.failures.Load())
	t.Logf("before: %s", before)
	t.Logf("after:  %s", after)

	assert.GreaterOrEqual(t, final.Reloads-counts.Reloads, uint64(reloads))
	assert.Positive(t, load.handshakes.Load())
	assert.Zero(t, load.failures.Load())
	assert.Equal(t, before.Handles, after.Handles)
	assert.LessOrEqual(t, after.goroutines, before.goroutines)
	assert.Less(t, after.heap, before.heap+heapSlack)
}

type soak struct {
	*rig
	issuer           *testcerts.Cert
	sites            []*testfs.Site
	renewals, faults int
}

// newSoak's clock moves only during faults. However loaded the machine, a slow
// writer then stays within its grace, and a missed event stays missed.
func newSoak(t *testing.T, issuer *testcerts.Cert) *soak {
	s := &soak{rig: newRig(t), issuer: issuer}
	opts := file.Options{Logger: silent(), OnError: func(error) {}, OnRead: func(error) { s.reads.Add(1) }, Clock: s.clock}
	for i, style := range testfs.Styles() {
		site, err := style.Create(t.TempDir(), testfs.PairFiles(issuer.Leaf(hostName(i))))
		require.NoError(t, err)
		s.sites = append(s.sites, site)
		opts.Pairs = append(opts.Pairs, file.Pair{Cert: site.Cert, Key: site.Key})
	}
	var err error
	s.Provider, err = file.NewWithBackend(opts, s.notifier.Open)
	require.NoError(t, err)
	s.start()
	return s
}

func (s *soak) run(renewals int, faulty bool) {
	for range renewals {
		i := s.renewals % len(s.sites)
		site, cert := s.sites[i], s.issuer.Leaf(hostName(i))
		renew := func() { require.NoError(s.t, site.Replace(testfs.PairFiles(cert), runtime.Gosched)) }
		if s.renewals++; !faulty || s.renewals%faultEvery != 0 {
			renew()
			s.awaitServed(cert)
			continue
		}
		s.withFault(site, cert, renew)
		s.stepUntil("recovery", func(snapshot *provider.Snapshot) bool {
			return serves(snapshot, cert) && watching(snapshot) && !loadFailed(snapshot)
		})
	}
}

func (s *soak) withFault(site *testfs.Site, cert *testcerts.Cert, renew func()) {
	unseen := func(fault func()) {
		s.notifier.Mute(true)
		renew()
		s.notifier.Mute(false)
		before := s.Snapshot().Counts
		fault()
		s.await("the fault", func(now *provider.Snapshot) bool {
			return now.Counts.Overflows+now.Counts.WatchCloses+now.Counts.OtherWatchErrors > before.Overflows+before.WatchCloses+before.OtherWatchErrors
		})
	}
	faults := []func(){
		func() { unseen(s.notifier.Overflow) },
		func() { unseen(s.notifier.CloseEvents) },
		func() { unseen(s.notifier.CloseErrors) },
		func() { unseen(func() { s.notifier.SendError(syscall.EIO) }) },
		func() {
			s.notifier.FailOpen(syscall.EMFILE)
			defer s.notifier.FailOpen(nil)
			s.notifier.CloseEvents()
			s.await("the watch to end", notWatching)
			renew()
			s.stepUntil("the poll", func(now *provider.Snapshot) bool { return serves(now, cert) })
		},
		func() {
			s.notifier.BeforeAdd(func(string) error { return syscall.ENOSPC })
			defer s.notifier.BeforeAdd(nil)
			unseen(s.notifier.Overflow)
			s.stepUntil("the limit", func(now *provider.Snapshot) bool { return errors.Is(now.WatchErr, syscall.ENOSPC) })
		},
		func() {
			write(s.t, site.Cert, []byte("garbage"))
			s.stepUntil("the error", loadFailed)
			renew()
		},
	}
	faults[s.faults%len(faults)]()
	s.faults++
}

// A load is clients that make fresh, verified handshakes on loopback.
type load struct {
	t                    *testing.T
	soak                 *soak
	paused               sync.RWMutex
	handshakes, failures atomic.Int64
}

func startLoad(t *testing.T, s *soak, root *testcerts.Cert, hosts int) *load {
	l := &load{t: t, soak: s}
	server := &tls.Config{SessionTicketsDisabled: true}
	provider.ServerTLS(s)(server)
	ctx, cancel := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	t.Cleanup(func() { cancel(); clients.Wait() })
	for range 2 {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		clients.Go(func() {
			defer func() { _ = listener.Close() }()
			for i := 0; ctx.Err() == nil; i++ {
				l.paused.RLock()
				err := handshake(listener, server, &tls.Config{ServerName: hostName(i % hosts), RootCAs: testcerts.Pool(root)})
				l.paused.RUnlock()
				if l.handshakes.Add(1); err != nil && l.failures.Add(1) == 1 {
					t.Errorf("first failed handshake: %v", err)
				}
			}
		})
	}
	return l
}

func handshake(listener net.Listener, server, client *tls.Config) error {
	near, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		return err
	}
	defer func() { _ = near.Close() }()
	// A reset leaves no port in TIME_WAIT, of which a long run would need too many.
	_ = near.(*net.TCPConn).SetLinger(0)
	far, err := listener.Accept()
	if err != nil {
		return err
	}
	defer func() { _ = far.Close() }()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	served := make(chan error, 1)
	go func() { served <- tls.Server(far, server).HandshakeContext(ctx) }()
	return errors.Join(tls.Client(near, client).HandshakeContext(ctx), <-served)
}

type usage struct {
	testfs.Handles
	goroutines int
	heap       uint64
}

func (u usage) String() string {
	return fmt.Sprintf("%d goroutines, %d descriptors, %d inotify instances, %d watches, %d KiB of heap",
		u.goroutines, u.Descriptors, u.Instances, u.Watches, u.heap>>10)
}

// usageAtRest waits until the counts have stopped changing, with the clients paused.
func (l *load) usageAtRest() usage {
	l.paused.Lock()
	defer l.paused.Unlock()
	var last usage
	for same, deadline := 0, time.Now().Add(patience); same < 20; same++ {
		require.True(l.t, time.Now().Before(deadline), "usage never came to rest")
		l.soak.settle()
		runtime.GC()
		if now := (usage{Handles: handles(l.t), goroutines: runtime.NumGoroutine()}); now != last {
			last, same = now, 0
		}
	}
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	last.heap = memory.HeapAlloc
	return last
}
