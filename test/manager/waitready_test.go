package manager_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/internal/testing/testcluster"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/test/internal/rig"
)

// This follows the recipe in docs/providers.md, where a controller's first write
// goes through the operator's own webhook.
func TestFirstWriteAfterWaitReadyIsAdmitted(t *testing.T) {
	ns, ca := rig.NewNamespace(t, &suite), testcerts.NewCA("ca")
	r := newReplica(t, ns, ctrl.Options{}, ownRegistry())
	require.NoError(t, ns.Cluster.LoopbackService(t.Context(), ns.Name, "hook"))
	require.NoError(t, ns.Cluster.Client.Create(t.Context(), testcluster.ValidatingWebhook(ns.Name, "hook", r.webhookPort, ca.CertPEM())))

	firstWrite := make(chan error, 1)
	require.NoError(t, r.Add(manager.RunnableFunc(func(ctx context.Context) error {
		if err := provider.WaitReady(ctx, r.certs); err != nil {
			return err
		}
		return r.Add(manager.RunnableFunc(func(context.Context) error {
			firstWrite <- admit(t, ns)()
			return nil
		}))
	})))
	rig.Start(t, r.Start)
	rig.AwaitTrue(t, "the manager's start", r.elected)
	rig.AwaitError(t, "tls: internal error", admit(t, ns)) // as a write that did not wait would
	require.Empty(t, firstWrite)

	ns.Put(t, "tls", rig.Pair(ca.Leaf(host(ns))))
	rig.AwaitTrue(t, "the first write", func() bool { return len(firstWrite) > 0 })
	require.NoError(t, <-firstWrite)
}
