package rotator_test

import (
	"context"
	"crypto/x509"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"

	"github.com/livecert/livecert/cabundle"
	"github.com/livecert/livecert/internal/testing/conformance"
	"github.com/livecert/livecert/internal/testing/fixture"
	"github.com/livecert/livecert/internal/testing/fleet"
	"github.com/livecert/livecert/internal/testing/testcluster"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/rotator"
)

const (
	secretName  = "tls"
	serviceName = "hook"
)

// A scene is the fixture with its webhook installed, and any number of rotators as its replicas.
type scene struct {
	*fixture.Namespace
	t       *testing.T
	cluster *testcluster.Cluster
	ns      string
	fleet   *fleet.Fleet

	// These apply to the replicas that are started from now on.
	options  rotator.Options
	config   *rest.Config
	wrap     transport.WrapperFunc
	handlers map[string]http.Handler

	// replicas has the stopped ones too.
	replicas    []*replica
	interceptor atomic.Pointer[testcluster.Interceptor]
	loads       map[string]*fleet.Load
	requests    int
}

// A replica is a rotator behind a fault proxy, and its webhook server.
type replica struct {
	provider.CertificateProvider
	conformance.Reports
	proxy       *testcluster.Proxy
	server      *fleet.Replica
	stopRotator func()
	stopped     bool
}

// parallelScene is for every test that leaves the API server itself alone.
func parallelScene(t *testing.T, edits ...func(*rotator.Options)) *scene {
	t.Helper()
	t.Parallel()
	return newScene(t, edits...)
}

func newScene(t *testing.T, edits ...func(*rotator.Options)) *scene {
	t.Helper()
	return newSceneOn(t, suite.Cluster(t), edits...)
}

func newSceneOn(t *testing.T, cluster *testcluster.Cluster, edits ...func(*rotator.Options)) *scene {
	t.Helper()
	s := &scene{Namespace: fixture.New(t, cluster, serviceName), t: t, cluster: cluster, loads: map[string]*fleet.Load{}}
	s.ns = s.Name
	s.fleet = s.Install()
	s.config = s.cluster.Config
	s.options = rotator.Options{
		Secret:  types.NamespacedName{Namespace: s.ns, Name: secretName},
		Service: types.NamespacedName{Name: serviceName},
		Targets: []cabundle.Target{cabundle.ValidatingWebhook(s.ns)},
		Settle:  settle,
		Overlap: overlap,
	}
	for _, edit := range edits {
		edit(&s.options)
	}
	return s
}

func (s *scene) host() string { return s.Host() }

// start adds a replica, and does not wait for it to be ready.
func (s *scene) start() *replica {
	s.t.Helper()
	r := s.startUnlisted()
	s.enlist(r)
	return r
}

// startUnlisted adds a replica that gets no calls until it is enlisted.
func (s *scene) startUnlisted() *replica {
	s.t.Helper()
	r := &replica{}
	var err error
	r.proxy, err = testcluster.NewProxy(s.config)
	require.NoError(s.t, err)
	s.t.Cleanup(r.proxy.Close)
	r.proxy.Intercept(s.intercepted)
	cfg, opts := rest.CopyConfig(r.proxy.Config), s.options
	cfg.Wrap(s.wrap)
	opts.OnError = r.OnError
	r.CertificateProvider, err = rotator.New(cfg, opts)
	require.NoError(s.t, err)

	s.replicas = append(s.replicas, r)
	number := len(s.replicas)
	s.t.Cleanup(func() {
		if lines := r.Lines(""); s.t.Failed() {
			s.t.Logf("replica %d logged:\n%s", number, strings.Join(lines[max(0, len(lines)-25):], "\n"))
		}
	})
	r.stopRotator = conformance.Start(s.t, loggedByContext{r, r.Logger()})
	return r
}

// loggedByContext passes the logger as a manager does, which lets client-go see it too.
type loggedByContext struct {
	provider.CertificateProvider
	log logr.Logger
}

