package file_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/file"
	"github.com/livecert/livecert/provider/internal/fswatch/fswatchtest"
)

func (r *rig) requireReported(want error) {
	r.t.Helper()
	require.ErrorIs(r.t, r.Snapshot().LastWatchErr, want)
	require.Eventually(r.t, func() bool { return r.reports.HookGot(want) }, patience, tick, "the hook")
	require.Eventually(r.t, func() bool { return len(r.reports.Lines(want.Error())) > 0 }, patience, tick, "the log")
}

func TestWatchFaultSurfacesAndForcesARead(t *testing.T) {
	for _, fault := range []struct {
		name   string
		inject func(*fswatchtest.Notifier)
		want   error
		counts provider.Counts
	}{
		{"overflow", (*fswatchtest.Notifier).Overflow, provider.ErrOverflow, provider.Counts{Overflows: 1}},
		{"event channel closed", (*fswatchtest.Notifier).CloseEvents, provider.ErrWatchClosed, provider.Counts{WatchCloses: 1}},
		{"error channel closed", (*fswatchtest.Notifier).CloseErrors, provider.ErrWatchClosed, provider.Counts{WatchCloses: 1}},
		{"other error", func(n *fswatchtest.Notifier) { n.SendError(syscall.EIO) }, syscall.EIO, provider.Counts{OtherWatchErrors: 1}},
	} {
		t.Run(fault.name, func(t *testing.T) {
			dir := filepath.Join(t.TempDir(), "tls")
			pair := writePair(t, dir, newLeaf())
			r := running(t, only(pair))

			// The lost events include those that say the watches are gone.
			unseen := newLeaf()
			r.notifier.Mute(true)
			require.NoError(t, os.RemoveAll(dir))
			writePair(t, dir, unseen)
			r.settle()
			fault.inject(&r.notifier)
			r.awaitServed(unseen)
			r.await("the fault to pass", func(s *provider.Snapshot) bool { return s.LastWatchErr != nil && watching(s) })
			r.requireReported(fault.want)
			fault.counts.Reloads = 2
			assert.Equal(t, fault.counts, r.Snapshot().Counts)

			r.notifier.Mute(false)
			r.requireFollows(pair)
		})
	}
}

func TestOverflowBeforeStartIsReported(t *testing.T) {
	r := newRig(t).open(only(writePair(t, t.TempDir(), newLeaf())))
	r.notifier.Overflow()
	r.start().await("the overflow", func(s *provider.Snapshot) bool { return s.Counts.Overflows == 1 && watching(s) })
}

func TestRealKernelOverflow(t *testing.T) {
	requireLinux(t)
	queue := inotifyLimit(t, "max_queued_events")
	if queue > 1<<20 {
		t.Skipf("the kernel queues %d events, too many to cause", queue)
	}
	dir := filepath.Join(t.TempDir(), "tls")
	pair := writePair(t, dir, newLeaf())
	r := running(t, only(pair))

	release := r.notifier.Hold()
	defer release()
	// The kernel merges equal neighbours, and fsnotify has a buffer of its own.
	noise := []string{filepath.Join(dir, "a"), filepath.Join(dir, "b")}
	for _, path := range noise {
		write(t, path, nil)
	}
	for i := range queue + 8192 {
		require.NoError(t, os.Chmod(noise[i%2], 0o600))
	}
	unseen := newLeaf()
	require.NoError(t, os.RemoveAll(dir))
	writePair(t, dir, unseen)
	release()

	r.awaitServed(unseen)
	r.await("the overflow to pass", func(s *provider.Snapshot) bool { return s.Counts.Overflows > 0 && watching(s) })
	r.requireReported(provider.ErrOverflow)
	r.requireFollows(pair)
}

func inotifyLimit(t *testing.T, name string) int {
	t.Helper()
	text, err := os.ReadFile("/proc/sys/fs/inotify/" + name)
	if err != nil {
		t.Skipf("cannot learn inotify's limit: %v", err)
	}
	limit, err := strconv.Atoi(strings.TrimSpace(string(text)))
	require.NoError(t, err)
	return limit
}

func TestWatchThatKeepsBreakingIsRebuiltWithBackOff(t *testing.T) {
	pair := writePair(t, t.TempDir(), newLeaf())
	r := running(t, only(pair))
	r.notifier.CloseEvents()
	r.await("the first rebuild", func(s *provider.Snapshot) bool { return s.Counts.WatchCloses == 1 && watching(s) })

	r.notifier.CloseEvents()
	require.ErrorIs(t, r.await("the second close", notWatching).WatchErr, provider.ErrWatchClosed)
	r.settle()
	assert.Equal(t, 2, r.notifier.Opens())

	unseen := newLeaf()
	writePair(t, filepath.Dir(pair.Cert), unseen)
	r.stepUntil("the second rebuild", watching)
	r.awaitServed(unseen)
	r.requireFollows(pair)
}

