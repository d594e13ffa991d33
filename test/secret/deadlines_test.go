package secret_test

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/secret"
	"github.com/livecert/livecert/test/internal/rig"
)

func TestSlowAPIServerIsReportedAndWaitedFor(t *testing.T) {
	t.Parallel()
	ns := rig.NewNamespace(t, &suite)
	leaf := newLeaf()
	ns.Put(t, "tls", rig.Pair(leaf))
	proxy := rig.Proxy(t, ns.Reader(t, "tls").Config)
	proxy.Delay(11 * time.Second)
	p := startWith(t, proxy.Config, secret.Options{Namespace: ns.Name, Names: []string{"tls"}})
	rig.AwaitError(t, "no answer from the API server within 10s", p.watchErr)
	p.awaitServes(t, leaf)
}

func TestDenialThatPassesIsNoMissingPermission(t *testing.T) {
	t.Parallel()
	p := startProxied(t)
	p.proxy.Reject(apierrors.NewForbidden(corev1.Resource("secrets"), "tls", errors.New("no roles yet")).Status())
	p.proxy.Cut()
	rig.AwaitError(t, "denied", p.watchErr)
	for _, condition := range p.Snapshot().Conditions {
		require.NotEqual(t, provider.ReasonPermissionMissing, condition.Reason)
	}
	require.NoError(t, p.proxy.Restore())
	rig.Await(t, p.watchErr)
}
