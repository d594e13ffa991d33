package bench_test

import (
	"context"
	"crypto/x509"
	"reflect"
	"runtime"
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

func cpuTime(b *testing.B) time.Duration { return cpuTimeOf(b, syscall.RUSAGE_SELF) }

func cpuTimeOf(b *testing.B, who int) time.Duration {
	var usage syscall.Rusage
	require.NoError(b, syscall.Getrusage(who, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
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
