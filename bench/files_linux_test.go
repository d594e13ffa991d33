package bench_test

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/fsnotify/fsnotify"
	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/bench/internal/rig"
	"github.com/livecert/livecert/internal/testfs"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider/file"
)

// BenchmarkOneOfManyPairs swaps one of many kubelet volumes, and compares that
// with file.New, which loads them all. Upstream has no column, as it would need
// more inotify instances than Linux allows by default.
func BenchmarkOneOfManyPairs(b *testing.B) {
	for _, count := range []int{1000, 10_000} {
		b.Run(fmt.Sprintf("pairs=%d/impl=livecert", count), func(b *testing.B) { changeOneOf(b, count) })
	}
}

func changeOneOf(b *testing.B, count int) {
	ca, dir := testcerts.NewCA("bench"), b.TempDir()
	names := rig.Names(count)
	pairs := make([]file.Pair, count)
	var last *testfs.Volume
	for i, name := range names {
		last = testfs.NewVolume(filepath.Join(dir, strconv.Itoa(i)))
		require.NoError(b, last.Write(testfs.PairFiles(ca.Leaf(name))))
		pairs[i] = pairIn(last)
	}
	hello := rig.Hellos(b, names[count-1])[0]

	handles := countHandles(b)
	var p *file.Provider
	loadAll := cpuUntilRest(b, func() {
		var err error
		p, err = file.New(file.Options{Pairs: pairs, PollInterval: -1, Logger: rig.Silent()})
		require.NoError(b, err)
	})
	rig.Serve(b, p)
	awaitRest(b)
	if err := p.Snapshot().WatchErr; err != nil {
		b.Skip(err)
	}
	arrived := make(arrivals, 1)
	arrived.follow(b, p)

	var latencies rig.Latencies
	change := func(leaf *testcerts.Cert) (cpu time.Duration) {
		files := testfs.PairFiles(leaf)
		return cpuSetOffBy(b, func() {
			began := time.Now()
			require.NoError(b, last.Write(files))
			latencies = append(latencies, arrived.next(b).Sub(began))
			served, err := p.GetCertificate(hello)
			require.NoError(b, err)
			require.Equal(b, leaf.X509.Raw, served.Certificate[0])
		})
	}
	leaf := ca.Leaf(hello.ServerName)
	parses := countParses(func() { change(leaf) })

	latencies = nil
	var cpu time.Duration
	for b.Loop() {
		cpu += change(ca.Leaf(hello.ServerName))
	}
	latencies.Report(b)
	b.ReportMetric(float64(cpu)/float64(b.N), "cpu-ns/op")
	b.ReportMetric(float64(loadAll), "load-all-cpu-ns")
	b.ReportMetric(float64(loadAll)*float64(b.N)/float64(cpu), "changes/load-all")
	b.ReportMetric(parses, "parses/op")
	b.ReportMetric(float64(countHandles(b).Instances-handles.Instances), "inotify-instances")
}

// BenchmarkBusyAncestor appends to two logs in a directory above a volume. They
// take turns, because the kernel merges an event with an equal one before it.
func BenchmarkBusyAncestor(b *testing.B) {
	for _, appends := range []int{15_000, 100_000} {
		b.Run(fmt.Sprintf("appends=%d/impl=fsnotify", appends), func(b *testing.B) {
			dir := b.TempDir()
			watcher, err := fsnotify.NewWatcher()
			require.NoError(b, err)
			b.Cleanup(func() { _ = watcher.Close() })
			require.NoError(b, watcher.Add(dir))
			var errs atomic.Int64
			go func() {
				for range watcher.Events { //nolint:revive // Taking them is all that it does.
				}
			}()
			go func() {
				for range watcher.Errors {
					errs.Add(1)
				}
			}()
			timeAppends(b, dir, appends, &errs)
		})
		b.Run(fmt.Sprintf("appends=%d/impl=livecert", appends), func(b *testing.B) {
			dir := b.TempDir()
			volume := testfs.NewVolume(filepath.Join(dir, "tls"))
			require.NoError(b, volume.Write(testfs.PairFiles(twoLeaves(testcerts.ECDSA)[0])))
			var reads, errs atomic.Int64
			p, err := file.New(file.Options{
				Pairs: []file.Pair{pairIn(volume)}, PollInterval: -1, Logger: rig.Silent(),
				OnRead: func(error) { reads.Add(1) }, OnError: func(error) { errs.Add(1) },
			})
			require.NoError(b, err)
			rig.Serve(b, p)
			awaitRest(b)
			reads.Store(0)
			timeAppends(b, dir, appends, &errs)
			b.ReportMetric(float64(reads.Load())/float64(b.N), "reads/op")
		})
	}
}

func timeAppends(b *testing.B, dir string, appends int, errs *atomic.Int64) {
	var logs [2]*os.File
	for i := range logs {
		log, err := os.OpenFile(filepath.Join(dir, fmt.Sprint("log", i)), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
		require.NoError(b, err)
		b.Cleanup(func() { _ = log.Close() })
		logs[i] = log
	}
	var cpu time.Duration
	for b.Loop() {
		cpu += cpuSetOffBy(b, func() {
			for i := range appends {
				if _, err := logs[i%2].WriteString("line\n"); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(cpu)/float64(b.N), "cpu-ns/op")
	b.ReportMetric(float64(errs.Load())/float64(b.N), "errors/op")
}

// cpuUntilRest returns the CPU time of work and of all that it sets off.
func cpuUntilRest(b *testing.B, work func()) time.Duration {
	before := cpuTime(b)
	work()
	awaitRest(b)
	return cpuTime(b) - before
}

// cpuSetOffBy leaves out the CPU time of work itself.
func cpuSetOffBy(b *testing.B, work func()) time.Duration {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	before := cpuTimeOf(b, syscall.RUSAGE_THREAD)
	return cpuUntilRest(b, work) - (cpuTimeOf(b, syscall.RUSAGE_THREAD) - before)
}

func countHandles(b *testing.B) testfs.Handles {
	handles, err := testfs.CountHandles()
	require.NoError(b, err)
	return handles
}
