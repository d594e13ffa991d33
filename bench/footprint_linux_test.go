package bench_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/bench/internal/rig"
	"github.com/livecert/livecert/internal/testfs"
	"github.com/livecert/livecert/internal/testing/testcerts"
)

// BenchmarkFootprint builds a program around each entry point, runs it until it
// serves, and reports its size and memory. An operator links most of what the
// Kubernetes entry points need anyway, so a plain server is measured too.
func BenchmarkFootprint(b *testing.B) {
	for _, host := range []string{"server", "operator"} {
		for _, entry := range []string{"fixed", "upstream", "certwatcher", "file", "poll", "secret", "rotator"} {
			b.Run("in="+host+"/entry="+entry, func(b *testing.B) {
				sources := []string{"main.go", "host_" + host + ".go", "entry_" + entry + ".go"}
				switch {
				case host == "server":
				case entry == "fixed", entry == "upstream", entry == "certwatcher":
					sources = append(sources, "add_runnable.go")
				default:
					sources = append(sources, "add_provider.go")
				}
				if host == "operator" || entry == "secret" || entry == "rotator" {
					sources = append(sources, "cluster.go")
				}
				reportFootprint(b, build(b, sources))
			})
		}
	}
}

func build(b *testing.B, sources []string) (program string) {
	program = filepath.Join(b.TempDir(), "program")
	cmd := exec.CommandContext(b.Context(), "go", append([]string{"build", "-ldflags=-s -w", "-o", program}, sources...)...)
	cmd.Dir = filepath.Join("testdata", "footprint")
	output, err := cmd.CombinedOutput()
	require.NoError(b, err, "%s", output)
	return program
}

func reportFootprint(b *testing.B, program string) {
	cluster, leaf := suite.Cluster(b), testcerts.NewCA("bench").Leaf(rig.Host)
	object, volume := createSecret(b, cluster, leaf), rig.NewVolume(b, leaf)

	ctx, cancel := context.WithTimeout(b.Context(), rig.Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, program)
	cmd.Env = append(os.Environ(),
		"CERT_FILE="+volume.Path(testfs.CertName), "KEY_FILE="+volume.Path(testfs.KeyName),
		"NAMESPACE="+object.Namespace, "SECRET="+object.Name, "DNS_NAME="+rig.Host,
		"API_HOST="+cluster.Config.Host, "API_CA="+string(cluster.Config.CAData),
		"API_CERT="+string(cluster.Config.CertData), "API_KEY="+string(cluster.Config.KeyData))
	var log strings.Builder
	cmd.Stderr = &log
	output, err := cmd.Output()
	require.NoError(b, err, "%s", &log)

	var live, resident, goroutines float64
	_, err = fmt.Sscan(string(output), &live, &resident, &goroutines)
	require.NoError(b, err)
	info, err := os.Stat(program)
	require.NoError(b, err)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(info.Size()), "binary-bytes")
	b.ReportMetric(live, "live-bytes")
	b.ReportMetric(resident, "resident-bytes")
	b.ReportMetric(goroutines, "goroutines")
}
