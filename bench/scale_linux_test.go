package bench_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/livecert/livecert/bench/internal/rig"
	"github.com/livecert/livecert/cabundle"
	"github.com/livecert/livecert/internal/testing/conformance"
	"github.com/livecert/livecert/internal/testing/crowd"
)

func issuerNames() []string { return []string{"guard", "rotator"} }

func newIssuer(tb testing.TB, name, namespace string, t cabundle.Target, admin client.Client) crowd.Issuer {
	if name == "rotator" {
		return crowd.Rotator(namespace, t, admin)
	}
	issuer, err := crowd.Guard(namespace, t, tb.TempDir())
	require.NoError(tb, err)
	return issuer
}

// BenchmarkManyTargets adds a CA to the objects of one selector, beside one
// client that patches each in turn. It measures once, whatever -benchtime says.
func BenchmarkManyTargets(b *testing.B) {
	for _, size := range []struct {
		kind              string
		objects, replicas int
	}{{"webhook", 100, 3}, {"webhook", 100, 10}, {"webhook", 1000, 3}, {"crd", 1000, 3}} {
		for _, name := range issuerNames() {
			b.Run(fmt.Sprintf("kind=%s/objects=%d/replicas=%d/impl=%s", size.kind, size.objects, size.replicas, name), func(b *testing.B) {
				cluster := suite.Cluster(b)
				var c *crowd.Crowd
				if size.kind == "crd" {
					c = crowd.CRDs(b, cluster, size.objects, 1000)
				} else {
					c = crowd.Webhooks(b, cluster, size.objects)
				}
				oneClient := c.PatchAll()
				install, change := c.Run(newIssuer(b, name, c.Namespace, c.Target, cluster.Client), size.replicas)
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(oneClient.Seconds(), "one-client-s")
				b.ReportMetric(install.Took.Seconds(), "install-s")
				b.ReportMetric(change.Took.Seconds(), "add-ca-s")
				b.ReportMetric(float64(change.Patches)/float64(size.objects), "patches/object")
				b.ReportMetric(float64(max(install.PeakInFlight, change.PeakInFlight)), "in-flight")
				b.ReportMetric(float64(len(install.Errors)+len(change.Errors)), "errors")
				b.ReportMetric(float64(len(strings.Join(change.Log, "\n"))), "log-bytes")
			})
		}
	}
}

// BenchmarkLargeCRDs has one replica, in a process of its own, inject 20 CRDs of
// 10 MB in all and then add a CA. It reports how much higher its memory peaks than
// with 20 CRDs that have no schema. It measures once, whatever -benchtime says.
func BenchmarkLargeCRDs(b *testing.B) {
	for _, name := range issuerNames() {
		b.Run("impl="+name, func(b *testing.B) {
			smallResident, smallHeap := peaksWith(b, name, 0)
			resident, heap := peaksWith(b, name, 500_000)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(resident, "resident-bytes")
			b.ReportMetric(resident-smallResident, "added-resident-bytes")
			b.ReportMetric(heap-smallHeap, "added-heap-bytes")
		})
	}
}

func peaksWith(b *testing.B, name string, schemaBytes int) (resident, heap float64) {
	cluster := suite.Cluster(b)
	c := crowd.CRDs(b, cluster, 20, schemaBytes)
	self, err := os.Executable()
	require.NoError(b, err)
	cmd := exec.CommandContext(b.Context(), self, "-test.run=^$", "-test.bench=^BenchmarkReplicaOfLargeCRDs$", "-test.benchtime=1x")
	cmd.Env = append(os.Environ(), "ISSUER="+name, "CROWD="+c.Namespace, "API_HOST="+cluster.Config.Host,
		"API_CA="+string(cluster.Config.CAData), "API_CERT="+string(cluster.Config.CertData), "API_KEY="+string(cluster.Config.KeyData))
	output, err := cmd.CombinedOutput()
	require.NoError(b, err, "%s", output)
	return number(b, `(\d+) resident-bytes`, output), number(b, `(\d+) heap-bytes`, output)
}

func number(b *testing.B, pattern string, text []byte) float64 {
	match := regexp.MustCompile(pattern).FindSubmatch(text)
	require.NotNil(b, match, "%s", text)
	n, err := strconv.ParseFloat(string(match[1]), 64)
	require.NoError(b, err)
	return n
}

// BenchmarkReplicaOfLargeCRDs is the process that BenchmarkLargeCRDs starts.
func BenchmarkReplicaOfLargeCRDs(b *testing.B) {
	namespace := os.Getenv("CROWD")
	if namespace == "" {
		b.Skip("BenchmarkLargeCRDs runs it")
	}
	cfg := &rest.Config{Host: os.Getenv("API_HOST"), TLSClientConfig: rest.TLSClientConfig{
		CAData: []byte(os.Getenv("API_CA")), CertData: []byte(os.Getenv("API_CERT")), KeyData: []byte(os.Getenv("API_KEY")),
	}}
	admin, err := client.New(cfg, client.Options{})
	require.NoError(b, err)
	issuer := newIssuer(b, os.Getenv("ISSUER"), namespace, cabundle.CRDConversion("").Matching(crowd.Selector(namespace)), admin)
	wire := &crowd.Wire{Resource: "customresourcedefinitions"}
	p, err := issuer.Open(wire.Tap(cfg), &conformance.Reports{})
	require.NoError(b, err)
	rig.Serve(b, p)
	require.NoError(b, issuer.AddCA(b.Context()))
	var accepted int
	rig.Await(b, func(context.Context) error {
		accepted += wire.Take().Accepted
		return expect(min(accepted, 2*20), 2*20, "patches")
	})
	time.Sleep(40 * time.Second) // for a probe of the watch

	status, err := os.ReadFile("/proc/self/status")
	require.NoError(b, err)
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	b.ReportMetric(1024*number(b, `VmHWM:\s*(\d+) kB`, status), "resident-bytes")
	b.ReportMetric(float64(stats.HeapSys), "heap-bytes") // The most that the heap has needed.
}
