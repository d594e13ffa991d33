package manager_test

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/livecert/livecert"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/internal/testing/testcluster"
	"github.com/livecert/livecert/test/internal/rig"
)

func TestNoAdmissionFailsThroughRenewalsAndDamage(t *testing.T) {
	ns, ca := rig.NewNamespace(t, &suite), testcerts.NewCA("ca")
	ns.Put(t, "tls", rig.Pair(ca.Leaf(host(ns))))
	r := newReplica(t, ns, ctrl.Options{}, ownRegistry())
	rig.Start(t, r.Start)
	route(t, ns, r, ca)

	var calls atomic.Int64
	stopLoad := rig.Start(t, func(ctx context.Context) (first error) {
		for ctx.Err() == nil {
			first = cmp.Or(first, ns.Cluster.Admit(context.WithoutCancel(ctx), ns.Name))
			calls.Add(1)
		}
		return first
	})
	awaitCalls := func() {
		from := calls.Load()
		rig.AwaitTrue(t, "more admissions", func() bool { return calls.Load() > from+2 })
	}
	loadErr := func() error { return r.certs.Snapshot().LoadErr }
	for range 5 {
		leaf := ca.Leaf(host(ns))
		ns.Put(t, "tls", rig.Pair(leaf))
		rig.AwaitServed(t, r.webhookAddr, ca, leaf)
		awaitCalls()
		ns.Put(t, "tls", rig.Data{})
		rig.AwaitError(t, "it is empty", loadErr)
		awaitCalls()
		ns.Delete(t, "tls")
		rig.AwaitError(t, "does not exist", loadErr)
		awaitCalls()
		require.NoError(t, r.ready())
	}
	stopLoad()
	t.Log("admissions:", calls.Load())

	// The control: were connections reused, this would pass too.
	stranger := testcerts.NewCA("stranger")
	leaf := stranger.Leaf(host(ns))
	ns.Put(t, "tls", rig.Pair(leaf))
	rig.AwaitServed(t, r.webhookAddr, stranger, leaf)
	require.ErrorContains(t, admit(t, ns)(), "unknown authority")
}

func TestAdmitNoticesASkippedWebhook(t *testing.T) {
	require.ErrorIs(t, admit(t, rig.NewNamespace(t, &suite))(), testcluster.ErrWebhookSkipped)
}

func TestStandbyReplicaServesAndReloads(t *testing.T) {
	ns, ca := rig.NewNamespace(t, &suite), testcerts.NewCA("ca")
	ns.Put(t, "tls", rig.Pair(ca.Leaf(host(ns))))
	election := ctrl.Options{
		LeaderElection: true, LeaderElectionNamespace: ns.Name, LeaderElectionID: "lock",
		// Long, so that a loaded machine cannot change the leader.
		LeaseDuration: ptr.To(10 * time.Minute), RenewDeadline: ptr.To(5 * time.Minute),
	}
	leader := newReplica(t, ns, election)
	rig.Start(t, leader.Start)
	rig.AwaitTrue(t, "a leader", leader.elected)
	standby := newReplica(t, ns, election)
	rig.Start(t, standby.Start)
	rig.Await(t, standby.ready)
	route(t, ns, standby, ca)

	leaf := ca.Leaf(host(ns))
	ns.Put(t, "tls", rig.Pair(leaf))
	rig.AwaitServed(t, leader.webhookAddr, ca, leaf)
	rig.AwaitServed(t, standby.webhookAddr, ca, leaf)
	require.NoError(t, admit(t, ns)())
	require.False(t, standby.elected())
}

func TestMetricsServerSharesTheProvider(t *testing.T) {
	ns, ca := rig.NewNamespace(t, &suite), testcerts.NewCA("ca")
	r := newReplica(t, ns, ctrl.Options{}, livecert.WithName("hooks"))
	rig.Start(t, r.Start)
	for i := 1; i <= 2; i++ {
		leaf := ca.Issue(testcerts.Spec{NotAfter: time.Now().Add(time.Duration(i) * time.Hour)})
		ns.Put(t, "tls", rig.Pair(leaf))
		rig.AwaitServed(t, r.metricsAddr, ca, leaf)
		page, err := rig.Get("https://"+r.metricsAddr+"/metrics", &tls.Config{RootCAs: testcerts.Pool(ca)})
		require.NoError(t, err)
		require.Contains(t, page, fmt.Sprintf(`livecert_reloads_total{provider="hooks",result="success"} %d`, i))
		require.Contains(t, page, fmt.Sprintf(`livecert_certificate_expiration_timestamp_seconds{provider="hooks",source="secret %s/tls[tls.crt]"} %g`,
			ns.Name, float64(leaf.X509.NotAfter.Unix())))
	}
}

func TestAdmissionsAcrossAnAPIServerRestart(t *testing.T) {
	ns, ca := rig.NewNamespace(t, &suite), testcerts.NewCA("ca")
	ns.Put(t, "tls", rig.Pair(ca.Leaf(host(ns))))
	r := newReplica(t, ns, ctrl.Options{}, ownRegistry())
	rig.Start(t, r.Start)
	route(t, ns, r, ca)

	require.NoError(t, ns.Cluster.Down())
	rig.AwaitError(t, "refused", func() error { return r.certs.Snapshot().WatchErr })
	assert.NoError(t, r.ready(), "an outage must not take the replica out of service")
	require.NoError(t, ns.Cluster.Up())

	leaf := ca.Leaf(host(ns))
	ns.Put(t, "tls", rig.Pair(leaf))
	rig.AwaitServed(t, r.webhookAddr, ca, leaf)
	rig.Await(t, admit(t, ns))
}
