package file_test

import (
	"cmp"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/livecert/livecert/internal/testfs"
	"github.com/livecert/livecert/internal/testing/conformance"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/file"
	"github.com/livecert/livecert/provider/internal/fswatch/fswatchtest"
)

const (
	patience = time.Minute
	tick     = 2 * time.Millisecond
	off      = -1
	grace    = 250 * time.Millisecond
)

// A rig is a provider whose poll is off and whose clock stands still, unless a
// test says otherwise. No timer can then make up for a missed event.
type rig struct {
	*file.Provider
	t        *testing.T
	clock    *clocktesting.FakeClock
	notifier fswatchtest.Notifier
	reports  conformance.Reports
	reads    atomic.Int64
}

func newRig(t *testing.T) *rig { return &rig{t: t, clock: clocktesting.NewFakeClock(time.Now())} }

func (r *rig) open(opts file.Options) *rig {
	r.t.Helper()
	opts.PollInterval = cmp.Or(opts.PollInterval, off)
	opts.Clock, opts.OnError = r.clock, r.reports.OnError
	opts.OnRead = func(error) { r.reads.Add(1) }
	opts.Logger = r.reports.Logger()
	var err error
	r.Provider, err = file.NewWithBackend(opts, r.notifier.Open)
	require.NoError(r.t, err)
	r.t.Cleanup(func() { _ = r.Close() })
	return r
}

// start returns once Start has made its first read.
func (r *rig) start() *rig {
	r.t.Helper()
	r.awaitRead(func() { conformance.Start(r.t, r) })
	r.settle()
	return r
}

func running(t *testing.T, opts file.Options) *rig {
	t.Helper()
	return newRig(t).open(opts).start()
}

func (r *rig) awaitRead(cause func()) {
	r.t.Helper()
	before := r.reads.Load()
	cause()
	require.Eventually(r.t, func() bool { return r.reads.Load() > before }, patience, tick, "a read")
}

// settle lets the reads for earlier events finish, so that they cannot make up
// for a later event that is missed. Returning too soon only makes a test lenient.
func (r *rig) settle() {
	for seen := int64(-1); seen != r.reads.Load(); time.Sleep(10 * time.Millisecond) {
		seen = r.reads.Load()
	}
}

func (r *rig) await(what string, ok func(*provider.Snapshot) bool) *provider.Snapshot {
	r.t.Helper()
	return conformance.Await(r.t, r, what, ok)
}

// awaitServed waits for the whole chain of cert, and for the errors to clear.
func (r *rig) awaitServed(cert *testcerts.Cert) {
	r.t.Helper()
	r.await("the new chain", func(s *provider.Snapshot) bool { return s.LoadErr == nil && serves(s, cert) })
}

// stepUntil lets time pass until ok.
func (r *rig) stepUntil(what string, ok func(*provider.Snapshot) bool) {
	r.t.Helper()
	require.Eventually(r.t, func() bool {
		if ok(r.Snapshot()) {
			return true
		}
		r.clock.Step(grace)
		return false
	}, patience, tick, what)
}

// requireFollows renews the pair twice, once in place and once by renaming.
func (r *rig) requireFollows(pair file.Pair) {
	r.t.Helper()
	for _, put := range []func(*testing.T, string, []byte){write, renameOver} {
		r.settle()
		cert := newLeaf()
		put(r.t, pair.Key, cert.KeyPEM())
		put(r.t, pair.Cert, cert.CertPEM())
		r.awaitServed(cert)
	}
}

func serves(s *provider.Snapshot, cert *testcerts.Cert) bool {
	return slices.ContainsFunc(s.Certificates, func(c provider.Certificate) bool { return sameChain(c, cert) })
}

func sameChain(served provider.Certificate, cert *testcerts.Cert) bool {
	return slices.EqualFunc(served.TLS.Certificate, cert.TLS().Certificate, slices.Equal)
}

func watching(s *provider.Snapshot) bool { return s.WatchErr == nil }

func notWatching(s *provider.Snapshot) bool { return s.WatchErr != nil }

func loadFailed(s *provider.Snapshot) bool { return s.LoadErr != nil }

func newIssuer() *testcerts.Cert { return testcerts.NewCA("root").Intermediate("issuer") }

// newLeaf has a chain of two.
func newLeaf() *testcerts.Cert { return newIssuer().Leaf() }

func only(pair file.Pair) file.Options {
	return file.Options{Pairs: []file.Pair{pair}, Logger: silent()}
}

// silent is not logr.Discard, which is the zero logger and so means the default.
func silent() logr.Logger { return logr.FromSlogHandler(slog.DiscardHandler) }

func pairIn(dir string) file.Pair {
	return file.Pair{Cert: filepath.Join(dir, testfs.CertName), Key: filepath.Join(dir, testfs.KeyName)}
}

func writePair(t *testing.T, dir string, cert *testcerts.Cert) file.Pair {
	t.Helper()
	require.NoError(t, os.MkdirAll(dir, 0o755))
	pair := pairIn(dir)
	write(t, pair.Key, cert.KeyPEM())
	write(t, pair.Cert, cert.CertPEM())
	return pair
}

func write(t *testing.T, path string, data []byte) {
	t.Helper()
	require.NoError(t, os.WriteFile(path, data, 0o600))
}

func renameOver(t *testing.T, path string, data []byte) {
	t.Helper()
	write(t, path+".new", data)
	require.NoError(t, os.Rename(path+".new", path))
}

func requireLinux(t *testing.T) {
	t.Helper()
	if runtime.GOOS != "linux" {
		t.Skip("this is promised only for inotify")
	}
}

func handles(t *testing.T) testfs.Handles {
	t.Helper()
	h, err := testfs.CountHandles()
	require.NoError(t, err)
	return h
}
