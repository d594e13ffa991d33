package bench_test

import (
	"context"
	"crypto/x509"
	"path/filepath"
	"reflect"
	"runtime"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/require"
	"k8s.io/utils/clock"
	upstream "sigs.k8s.io/controller-runtime/pkg/certwatcher"
	upstreammetrics "sigs.k8s.io/controller-runtime/pkg/certwatcher/metrics"

	"github.com/livecert/livecert/bench/internal/rig"
	"github.com/livecert/livecert/internal/testfs"
	testcerts "github.com/livecert/livecert/internal/testing/certs"
	"github.com/livecert/livecert/provider/file"
)

// pollInterval is short enough to measure, and lets the process fall asleep
// between polls, so that waking it is part of their cost.
const pollInterval = 4 * time.Millisecond

// BenchmarkIdlePoll reports the CPU time of the whole process for each poll of
// files that do not change.
func BenchmarkIdlePoll(b *testing.B) {
	for _, key := range keyTypes() {
		leaf := twoLeaves(key.kind)[0]
		b.Run(key.name+"/impl=upstream", func(b *testing.B) {
			pair := pairIn(rig.NewVolume(b, leaf))
			w, err := upstream.New(pair.Cert, pair.Key)
			require.NoError(b, err)
			timePolls(b, w.WithWatchInterval(pollInterval).Start, func() float64 { return testutil.ToFloat64(upstreammetrics.ReadCertificateTotal) })
		})
		b.Run(key.name+"/impl=livecert", func(b *testing.B) {
			// The drop-in is this provider, but takes no clock to count polls with.
			var counter pollCounter
			p, err := file.New(file.Options{
				Pairs: []file.Pair{pairIn(rig.NewVolume(b, leaf))}, PollInterval: pollInterval, Clock: &counter, Logger: rig.Silent(),
			})
			require.NoError(b, err)
			timePolls(b, p.Start, func() float64 { return float64(counter.polls.Load()) })
		})
	}
}

// pollCounter is the real clock.
type pollCounter struct {
	clock.RealClock
	polls atomic.Int64
}

func (c *pollCounter) NewTimer(d time.Duration) clock.Timer {
	if d == pollInterval {
		c.polls.Add(1)
	}
	return c.RealClock.NewTimer(d)
}

func timePolls(b *testing.B, start func(context.Context) error, polls func() float64) {
	rig.Run(b, start)
	// It sleeps in long stretches, since waking for each poll would add to its cost.
	idle := func(atLeast int) (passed float64) {
		for before := polls(); passed < float64(atLeast); passed = polls() - before {
			time.Sleep(time.Duration(atLeast-int(passed)) * pollInterval)
		}
		return passed
	}
	var passed float64
	parses := countParses(func() { passed = idle(50) })
	b.ReportMetric(parses/passed, "parses/op")

	before := cpuTime(b)
	passed = idle(b.N)
	b.ReportMetric(float64(cpuTime(b)-before)/passed, "cpu-ns/op")
	b.ReportMetric(0, "ns/op")
}

func cpuTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	require.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// BenchmarkOneOfManyPairs swaps one of a thousand kubelet volumes. Upstream has
// no column, as it would need more inotify instances than Linux allows by default.
func BenchmarkOneOfManyPairs(b *testing.B) {
	ca, dir := testcerts.NewCA("bench"), b.TempDir()
	names := rig.Names(1000)
	pairs := make([]file.Pair, len(names))
	var last *testfs.Volume
	for i, name := range names {
		last = testfs.NewVolume(filepath.Join(dir, strconv.Itoa(i)))
		require.NoError(b, last.Write(testfs.PairFiles(ca.Leaf(name))))
		pairs[i] = pairIn(last)
	}
	hello := rig.Hellos(b, names[len(names)-1])[0]

	b.Run("pairs=1000/impl=livecert", func(b *testing.B) {
		before := countHandles(b)
		p, err := file.New(file.Options{Pairs: pairs, Logger: rig.Silent()})
		require.NoError(b, err)
		rig.Serve(b, p)
		arrived := make(arrivals, 1)
		arrived.follow(b, p)

		change := func(leaf *testcerts.Cert) time.Duration {
			files := testfs.PairFiles(leaf)
			began := time.Now()
			require.NoError(b, last.Write(files))
			took := arrived.next(b).Sub(began)
			served, err := p.GetCertificate(hello)
			require.NoError(b, err)
			require.Equal(b, leaf.X509.Raw, served.Certificate[0])
			awaitRest(b)
			return took
		}
		awaitRest(b)
		leaf := ca.Leaf(hello.ServerName)
		parses := countParses(func() { change(leaf) })

		var latencies rig.Latencies
		cpuBefore := cpuTime(b)
		for b.Loop() {
			latencies = append(latencies, change(ca.Leaf(hello.ServerName)))
		}
		latencies.Report(b)
		b.ReportMetric(float64(cpuTime(b)-cpuBefore)/float64(b.N), "cpu-ns/op")
		b.ReportMetric(parses, "parses/op")
		b.ReportMetric(float64(countHandles(b).Instances-before.Instances), "inotify-instances")
	})
}

func countHandles(b *testing.B) testfs.Handles {
	handles, err := testfs.CountHandles()
	require.NoError(b, err)
	return handles
}

// awaitRest waits until the process has stopped using the CPU.
func awaitRest(b *testing.B) {
	for {
		before := cpuTime(b)
		time.Sleep(20 * time.Millisecond)
		if cpuTime(b)-before < 2*time.Millisecond {
			return
		}
	}
}

// countParses returns how many certificates the process parses during work. It
// needs no hook in the code under test, because each parse allocates one
// x509.Certificate and the heap profile can record every allocation.
func countParses(work func()) float64 {
	defer func(rate int) { runtime.MemProfileRate = rate }(runtime.MemProfileRate)
	runtime.MemProfileRate = 0
	before := parsesInHeapProfile()
	runtime.MemProfileRate = 1
	work()
	runtime.MemProfileRate = 0
	return float64(parsesInHeapProfile() - before)
}

func parsesInHeapProfile() (parses int64) {
	// The profile can be two collections behind.
	runtime.GC()
	runtime.GC()
	var records []runtime.MemProfileRecord
	n, complete := runtime.MemProfile(nil, true)
	for !complete {
		records = make([]runtime.MemProfileRecord, 2*n)
		n, complete = runtime.MemProfile(records, true)
	}
	size := int64(reflect.TypeFor[x509.Certificate]().Size())
	for _, record := range records[:n] {
		if record.AllocObjects == 0 || record.AllocBytes/record.AllocObjects < size {
			continue
		}
		frames := runtime.CallersFrames(record.Stack())
		for more := true; more; {
			var frame runtime.Frame
			if frame, more = frames.Next(); frame.Function == "crypto/x509.parseCertificate" {
				parses += record.AllocObjects
			}
		}
	}
	return parses
}
