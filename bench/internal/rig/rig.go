// Package rig holds what the benchmarks of both modules share.
package rig

import (
	"context"
	"crypto/tls"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"

	"github.com/livecert/livecert/internal/testfs"
	"github.com/livecert/livecert/internal/testing/fixture"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/internal/testing/testcluster"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/rotator"
)

// Patience bounds every wait for something that must happen.
const Patience = 2 * time.Minute

// GetCertificate is the type of [tls.Config.GetCertificate].
type GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error)

// Silent returns a logger that providers do not mistake for an unset one.
func Silent() logr.Logger { return logr.FromSlogHandler(slog.DiscardHandler) }

// Run calls start in the background until tb ends or stop is called.
func Run(tb testing.TB, start func(context.Context) error) (stop func()) {
	return fixture.Run(tb, fixture.Quietly(start))
}

// Await waits until try returns nil.
func Await(tb testing.TB, try func(context.Context) error) {
	tb.Helper()
	fixture.Await(tb, try)
}

// Serve runs p until tb ends, and waits until it is ready.
func Serve(tb testing.TB, p provider.CertificateProvider) {
	tb.Helper()
	fixture.Serve(tb, p)
}

// NewVolume returns a kubelet volume that holds cert.
func NewVolume(tb testing.TB, cert *testcerts.Cert) *testfs.Volume {
	tb.Helper()
	volume := testfs.NewVolume(tb.TempDir())
	require.NoError(tb, volume.Write(testfs.PairFiles(cert)))
	return volume
}

// NewSecretName returns the name of a Secret in a new namespace.
func NewSecretName(tb testing.TB, cluster *testcluster.Cluster) types.NamespacedName {
	tb.Helper()
	namespace, err := cluster.Namespace(tb.Context())
	require.NoError(tb, err)
	return types.NamespacedName{Namespace: namespace, Name: "webhook-tls"}
}

// DefaultRotator returns a ready rotator for [Host], with default options.
func DefaultRotator(tb testing.TB, cluster *testcluster.Cluster) provider.CertificateProvider {
	tb.Helper()
	p, err := rotator.New(cluster.Config, rotator.Options{Secret: NewSecretName(tb, cluster), DNSNames: []string{Host}})
	require.NoError(tb, err)
	Serve(tb, p)
	return p
}

// Latencies are the times of single operations.
type Latencies []time.Duration

// Report gives the median and the 99th percentile in place of ns/op, which
// would count the pauses between operations.
func (l Latencies) Report(b *testing.B) {
	slices.Sort(l)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(l[(len(l)-1)/2]), "p50-ns")
	b.ReportMetric(float64(l[(len(l)*99+99)/100-1]), "p99-ns")
}
