package peers_test

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/livecert/livecert/bench/internal/rig"
	"github.com/livecert/livecert/internal/testing/fixture"
	"github.com/livecert/livecert/internal/testing/testcluster"
)

var suite testcluster.Suite

func TestMain(m *testing.M) { os.Exit(suite.Run(m)) }

const (
	serviceName = "webhook"
	// admissionInterval is the time between the starts of two admissions.
	admissionInterval = 20 * time.Millisecond
)

// A webhook is a fail-closed admission webhook with an empty Secret. One server
// stands for its Service, and gives each handshake to the next replica.
type webhook struct {
	*fixture.Namespace
	tb      testing.TB
	cluster *testcluster.Cluster
	secret  types.NamespacedName

	mu       sync.Mutex
	replicas []replica
	turn     int
}

type replica interface {
	GetCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error)
}

func newWebhook(tb testing.TB) *webhook {
	cluster := suite.Cluster(tb)
	w := &webhook{Namespace: fixture.New(tb, cluster, serviceName), tb: tb, cluster: cluster}
	w.secret = types.NamespacedName{Namespace: w.Name, Name: "webhook-tls"}
	listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{GetCertificate: w.nextCertificate})
	require.NoError(tb, err)
	server := &http.Server{Handler: testcluster.AdmissionHandler(), ErrorLog: slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)}
	go func() { _ = server.Serve(listener) }()
	tb.Cleanup(func() { _ = server.Close() })

	w.InstallAt(listener.Addr().(*net.TCPAddr).Port, nil)
	w.Create(&corev1.Secret{ObjectMeta: w.Meta(w.secret.Name)})
	return w
}

func (w *webhook) host() string { return w.Host() }

// configName is that of the ValidatingWebhookConfiguration.
func (w *webhook) configName() string { return w.secret.Namespace }

func (w *webhook) readSecret() *corev1.Secret { return w.Secret(w.secret.Name) }

func (w *webhook) readConfig() *admissionregistrationv1.ValidatingWebhookConfiguration {
	return w.Webhooks()
}

// route makes replicas the Service's endpoints.
func (w *webhook) route(replicas ...replica) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.replicas = slices.Clone(replicas)
}

func (w *webhook) nextCertificate(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.replicas) == 0 {
		return nil, errors.New("the Service has no endpoints")
	}
	w.turn++
	return w.replicas[w.turn%len(w.replicas)].GetCertificate(hello)
}

// A tally is the outcome of the admissions so far.
type tally struct {
	total    int
	failures []error
}

// A load is a steady stream of admissions.
type load struct {
	tb    testing.TB
	stop  func()
	mu    sync.Mutex
	tally tally
}

// startLoad begins once the first admission has passed.
func (w *webhook) startLoad() *load {
	rig.Await(w.tb, w.Admit)
	l := &load{tb: w.tb}
	l.stop = rig.Run(w.tb, func(ctx context.Context) error {
		ticks := time.Tick(admissionInterval)
		for ; ; <-ticks {
			err := w.Admit(ctx)
			if ctx.Err() != nil {
				return nil //nolint:nilerr // Being stopped is no failure.
			}
			l.mu.Lock()
			if l.tally.total++; err != nil {
				l.tally.failures = append(l.tally.failures, err)
			}
			l.mu.Unlock()
		}
	})
	return l
}

func (l *load) soFar() tally {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.tally
}

// awaitMore returns after n further admissions.
func (l *load) awaitMore(n int) {
	goal := l.soFar().total + n
	require.Eventually(l.tb, func() bool { return l.soFar().total >= goal }, rig.Patience, admissionInterval)
}

func (l *load) finish() tally {
	l.stop()
	return l.soFar()
}
