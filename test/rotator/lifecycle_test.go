package rotator_test

import (
	"context"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"k8s.io/client-go/rest"

	"github.com/livecert/livecert/cabundle"
	"github.com/livecert/livecert/internal/testing/conformance"
	"github.com/livecert/livecert/internal/testing/testcluster"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/rotator"
)

// The outage outlasts Overlap, which must not count as time to catch up.
func TestOutageInTheMiddleOfARotation(t *testing.T) {
	// A replica takes up to three seconds to notice that an outage has ended.
	s := parallelScene(t, func(o *rotator.Options) { o.Overlap = overlap + 3*time.Second })
	s.startReady(3)
	s.admit()
	behind := s.replicas[2]
	behind.proxy.Refuse()
	old := s.request(rotator.RotateAnnotation)
	for _, r := range s.replicas[:2] {
		await(t, "promotion", func() bool { return status(r).Phase == provider.PhasePromoted })
	}
	s.replicas[0].proxy.Refuse()
	s.replicas[1].proxy.Refuse()
	for _, r := range s.replicas {
		s.awaitProblem(r, "get secret")
		require.NoError(t, r.Ready(nil))
	}
	time.Sleep(s.options.Overlap)

	for _, r := range s.replicas {
		require.NoError(t, r.proxy.Restore())
	}
	s.awaitReplaced(old)
	for _, r := range s.replicas {
		s.awaitHealthy(r)
	}
	s.requireNoFailure(2)
}

func TestAPIServerRestart(t *testing.T) {
	s := newScene(t, quickly)
	var reports conformance.Reports
	s.options.Logger = reports.Logger()
	start := func() provider.CertificateProvider {
		p, err := rotator.New(s.config, s.options)
		require.NoError(t, err)
		conformance.Start(t, p)
		return p
	}
	veteran := start()
	s.awaitHealthy(veteran)

	require.NoError(t, s.cluster.Down())
	newcomer := start()
	func() {
		defer func() { require.NoError(t, s.cluster.Up()) }()
		s.awaitProblem(veteran, "get secret")
		s.awaitProblem(newcomer, "get secret")
		require.NoError(t, veteran.Ready(nil))
		require.Error(t, newcomer.Ready(nil))
	}()
	began := time.Now()
	s.awaitHealthy(veteran)
	s.awaitHealthy(newcomer)
	t.Logf("healthy %s after the API server was ready", time.Since(began).Round(time.Millisecond))
	assert.True(t, leaf(veteran).Equal(leaf(newcomer)))

	old := s.request(rotator.RotateAnnotation)
	conformance.Await(t, veteran, "a rotation", func(s *provider.Snapshot) bool { return !holds(s.CAs, old) })
}

func TestStopLeavesNoGoroutine(t *testing.T) {
	s := newScene(t, quickly, withExtraCertificates)
	var reports conformance.Reports
	s.options.Logger = reports.Logger()
	var hang, hanging atomic.Bool
	cfg := rest.CopyConfig(s.config)
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			if hang.Load() && r.Method == http.MethodPut {
				hanging.Store(true)
				<-r.Context().Done()
			}
			return next.RoundTrip(r)
		})
	})
	before := goleak.IgnoreCurrent()

	certs, err := rotator.New(cfg, s.options)
	require.NoError(t, err)
	cas, err := cabundle.New(cfg, cabundle.Options{Target: s.options.Targets[0]})
	require.NoError(t, err)
	stopCerts, stopCAs := conformance.Start(t, certs), conformance.Start(t, cas)
	s.awaitHealthy(certs)
	s.awaitHealthy(cas)
	hang.Store(true)
	s.request(rotator.RotateAnnotation)
	await(t, "a write under way", hanging.Load)

	stopCerts()
	stopCAs()
	// Under the 90 seconds after which an idle connection would close by itself.
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	require.NoError(t, testcluster.Await(ctx, func(context.Context) error { return goleak.Find(before) }))
	s.awaitHealthy(certs)
}
