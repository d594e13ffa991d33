package secret_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/internal/testing/testcluster"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/secret"
	"github.com/livecert/livecert/test/internal/rig"
)

// proxied is a provider for one Secret, behind a fault proxy.
type proxied struct {
	*subject
	ns    rig.Namespace
	proxy *testcluster.Proxy
}

func startProxied(t *testing.T) proxied {
	t.Helper()
	ns := rig.NewNamespace(t, &suite)
	proxy := rig.Proxy(t, ns.Reader(t, "tls").Config)
	p := proxied{ns: ns, proxy: proxy}
	leaf := p.renew(t)
	p.subject = startWith(t, proxy.Config, secret.Options{Namespace: ns.Name, Names: []string{"tls"}})
	p.awaitServes(t, leaf)
	// Only an event proves that the watch is open at both ends.
	p.awaitServes(t, p.renew(t))
	rig.Await(t, p.watchErr)
	return p
}

func (p proxied) renew(t *testing.T) *testcerts.Cert {
	t.Helper()
	leaf := newLeaf()
	p.ns.Put(t, "tls", rig.Pair(leaf))
	return leaf
}

// How soon recovery comes is asserted in virtual time, in internal/kube/kubewatch.
func TestOutagesSurfaceAndClear(t *testing.T) {
	t.Parallel()
	reject := func(err *apierrors.StatusError, verbs ...string) func(*testcluster.Proxy) {
		return func(p *testcluster.Proxy) {
			p.Reject(err.Status(), verbs...)
			p.Cut()
		}
	}
	for name, outage := range map[string]struct {
		begin func(*testcluster.Proxy)
		says  string
	}{
		"refused":         {(*testcluster.Proxy).Refuse, "refused"},
		"black hole":      {(*testcluster.Proxy).BlackHole, "no connection to the API server"},
		"throttled":       {reject(apierrors.NewTooManyRequests("slow down", 1)), "throttled (429): slow down"},
		"watch throttled": {reject(apierrors.NewTooManyRequests("slow down", 1), "watch"), "throttled (429): slow down"},
		"unavailable":     {reject(apierrors.NewServiceUnavailable("no etcd")), "no etcd"},
		"not a cluster":   {reject(&apierrors.StatusError{ErrStatus: metav1.Status{Code: 404, Message: "wrong path"}}), "wrong path"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := startProxied(t)
			outage.begin(p.proxy)
			err := rig.CatchError(t, outage.says, p.watchErr)
			require.ErrorContains(t, err, "secret "+p.ns.Name+"/tls")
			p.awaitHook(t, err)
			p.awaitHook(t, provider.ErrWatchClosed)
			require.NoError(t, p.Ready(nil))
			require.NoError(t, p.loadErr())

			leaf := p.renew(t)
			require.NoError(t, p.proxy.Restore())
			restored := time.Now()
			p.awaitServes(t, leaf)
			rig.Await(t, p.watchErr)
			t.Log("current after", time.Since(restored))
		})
	}
}

func TestLastingCauseIsLoggedOnce(t *testing.T) {
	t.Parallel()
	p := startProxied(t)
	p.proxy.Refuse()
	rig.AwaitTrue(t, "several failures", func() bool { return p.Snapshot().Counts.OtherWatchErrors >= 4 })
	require.Equal(t, 1, strings.Count(p.log(), "refused"), p.log())
}

func TestAnOutageLogsLittleForAnyNumberOfSecrets(t *testing.T) {
	t.Parallel()
	ns := rig.NewNamespace(t, &suite)
	names, leaf := make([]string, 100), newLeaf()
	for i := range names {
		names[i] = fmt.Sprint("tls-", i)
		ns.Put(t, names[i], rig.Pair(leaf))
	}
	proxy := rig.Proxy(t, ns.Cluster.Config)
	proxy.Refuse()
	p := startWith(t, proxy.Config, secret.Options{Namespace: ns.Name, Names: names})
	outlast := func() {
		before := p.Snapshot().Counts.OtherWatchErrors
		rig.AwaitTrue(t, "repeated failures", func() bool { return p.Snapshot().Counts.OtherWatchErrors > before+300 })
	}
	restore := func() {
		require.NoError(t, proxy.Restore())
		rig.Await(t, p.watchErr)
		rig.Await(t, p.loadErr)
	}
	outlast()
	require.Less(t, len(p.log()), 4000, "before the first read:\n%s", p.log())
	restore()

	before := len(p.log())
	proxy.Refuse()
	outlast()
	restore()
	require.Less(t, len(p.log())-before, 6000, p.log()[before:])
}

func TestDenialNamesVerbAndObject(t *testing.T) {
	t.Parallel()
	ns := rig.NewNamespace(t, &suite)
	leaf := newLeaf()
	ns.Put(t, "tls", rig.Pair(leaf))
	user := ns.Reader(t, "another")
	p := startWith(t, user.Config, secret.Options{Namespace: ns.Name, Names: []string{"tls"}})
	err := rig.CatchError(t, "list secret "+ns.Name+"/tls: denied", p.watchErr)
	require.True(t, apierrors.IsForbidden(err))
	rig.AwaitReason(t, p, provider.ReasonPermissionMissing)
	rig.AwaitError(t, "denied", p.loadErr)
	require.ErrorContains(t, p.Ready(nil), provider.ErrNoCertificate.Error()+": list secret "+ns.Name+"/tls: denied")

	require.NoError(t, user.Grant(t.Context(), ns.Access([]string{"list"}, "tls")))
	rig.AwaitError(t, "watch secret "+ns.Name+"/tls: denied", p.watchErr)
	p.awaitServes(t, leaf)

	require.NoError(t, user.Grant(t.Context(), ns.Access([]string{"list", "watch"}, "tls")))
	rig.Await(t, p.watchErr)
}

