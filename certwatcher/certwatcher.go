package certwatcher

import (
	"context"
	"crypto/tls"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	logf "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/file"
)

var errEmptyPath = errors.New("certwatcher: the certificate path and the key path must both be set")

// A CertWatcher serves the certificate in a pair of files and follows its
// changes. It is also a [provider.CertificateProvider].
type CertWatcher struct {
	// RWMutex is here for source compatibility. The watcher never takes it.
	sync.RWMutex

	// files does the work: it watches, reads and serves.
	files             *file.Provider
	callbacks         callbacks
	unregisterMetrics func()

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
	files, err := file.New(file.Options{
		Pairs:  []file.Pair{{Cert: certPath, Key: keyPath}},
		Logger: log,
		OnRead: cw.onRead,
	})
	if err != nil {
		return nil, err
	}
	cw.files = files
	if err := cw.registerMetrics(certPath); err != nil {
		log.Error(err, "Could not register certificate metrics")
	}
	return cw, nil
}

// onRead runs after every read of the files, whether or not they have changed.
func (cw *CertWatcher) onRead(err error) {
	countRead(err)
	cw.callbacks.notify(cw.current)
}

// current returns the newest certificate in service. New has loaded one, and a
// pair never leaves service.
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

// GetCertificate returns the current certificate. The hello may be nil, which
// gets the newest one even if that is only for clients.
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
	defer cw.unregisterMetrics()

	var notifying sync.WaitGroup
	defer notifying.Wait()
	notifying.Go(func() { cw.notifyOnChange(ctx) })
	return cw.files.Start(ctx)
}

// notifyOnChange tells the callback whenever the certificate in service changes.
// onRead alone would miss a renewal that was not valid yet, which enters on a timer.
func (cw *CertWatcher) notifyOnChange(ctx context.Context) {
	for ctx.Err() == nil {
		changed := cw.Snapshot().Changed()
		cw.callbacks.notify(cw.current)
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
