package bench_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/livecert/livecert/bench/internal/rig"
	"github.com/livecert/livecert/cabundle"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
)

func startGuard(b *testing.B) provider.CertificateProvider {
	cluster, ca := suite.Cluster(b), testcerts.NewCA("bench")
	ns, err := cluster.Namespace(b.Context())
	require.NoError(b, err)
	bundle := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: ns, Name: "trust"}, Data: map[string]string{"ca.crt": string(ca.CertPEM())}}
	require.NoError(b, cluster.Client.Create(b.Context(), bundle))
	source, err := provider.Static(ca.Leaf(rig.Host).TLS())
	require.NoError(b, err)
	p, err := cabundle.Guard(cluster.Config, source, cabundle.GuardOptions{Targets: []cabundle.Target{cabundle.ConfigMap(ns, "trust", "ca.crt")}})
	require.NoError(b, err)
	rig.Serve(b, p)
	return p
}