func TestLostEventsAreMadeUp(t *testing.T) {
	t.Parallel()
	expired := apierrors.NewResourceExpired("too old resource version").Status()
	for name, test := range map[string]struct {
		end  func(*testcluster.Proxy) error
		want error
	}{
		"expired":     {func(p *testcluster.Proxy) error { return p.FailWatches(expired) }, provider.ErrOverflow},
		"error event": {func(p *testcluster.Proxy) error { return p.FailWatches(metav1.Status{Code: 500}) }, provider.ErrWatchClosed},
		"cut":         {func(p *testcluster.Proxy) error { p.Cut(); return nil }, provider.ErrWatchClosed},
		"routine end": {func(p *testcluster.Proxy) error { p.EndWatches(); return nil }, nil},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := startProxied(t)
			before := p.Snapshot().Counts
			p.proxy.HoldEvents()
			leaf := p.renew(t)
			require.NoError(t, test.end(p.proxy))
			rig.AwaitTrue(t, "a new watch", func() bool {
				return p.proxy.Count(func(r testcluster.Request) bool { return r.Verb == "watch" && r.Accepted() }) > 1
			})
			p.proxy.ReleaseEvents()
			p.awaitServes(t, leaf)
			rig.Await(t, p.watchErr)

			after := p.Snapshot()
			if test.want == nil {
				require.Equal(t, before.Overflows+before.WatchCloses, after.Counts.Overflows+after.Counts.WatchCloses, after.LastWatchErr)
				return
			}
			p.awaitHook(t, test.want)
			require.Equal(t, before.Overflows+before.WatchCloses+1, after.Counts.Overflows+after.Counts.WatchCloses)
		})
	}
}

func TestChangeBetweenListAndWatch(t *testing.T) {
	t.Parallel()
	ns := rig.NewNamespace(t, &suite)
	ns.Put(t, "tls", rig.Pair(newLeaf()))
	proxy := rig.Proxy(t, ns.Reader(t, "tls").Config)
	listed, changed := make(chan struct{}), make(chan struct{})
	markListed := sync.OnceFunc(func() { close(listed) })
	proxy.Intercept(func(ctx context.Context, r testcluster.Request) *metav1.Status {
		if r.Verb == "watch" {
			markListed()
			select {
			case <-changed:
			case <-ctx.Done():
			}
		}
		return nil
	})
	p := startWith(t, proxy.Config, secret.Options{Namespace: ns.Name, Names: []string{"tls"}})
	<-listed
	leaf := newLeaf()
	ns.Put(t, "tls", rig.Pair(leaf))
	close(changed)
	p.awaitServes(t, leaf)
	require.Zero(t, p.Snapshot().Counts.WatchCloses, "it came by the watch, not by a later probe")
}

func TestAsksOnlyForItsOwnSecret(t *testing.T) {
	t.Parallel()
	p := startProxied(t)
	for i := range 20 {
		p.ns.Put(t, fmt.Sprint("other-", i), rig.Pair(newLeaf()))
	}
	p.proxy.Cut()
	p.awaitServes(t, p.renew(t))
	require.Equal(t, uint64(3), p.Snapshot().Counts.Reloads)
	require.NotEmpty(t, p.proxy.Requests())
	for _, r := range p.proxy.Requests() {
		require.Equal(t, []string{"secrets", p.ns.Name, "tls"}, []string{r.Resource, r.Namespace, r.Name})
		if r.Verb != "watch" {
			require.Equal(t, "list", r.Verb)
			require.Empty(t, r.Query.Get("resourceVersion"), "only a consistent read is never older")
		}
	}
}

func TestStopsMidOutageAndKeepsServing(t *testing.T) {
	t.Parallel()
	p := startProxied(t)
	p.proxy.BlackHole()
	rig.AwaitError(t, "secret", p.watchErr)
	p.stop()
	_, err := p.GetCertificate(nil)
	require.NoError(t, err)
}

func TestLeavesNothingRunning(t *testing.T) {
	ns := rig.NewNamespace(t, &suite)
	leaf := newLeaf()
	ns.Put(t, "tls", rig.Pair(leaf))
	cfg := ns.Reader(t, "tls").Config
	before := goleak.IgnoreCurrent()
	p := startWith(t, cfg, secret.Options{Namespace: ns.Name, Names: []string{"tls"}})
	p.awaitServes(t, leaf)
	p.stop()
	// Under the 90 seconds after which an idle connection would close by itself.
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	require.NoError(t, testcluster.Await(ctx, func(context.Context) error { return goleak.Find(before) }))
}

func TestAPIServerRestart(t *testing.T) {
	ns := rig.NewNamespace(t, &suite)
	old, renewed := newLeaf(), newLeaf()
	ns.Put(t, "tls", rig.Pair(old))
	cfg := ns.Reader(t, "tls").Config
	p := startWith(t, cfg, secret.Options{Namespace: ns.Name, Names: []string{"tls"}})
	p.awaitServes(t, old)

	// The Secret changes through a second server while the first is down.
	second, err := ns.Cluster.AddServer()
	require.NoError(t, err)
	defer func() { require.NoError(t, second.Down()) }()
	require.NoError(t, ns.Cluster.Down())
	rig.AwaitError(t, "refused", p.watchErr)
	require.NoError(t, p.Ready(nil))
	rig.Namespace{Name: ns.Name, Cluster: &testcluster.Cluster{Server: second}}.Put(t, "tls", rig.Pair(renewed))
	require.True(t, p.serves(old))

	require.NoError(t, ns.Cluster.Up())
	back := time.Now()
	p.awaitServes(t, renewed)
	rig.Await(t, p.watchErr)
	t.Log("current after", time.Since(back))
}
