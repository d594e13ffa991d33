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

	logf "sigs.k8s.io/controller-runtime/pkg/log"
	ctrlmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/livecert/livecert/certwatcher/metrics"
	livemetrics "github.com/livecert/livecert/internal/metrics"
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

	started           atomic.Bool
	stopped           chan struct{}
	unregisterMetrics func()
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
	if cw.unregisterMetrics, err = cw.registerMetrics(certPath); err != nil {
		log.Error(err, "Could not register certificate metrics")
	}
	return cw, nil
}

var errEmptyPath = errors.New("certwatcher: the certificate path and the key path must both be set")

// registerMetrics refers to the watcher weakly, so that the global registry
// does not keep one that was never started from being collected.
func (cw *CertWatcher) registerMetrics(name string) (unregister func(), err error) {
	ref := weak.Make(cw)
	_, unregister, err = livemetrics.Register(ctrlmetrics.Registry, name, func() *provider.Snapshot {
		if cw := ref.Value(); cw != nil {
			return cw.Snapshot()
		}
		return nil
	})
	if err != nil {
		return func() {}, err
	}
	// A second call could remove the metrics of a later watcher of the same path.
	unregister = sync.OnceFunc(unregister)
	runtime.AddCleanup(cw, func(unregister func()) { unregister() }, unregister)
	return unregister, nil
}

func (cw *CertWatcher) onRead(err error) {
	countRead(err)
	if cw.files != nil { // It is nil during New's own read.
		cw.callbacks.offer(cw.current())
	}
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
func (cw *CertWatcher) GetCertificate(_ *tls.ClientHelloInfo) (*tls.Certificate, error) {
	// With one pair there is nothing to choose, and this form needs no further call.
	return cw.current(), nil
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
	defer cw.unregisterMetrics()
	return cw.files.Start(ctx)
}

// Watch blocks until Start has returned. There is no need to call it, because
// Start does the watching.
func (cw *CertWatcher) Watch() { <-cw.stopped }

// ReadCertificate reads the files once, now. If that fails, the last good
// certificate stays in service.
func (cw *CertWatcher) ReadCertificate() error { return cw.files.Reload(context.Background()) }

// Snapshot returns the current state, with any load or watch error.
func (cw *CertWatcher) Snapshot() *provider.Snapshot { return cw.files.Snapshot() }

// Ready is a healthz.Checker that fails if the certificate is not in date.
func (cw *CertWatcher) Ready(request *http.Request) error { return cw.files.Ready(request) }

// NeedLeaderElection is false, because every replica serves.
func (*CertWatcher) NeedLeaderElection() bool { return false }
