// Package certwatcher is a drop-in replacement for controller-runtime's
// pkg/certwatcher. Changing the import path is the whole migration:
//
//	import "github.com/livecert/livecert/certwatcher"
//
// It serves a renewed certificate within moments however the files are
// replaced, keeps the last good one when they are broken, and reports every
// failure. For more options, use the package provider/file that it is built on.
package certwatcher

import (
	"context"
	"crypto/tls"
	"errors"
	"net/http"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"github.com/prometheus/client_golang/prometheus"
	logf "sigs.k8s.io/controller-runtime/pkg/log"
	ctrlmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/livecert/livecert/certwatcher/metrics"
	"github.com/livecert/livecert/internal/engine/registry"
	livemetrics "github.com/livecert/livecert/metrics"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/file"
)

// A CertWatcher serves the certificate in a pair of files and follows its
// changes. It is also a [provider.CertificateProvider].
type CertWatcher struct {
	// RWMutex is here for source compatibility. The watcher never takes it.
	sync.RWMutex

	files     *file.Provider
	callbacks callbacks
	// unregister removes its metrics.
	unregister func()

	started atomic.Bool
	stopped chan struct{}
}

var _ provider.CertificateProvider = (*CertWatcher)(nil)

// New reads the certificate and key, which may be one file, and fails if it
// cannot. The watcher serves them at once, and follows changes once started.
func New(certPath, keyPath string) (*CertWatcher, error) {
	if certPath == "" || keyPath == "" {
		countRead(errEmptyPath)
		return nil, errEmptyPath
	}
	log := logf.Log.WithName("controller-runtime").WithName("certwatcher").WithValues("cert", certPath, "key", keyPath)
	cw := &CertWatcher{stopped: make(chan struct{})}
	var err error
	cw.files, err = file.New(file.Options{
		Pairs:  []file.Pair{{Cert: certPath, Key: keyPath}},
		Logger: log,
		OnRead: cw.onRead,
	})
	if err != nil {
		return nil, err
	}
	if err := cw.registerMetrics(certPath); err != nil {
		log.Error(err, "Could not register certificate metrics")
	}
	return cw, nil
}

var errEmptyPath = errors.New("certwatcher: the certificate path and the key path must both be set")

func (cw *CertWatcher) registerMetrics(name string) error {
	ref := weakWatcher{watcher: weak.Make(cw)}
	unregister, _, err := registry.Register(ctrlmetrics.Registry, name, func(name string) prometheus.Collector {
		return livemetrics.NewCollector(name, ref)
	})
	cw.unregister = registry.Provisional(ref.Snapshot, unregister)
	runtime.AddCleanup(cw, func(unregister func()) { unregister() }, cw.unregister)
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

func (cw *CertWatcher) onRead(err error) {
	countRead(err)
	cw.callbacks.offer(cw.current)
}

func countRead(err error) {
	metrics.ReadCertificateTotal.Inc()
	if err != nil {
		metrics.ReadCertificateErrors.Inc()
	}
}

// current relies on New having loaded the pair, which then never leaves service.
func (cw *CertWatcher) current() *tls.Certificate { return cw.Snapshot().Certificates[0].TLS }

// WithWatchInterval sets how often the files are checked without an event, and
// returns the watcher. Zero means the default of 10 seconds, and a negative
// interval switches the poll off.
func (cw *CertWatcher) WithWatchInterval(interval time.Duration) *CertWatcher {
	cw.files.SetPollInterval(interval)
	return cw
}

// RegisterCallback replaces any earlier callback. It calls callback with the
// current certificate before it returns, and later with each new one, in order,
// from another goroutine. The callback may be slow, and may use the watcher.
func (cw *CertWatcher) RegisterCallback(callback func(tls.Certificate)) {
	cw.callbacks.register(callback, cw.current)
}

// GetCertificate returns the current certificate. The hello may be nil.
func (cw *CertWatcher) GetCertificate(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	return cw.files.GetCertificate(hello)
}

// GetClientCertificate returns the current certificate, for use on a client.
func (cw *CertWatcher) GetClientCertificate(request *tls.CertificateRequestInfo) (*tls.Certificate, error) {
	return cw.files.GetClientCertificate(request)
}

// Start follows the files until ctx ends, then returns nil. The last
// certificate stays in service. A second call is an error.
func (cw *CertWatcher) Start(ctx context.Context) error {
	if !cw.started.CompareAndSwap(false, true) {
		return errors.New("certwatcher: watcher was already started")
	}
	defer close(cw.stopped)
	defer cw.unregister()
	var following sync.WaitGroup
	defer following.Wait()
	following.Go(func() { cw.follow(ctx) })
	return cw.files.Start(ctx)
}

// follow is for a renewal that was held back, which enters with no read.
func (cw *CertWatcher) follow(ctx context.Context) {
	for ctx.Err() == nil {
		changed := cw.Snapshot().Changed()
		cw.callbacks.offer(cw.current)
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// Watch blocks until Start has returned. There is no need to call it, because
// Start does the watching.
func (cw *CertWatcher) Watch() { <-cw.stopped }

// ReadCertificate reads the files once, now. If that fails, the last good
// certificate stays in service.
func (cw *CertWatcher) ReadCertificate() error { return cw.files.Reload(context.Background()) }

// Snapshot returns the current state, with any load or watch error.
func (cw *CertWatcher) Snapshot() *provider.Snapshot { return cw.files.Snapshot() }

// Ready is a healthz.Checker that fails if the certificate cannot work.
func (cw *CertWatcher) Ready(request *http.Request) error { return cw.files.Ready(request) }

// NeedLeaderElection is false, because every replica serves.
func (*CertWatcher) NeedLeaderElection() bool { return false }
