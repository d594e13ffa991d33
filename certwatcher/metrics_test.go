package certwatcher_test

import (
	"os"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	upstream "sigs.k8s.io/controller-runtime/pkg/certwatcher/metrics"
	ctrlmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/livecert/livecert/certwatcher"
	"github.com/livecert/livecert/certwatcher/metrics"
	"github.com/livecert/livecert/internal/testing/conformance"
	"github.com/livecert/livecert/provider"
)

type counts struct{ reads, errors int }

func readCounts() counts {
	return counts{int(testutil.ToFloat64(upstream.ReadCertificateTotal)), int(testutil.ToFloat64(upstream.ReadCertificateErrors))}
}

// scrape returns one provider's series, by name and the value of any other label.
func scrape(t *testing.T, name string) map[string]float64 {
	t.Helper()
	families, err := ctrlmetrics.Registry.Gather()
	require.NoError(t, err)
	series := map[string]float64{}
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			key, mine := family.GetName(), false
			for _, label := range metric.GetLabel() {
				if label.GetName() == "provider" {
					mine = label.GetValue() == name
				} else {
					key += " " + label.GetValue()
				}
			}
			if mine {
				series[key] = metric.GetGauge().GetValue() + metric.GetCounter().GetValue()
			}
		}
	}
	return series
}

func TestReadsCountOnUpstreamsCounters(t *testing.T) {
	assert.Same(t, upstream.ReadCertificateTotal, metrics.ReadCertificateTotal)
	assert.Same(t, upstream.ReadCertificateErrors, metrics.ReadCertificateErrors)
	want := readCounts()
	requireAdded := func(reads, errors int) {
		t.Helper()
		want = counts{want.reads + reads, want.errors + errors}
		require.Equal(t, want, readCounts())
	}

	m := newMount(t)
	requireAdded(1, 0)
	require.NoError(t, m.ReadCertificate())
	requireAdded(1, 0)
	require.NoError(t, os.Remove(m.keyPath))
	for range 2 {
		require.ErrorIs(t, m.ReadCertificate(), os.ErrNotExist)
		requireAdded(1, 1)
	}
	for _, keyPath := range []string{m.keyPath, ""} {
		_, err := certwatcher.New(m.certPath, keyPath)
		require.Error(t, err)
		requireAdded(1, 1)
	}

	stop := conformance.Start(t, m)
	require.Eventually(t, func() bool { return readCounts().errors > want.errors+1 }, patience, tick, "background reads count too")
	stop()
}

func TestLivecertMetricsNeedNoCode(t *testing.T) {
	m := newMount(t)
	stop := conformance.Start(t, m)
	cert := m.renew()
	series := scrape(t, m.certPath)
	assert.InDelta(t, float64(cert.X509.NotAfter.Unix()), series["livecert_certificate_expiration_timestamp_seconds "+m.certPath], 0)
	assert.InDelta(t, 2, series["livecert_reloads_total success"], 0)
	assert.InDelta(t, 1, series["livecert_load_healthy"], 0)
	assert.Contains(t, series, "livecert_watch_errors_total overflow")

	require.NoError(t, os.WriteFile(m.certPath, []byte("garbage"), 0o600))
	conformance.Await(t, m, "the error", func(s *provider.Snapshot) bool { return s.LoadErr != nil })
	series = scrape(t, m.certPath)
	assert.Positive(t, series["livecert_reloads_total error"])
	assert.Zero(t, series["livecert_load_healthy"])

	stop()
	assert.Empty(t, scrape(t, m.certPath))
}

func TestTwoWatchersOfOnePathAreBothExported(t *testing.T) {
	m := newMount(t)
	second, err := certwatcher.New(m.certPath, m.keyPath)
	require.NoError(t, err)
	conformance.Start(t, m)
	conformance.Start(t, second)
	assert.NotEmpty(t, scrape(t, m.certPath))
	assert.NotEmpty(t, scrape(t, m.certPath+"-2"))
}