func TestLastingWatchErrorIsReportedOnce(t *testing.T) {
	pair := writePair(t, t.TempDir(), newLeaf())
	r := newRig(t)
	var tries atomic.Int32
	r.notifier.BeforeAdd(func(path string) error {
		if filepath.Base(path) != filepath.Base(filepath.Dir(pair.Cert)) {
			return nil
		}
		tries.Add(1)
		return syscall.ENOSPC
	})
	r.open(only(pair)).start()
	r.stepUntil("several retries", func(*provider.Snapshot) bool { return tries.Load() > 6 })
	r.requireReported(syscall.ENOSPC)
	assert.Len(t, r.reports.Errors(), 1)
	assert.Equal(t, int64(2), r.reads.Load(), "a retry that gains nothing needs no read")

	r.notifier.BeforeAdd(nil)
	r.stepUntil("the watch to recover", watching)
	r.requireFollows(pair)
}

func TestPollServesWhenNoEventsCome(t *testing.T) {
	dir := t.TempDir()
	r := running(t, only(writePair(t, dir, newLeaf())))
	r.notifier.Mute(true)
	r.SetPollInterval(time.Second)
	for range 2 {
		cert := newLeaf()
		writePair(t, dir, cert)
		r.stepUntil("the poll", func(s *provider.Snapshot) bool { return serves(s, cert) })
	}
}

func TestPollIsOnByDefault(t *testing.T) {
	dir := t.TempDir()
	r := newRig(t)
	opts := only(writePair(t, dir, newLeaf()))
	opts.Clock = r.clock
	opts.OnRead = func(error) { r.reads.Add(1) }
	r.notifier.FailOpen(errors.ErrUnsupported)
	var err error
	r.Provider, err = file.NewWithBackend(opts, r.notifier.Open)
	require.NoError(t, err)
	r.start()

	began, cert := r.clock.Now(), newLeaf()
	writePair(t, dir, cert)
	r.stepUntil("the poll", func(s *provider.Snapshot) bool { return serves(s, cert) })
	assert.GreaterOrEqual(t, r.clock.Since(began), 10*time.Second)
}

// The paths change at each point in turn while the watches are being moved.
func TestChangeWhileWatchesAreAdded(t *testing.T) {
	requireLinux(t)
	changes := map[string]func(dir string) error{
		"directories trade places": func(dir string) error {
			a, b := filepath.Join(dir, "a"), filepath.Join(dir, "b")
			return errors.Join(os.Rename(a, a+"~"), os.Rename(b, a), os.Rename(a+"~", b))
		},
		"directory becomes a link to a watched one": func(dir string) error {
			a := filepath.Join(dir, "a")
			return errors.Join(os.Rename(a, a+"~"), os.Symlink("b", a))
		},
		"watched files are renamed over watched files": func(dir string) error {
			a, b := pairIn(filepath.Join(dir, "a")), pairIn(filepath.Join(dir, "b"))
			return errors.Join(os.Rename(b.Cert, a.Cert), os.Rename(b.Key, a.Key), os.Link(a.Cert, b.Cert), os.Link(a.Key, b.Key))
		},
	}
	for name, change := range changes {
		for point := range int32(7) {
			t.Run(fmt.Sprint(name, "/", point), func(t *testing.T) {
				dir, moved := filepath.Join(t.TempDir(), "tls"), newLeaf()
				a, b := writePair(t, filepath.Join(dir, "a"), newLeaf()), writePair(t, filepath.Join(dir, "b"), moved)
				r := running(t, file.Options{Pairs: []file.Pair{a, b}})

				var adds atomic.Int32
				finished := make(chan error, 1)
				r.notifier.BeforeAdd(func(path string) error {
					if strings.HasPrefix(path, dir) && adds.Add(1) == point+1 {
						finished <- change(dir)
					}
					return nil
				})
				// Moving dir away and back has its seven watches renewed.
				release := r.notifier.Hold()
				moveErr := errors.Join(os.Rename(dir, dir+"~"), os.Rename(dir+"~", dir))
				release()
				require.NoError(t, moveErr)
				require.Eventually(t, func() bool { return len(finished) > 0 }, patience, tick)
				require.NoError(t, <-finished)

				r.await("the other pair", func(s *provider.Snapshot) bool { return sameChain(s.Certificates[0], moved) })
				for _, pair := range []file.Pair{a, b} {
					r.settle()
					cert := newLeaf()
					renameOver(t, pair.Key, cert.KeyPEM())
					renameOver(t, pair.Cert, cert.CertPEM())
					r.awaitServed(cert)
				}
			})
		}
	}
}