func (l loggedByContext) Start(ctx context.Context) error {
	return l.CertificateProvider.Start(logr.NewContext(ctx, l.log))
}

func (s *scene) enlist(r *replica) {
	s.t.Helper()
	var err error
	r.server, err = s.fleet.Add(r, s.handlers)
	require.NoError(s.t, err)
}

// startReady adds n replicas, and returns the first once all are ready.
func (s *scene) startReady(n int) *replica {
	s.t.Helper()
	first := len(s.replicas)
	for range n {
		s.start()
	}
	for _, r := range s.replicas[first:] {
		s.awaitReady(r)
	}
	return s.replicas[first]
}

func (s *scene) awaitReady(p provider.CertificateProvider) {
	s.t.Helper()
	fixture.AwaitReady(s.t, p)
}

func (r *replica) stop() {
	r.stopped = true
	r.server.Stop()
	r.stopRotator()
}

func (s *scene) running() []*replica {
	return slices.DeleteFunc(slices.Clone(s.replicas), func(r *replica) bool { return r.stopped })
}

// leaf is the certificate of the CA's Secret that p has in service, or nil.
func leaf(p provider.CertificateProvider) *x509.Certificate {
	if certs := p.Snapshot().Certificates; len(certs) > 0 {
		return certs[0].TLS.Leaf
	}
	return nil
}

func status(p provider.CertificateProvider) provider.Rotation {
	if rotations := p.Snapshot().Rotations; len(rotations) > 0 {
		return rotations[0]
	}
	return provider.Rotation{}
}

func (s *scene) awaitProblem(p provider.CertificateProvider, text string) {
	s.t.Helper()
	awaitNoError(s.t, func(context.Context) error {
		if err := p.Snapshot().LoadErr; err == nil || !strings.Contains(err.Error(), text) {
			return fmt.Errorf("no problem %q, but: %s", text, fmt.Sprint(err))
		}
		return nil
	})
}

func (s *scene) awaitWarning(p provider.CertificateProvider, text string) {
	s.t.Helper()
	await(s.t, "the warning "+text, func() bool { return strings.Contains(strings.Join(p.Snapshot().Warnings, "\n"), text) })
}

func (s *scene) awaitNoWarning(p provider.CertificateProvider) {
	s.t.Helper()
	awaitNoError(s.t, func(context.Context) error {
		if warnings := p.Snapshot().Warnings; len(warnings) > 0 {
			return fmt.Errorf("still warned: %q", warnings)
		}
		return nil
	})
}

func (s *scene) awaitHealthy(p provider.CertificateProvider) {
	s.t.Helper()
	awaitNoError(s.t, func(context.Context) error {
		if snapshot := p.Snapshot(); snapshot.LoadErr != nil || snapshot.WatchErr != nil {
			return fmt.Errorf("not healthy: %s", fmt.Sprint(snapshot.LoadErr, snapshot.WatchErr))
		}
		return p.Ready(nil)
	})
}

// intercept applies to every replica's requests. Nil ends it.
func (s *scene) intercept(f testcluster.Interceptor) { s.interceptor.Store(&f) }

func (s *scene) intercepted(ctx context.Context, r testcluster.Request) *metav1.Status {
	if f := s.interceptor.Load(); f != nil && *f != nil {
		return (*f)(ctx, r)
	}
	return nil
}

// refuseWrites answers the writes to a resource, or to one object if name is set.
func (s *scene) refuseWrites(resource, name string, answer metav1.Status) {
	s.intercept(func(_ context.Context, r testcluster.Request) *metav1.Status {
		if r.IsWrite() && r.Resource == resource && (name == "" || r.Name == name) {
			return &answer
		}
		return nil
	})
}

func forbidden(message string) metav1.Status {
	return metav1.Status{Code: http.StatusForbidden, Reason: metav1.StatusReasonForbidden, Message: message}
}

