package file_test

import (
	"context"
	"crypto/tls"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/livecert/livecert/internal/testfs"
	"github.com/livecert/livecert/internal/testing/conformance"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/file"
	"github.com/livecert/livecert/provider/internal/fswatch/fswatchtest"
)

func TestNewRefusesBadOptions(t *testing.T) {
	_, err := file.New(file.Options{})
	require.EqualError(t, err, "file: set Pairs, CA or both")
	_, err = file.New(file.Options{Pairs: []file.Pair{{Cert: "a"}, {Key: "b"}}})
	require.EqualError(t, err, "file: Pairs[1].Cert is empty")

	pair := pairIn(t.TempDir())
	_, err = file.New(only(pair))
	require.ErrorIs(t, err, fs.ErrNotExist)
	require.ErrorContains(t, err, pair.Cert)
}

func TestNewWatchesAndThenReads(t *testing.T) {
	dir, second := t.TempDir(), newLeaf()
	pair := writePair(t, dir, newLeaf())
	r := newRig(t)
	rewrite := sync.OnceFunc(func() { writePair(t, dir, second) })
	r.notifier.BeforeAdd(func(string) error { rewrite(); return nil })
	r.open(only(pair))

	assert.True(t, serves(r.Snapshot(), second))
	require.NoError(t, r.Ready(nil))
}

func TestAllowMissing(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "not", "yet")
	opts := only(pairIn(dir))
	opts.AllowMissing = true
	r := running(t, opts)
	require.ErrorIs(t, r.Ready(nil), provider.ErrNoCertificate)
	_, err := r.GetCertificate(nil)
	require.ErrorIs(t, err, fs.ErrNotExist)

	// An optional Secret that does not exist yet makes an empty generation.
	volume, cert := testfs.NewVolume(dir), newLeaf()
	require.NoError(t, volume.Write(nil))
	r.settle()
	require.NoError(t, volume.Write(testfs.PairFiles(cert)))
	r.awaitServed(cert)
	require.NoError(t, r.Ready(nil))
}

func TestNothingIsLeftBehind(t *testing.T) {
	requireLinux(t)
	for name, end := range map[string]func(*testing.T, file.Options){
		"cancel": func(t *testing.T, opts file.Options) {
			r := newRig(t).open(opts)
			stop := conformance.Start(t, r)
			r.notifier.CloseEvents()
			r.requireFollows(opts.Pairs[0])
			r.await("the rebuild", func(s *provider.Snapshot) bool { return s.Counts.WatchCloses == 1 && watching(s) })
			stop()
			require.NoError(t, r.Ready(nil))
		},
		"cancel before Start": func(t *testing.T, opts file.Options) {
			ctx, cancel := context.WithCancel(t.Context())
			cancel()
			require.NoError(t, newRig(t).open(opts).Start(ctx))
		},
		"Close without Start": func(t *testing.T, opts file.Options) {
			before := handles(t).Instances
			r := newRig(t).open(opts)
			require.Equal(t, before+1, handles(t).Instances)
			require.NoError(t, r.Close())
			require.NoError(t, r.Close())
			require.ErrorContains(t, r.Start(t.Context()), "after Close")
			require.NoError(t, r.Ready(nil))
		},
		"Close while running": func(t *testing.T, opts file.Options) {
			r := running(t, opts)
			require.NoError(t, r.Close())
			require.NoError(t, r.Snapshot().LastWatchErr)
		},
		"Close racing with Start": func(t *testing.T, opts file.Options) {
			for range 20 {
				r := newRig(t).open(opts)
				result := make(chan error)
				go func() { result <- r.Start(t.Context()) }()
				runtime.Gosched()
				require.NoError(t, r.Close())
				if err := <-result; err != nil {
					require.ErrorContains(t, err, "after Close")
				}
			}
		},
		"failed New": func(t *testing.T, opts file.Options) {
			require.NoError(t, os.Remove(opts.Pairs[0].Key))
			_, err := file.New(opts)
			require.Error(t, err)
		},
		"garbage collection": func(t *testing.T, opts file.Options) {
			p, err := file.New(opts)
			require.NoError(t, err)
			// What a tls.Config holds goes on serving.
			get := p.GetCertificate
			t.Cleanup(func() {
				_, err := get(nil)
				assert.NoError(t, err)
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			opts := only(writePair(t, t.TempDir(), newLeaf()))
			before, others := handles(t), goleak.IgnoreCurrent()
			end(t, opts)
			for deadline := time.Now().Add(patience); handles(t) != before || goleak.Find(others) != nil; runtime.GC() {
				require.True(t, time.Now().Before(deadline), "had %+v, have %+v, goroutines: %v", before, handles(t), goleak.Find(others))
			}
		})
	}
}

func TestRunningProviderIsNotCollected(t *testing.T) {
	dir := t.TempDir()
	opts := only(writePair(t, dir, newLeaf()))
	opts.PollInterval = off
	p, err := file.New(opts)
	require.NoError(t, err)
	snapshot := p.Snapshot
	go func(p *file.Provider) { _ = p.Start(t.Context()) }(p)
	for range 3 {
		runtime.GC()
		cert := newLeaf()
		writePair(t, dir, cert)
		require.Eventually(t, func() bool { return serves(snapshot(), cert) }, patience, tick)
	}
	require.NoError(t, snapshot().LastWatchErr)
}

func TestGetCertificateDoesNotAllocate(t *testing.T) {
	r := running(t, only(writePair(t, t.TempDir(), newLeaf())))
	hello := &tls.ClientHelloInfo{ServerName: "localhost"}
	assert.Zero(t, testing.AllocsPerRun(1000, func() { _, _ = r.GetCertificate(hello) }))
}

func TestServingAfterCloseIsNotAForgottenStart(t *testing.T) {
	for _, closed := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			var notifier fswatchtest.Notifier
			notifier.FailOpen(errors.ErrUnsupported) // A real watch would keep the bubble's time still.
			p, err := file.NewWithBackend(only(writePair(t, t.TempDir(), newLeaf())), notifier.Open)
			require.NoError(t, err)
			if closed {
				require.NoError(t, p.Close())
			}
			_, err = p.GetCertificate(&tls.ClientHelloInfo{})
			require.NoError(t, err)
			time.Sleep(5 * time.Minute)
			assert.Equal(t, closed, p.Snapshot().WatchErr == nil, p.Snapshot().WatchErr)
		})
	}
}
