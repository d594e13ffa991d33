package certwatcher

import (
	"runtime"
	"weak"

	"github.com/prometheus/client_golang/prometheus"
	ctrlmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/livecert/livecert/certwatcher/metrics"
	"github.com/livecert/livecert/internal/engine/registry"
	livemetrics "github.com/livecert/livecert/metrics"
	"github.com/livecert/livecert/provider"
)

// countRead counts a read on controller-runtime's own counters.
func countRead(err error) {
	metrics.ReadCertificateTotal.Inc()
	if err != nil {
		metrics.ReadCertificateErrors.Inc()
	}
}

// registerMetrics exports the watcher's state until Start returns, the watcher is
// garbage collected, or livecert.AddToManager exports it under another name.
func (cw *CertWatcher) registerMetrics(name string) error {
	ref := weakWatcher{watcher: weak.Make(cw)}
	unregister, _, err := registry.Register(ctrlmetrics.Registry, name, func(name string) prometheus.Collector {
		return livemetrics.NewCollector(name, ref)
	})
	cw.unregisterMetrics = registry.Provisional(ref.Snapshot, unregister)
	runtime.AddCleanup(cw, func(unregister func()) { unregister() }, cw.unregisterMetrics)
	return err
}

// weakWatcher is as much of a provider as a collector needs. With it, the global
// registry does not keep a watcher that was never started from being collected.
type weakWatcher struct {
	provider.CertificateProvider
	watcher weak.Pointer[CertWatcher]
}

func (w weakWatcher) Snapshot() *provider.Snapshot {
	if cw := w.watcher.Value(); cw != nil {
		return cw.Snapshot()
	}
	return nil
}