// holdSecretWrites delays the replicas' writes to Secrets for as long as held says.
func (s *scene) holdSecretWrites(held func(context.Context) bool) {
	s.intercept(func(ctx context.Context, r testcluster.Request) *metav1.Status {
		for r.IsWrite() && r.Resource == "secrets" && ctx.Err() == nil && held(ctx) {
			time.Sleep(100 * time.Millisecond)
		}
		return nil
	})
}

// writes counts the replicas' accepted writes to a resource.
func (s *scene) writes(resource string) (n int) {
	for _, r := range s.replicas {
		n += r.proxy.Count(func(r testcluster.Request) bool { return r.IsWrite() && r.Accepted() && r.Resource == resource })
	}
	return n
}

// attempts counts the writes to a resource, accepted or not.
func (r *replica) attempts(resource string) int {
	return r.proxy.Count(func(r testcluster.Request) bool { return r.IsWrite() && r.Resource == resource })
}

// markRounds are enough for a replica to plan a write, confirm it, and send it.
const markRounds = 3

// awaitDecisions returns once each replica has made whatever write the present
// state calls for. A replica reads its Secret after each mark, then decides.
func (s *scene) awaitDecisions() {
	s.t.Helper()
	isRead := func(r testcluster.Request) bool { return r.Verb == "get" && r.Resource == "secrets" && r.Accepted() }
	isUnderWay := func(r testcluster.Request) bool { return r.IsWrite() && r.Code == 0 }
	for range markRounds {
		before := map[*replica]int{}
		for _, r := range s.running() {
			before[r] = r.proxy.Count(isRead)
		}
		s.mark()
		for r, reads := range before {
			await(s.t, "a replica to see the mark", func() bool { return r.proxy.Count(isRead) > reads && r.proxy.Count(isUnderWay) == 0 })
		}
	}
}

// awaitRetries waits until r has tried a refused write so often that its
// back-off has outlasted settle, and the Overlap of quickly.
func (s *scene) awaitRetries(r *replica, resource string) {
	s.t.Helper()
	before := r.attempts(resource)
	await(s.t, "more attempts", func() bool { return r.attempts(resource) >= before+5 })
}

// admit starts a load of admissions.
func (s *scene) admit() {
	s.t.Helper()
	s.call("admissions", 1, s.Admit)
	s.awaitCalls()
}

// call starts a load, once a first call shows that the API server has noticed
// the installation.
func (s *scene) call(name string, callers int, call func(context.Context) error) {
	s.t.Helper()
	s.loads[name] = s.StartLoad(callers, 50*time.Millisecond, call)
}

// awaitCalls waits until every load has had a few turns at each replica.
func (s *scene) awaitCalls() {
	s.t.Helper()
	goals := map[*fleet.Load]int{}
	for _, load := range s.loads {
		calls, _ := load.Tally()
		goals[load] = calls + 3*len(s.running())
	}
	for load, goal := range goals {
		await(s.t, "more calls", func() bool {
			calls, _ := load.Tally()
			return calls >= goal
		})
	}
}

// requireNoFailure ends the loads, which must have been served from so many CAs.
func (s *scene) requireNoFailure(cas int) {
	s.t.Helper()
	s.awaitCalls()
	var total, handshakes int
	for name, load := range s.loads {
		load.Stop()
		calls, failures := load.Tally()
		total += calls
		s.t.Logf("%d of %d %s failed", len(failures), calls, name)
		assert.Empty(s.t, failures[:min(len(failures), 3)], name)
	}
	byIssuer := s.fleet.Handshakes()
	for _, n := range byIssuer {
		handshakes += n
	}
	require.NotZero(s.t, total)
	require.GreaterOrEqual(s.t, handshakes, total, "a handshake for each call")
	require.Len(s.t, byIssuer, cas, "the CAs that were served from")
}
