package livecert_test

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	ctrlmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/livecert/livecert"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
)

// testManager is a real manager that notes its readiness checks. With nothing to
// cache, it never calls an API server; test/manager has those that do.
type testManager struct {
	manager.Manager
	checks map[string]healthz.Checker
}

func (m testManager) AddReadyzCheck(name string, check healthz.Checker) error {
	m.checks[name] = check
	return m.Manager.AddReadyzCheck(name, check)
}

func newManager(t *testing.T, log logr.Logger) testManager {
	t.Helper()
	if log.IsZero() {
		log = funcr.New(func(string, string) {}, funcr.Options{})
	}
	mgr, err := manager.New(&rest.Config{Host: "https://127.0.0.1"}, manager.Options{Logger: log, Metrics: metricsserver.Options{BindAddress: "0"}})
	require.NoError(t, err)
	return testManager{mgr, map[string]healthz.Checker{}}
}

func (m testManager) start(t *testing.T) (stop func()) {
	t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- m.Start(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		require.NoError(t, <-done)
	})
	t.Cleanup(stop)
	<-m.Elected()
	return stop
}

func (m testManager) checkNames() []string { return slices.Sorted(maps.Keys(m.checks)) }

func static(t *testing.T) provider.CertificateProvider {
	t.Helper()
	p, err := provider.Static(testcerts.NewCA("ca").Leaf().TLS())
	require.NoError(t, err)
	return p
}

// scripted is a provider with another Start, which is never ready.
type scripted struct {
	provider.CertificateProvider
	start func(context.Context) error
}

var errNotReady = errors.New("not ready")

func (s scripted) Start(ctx context.Context) error { return s.start(ctx) }

func (scripted) Ready(*http.Request) error { return errNotReady }

// exported returns the "provider" labels that reg has metrics for.
func exported(t *testing.T, reg prometheus.Gatherer) []string {
	t.Helper()
	families, err := reg.Gather()
	require.NoError(t, err)
	var names []string
	for _, family := range families {
		require.NotContains(t, family.GetName(), "claim")
		if family.GetName() == "livecert_certificates" {
			for _, metric := range family.GetMetric() {
				names = append(names, metric.GetLabel()[0].GetValue())
			}
		}
	}
	return names
}

func TestSeveralProvidersAndManagersNeedNoOptions(t *testing.T) {
	first, second := newManager(t, logr.Logger{}), newManager(t, logr.Logger{})
	require.NoError(t, livecert.AddToManager(first, scripted{static(t), func(context.Context) error { return nil }}))
	require.NoError(t, livecert.AddToManager(first, static(t)))
	require.NoError(t, livecert.AddToManager(second, static(t)))
	stopFirst, stopSecond := first.start(t), second.start(t)

	require.ErrorIs(t, first.checks["livecert-default"](nil), errNotReady)
	require.NoError(t, first.checks["livecert-default-2"](nil))
	require.Equal(t, []string{"livecert-default"}, second.checkNames())
	require.Equal(t, []string{"default", "default-2", "default-3"}, exported(t, ctrlmetrics.Registry))
	stopFirst()
	require.Equal(t, []string{"default-3"}, exported(t, ctrlmetrics.Registry))
	stopSecond()
	require.Empty(t, exported(t, ctrlmetrics.Registry))
}

func TestChecksStayDistinctWhateverTheRegistriesAndWrappers(t *testing.T) {
	mgr := newManager(t, logr.Logger{})
	a, b := prometheus.NewPedanticRegistry(), prometheus.NewPedanticRegistry()
	require.NoError(t, livecert.AddToManager(mgr, static(t), livecert.WithRegistry(a)))
	require.NoError(t, livecert.AddToManager(&struct{ manager.Manager }{mgr}, static(t), livecert.WithRegistry(b)))
	require.NoError(t, livecert.AddToManager(mgr, static(t), livecert.WithRegistry(a), livecert.WithName("api")))
	err := livecert.AddToManager(mgr, static(t), livecert.WithRegistry(b), livecert.WithName("api"))
	require.ErrorContains(t, err, `already has a provider named "api"`)

	require.Equal(t, []string{"livecert-api", "livecert-default", "livecert-default-2"}, mgr.checkNames())
	require.Equal(t, []string{"api", "default"}, exported(t, a))
	require.Equal(t, []string{"default-2"}, exported(t, b))
	require.Empty(t, exported(t, ctrlmetrics.Registry))
}

func TestProviderGetsTheManagersLogger(t *testing.T) {
	lines := make(chan string, 1)
	mgr := newManager(t, funcr.New(func(prefix, line string) {
		if strings.Contains(line, "hello") {
			lines <- prefix + " " + line
		}
	}, funcr.Options{}))
	require.NoError(t, livecert.AddToManager(mgr, scripted{static(t), func(ctx context.Context) error {
		logr.FromContextOrDiscard(ctx).Info("hello")
		return nil
	}}, livecert.WithName("api")))
	mgr.start(t)()
	require.Len(t, lines, 1)
	require.Regexp(t, `^livecert .*"provider"="api"`, <-lines)
}

func TestProvidersErrorStopsTheManager(t *testing.T) {
	mgr, failure := newManager(t, logr.Logger{}), errors.New("started twice")
	require.NoError(t, livecert.AddToManager(mgr, scripted{static(t), func(context.Context) error { return failure }}))
	require.ErrorIs(t, mgr.Start(t.Context()), failure)
	require.Empty(t, exported(t, ctrlmetrics.Registry))
}

func TestRefusalsLeaveNothingBehind(t *testing.T) {
	mgr := newManager(t, logr.Logger{})
	require.ErrorContains(t, livecert.AddToManager(nil, static(t)), "manager is nil")
	require.ErrorContains(t, livecert.AddToManager(mgr, nil), "provider is nil")
	require.ErrorContains(t, livecert.AddToManager(mgr, static(t), livecert.WithRegistry(nil)), "WithRegistry")
	for _, name := range []string{"", "a/b", "a b", "\xff"} {
		require.ErrorContains(t, livecert.AddToManager(mgr, static(t), livecert.WithName(name)), "WithName")
	}
	clashing := prometheus.NewRegistry()
	clashing.MustRegister(prometheus.NewGauge(prometheus.GaugeOpts{Name: "livecert_certificates", Help: "Something else."}))
	require.ErrorContains(t, livecert.AddToManager(mgr, static(t), livecert.WithRegistry(clashing)), "register metrics")
	require.Empty(t, mgr.checkNames())

	require.NoError(t, livecert.AddToManager(mgr, static(t)))
	mgr.start(t)
	require.ErrorContains(t, livecert.AddToManager(mgr, static(t)), "started already")
	require.Equal(t, []string{"default"}, exported(t, ctrlmetrics.Registry))
}
