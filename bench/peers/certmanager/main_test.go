package certmanager_test

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"github.com/livecert/livecert/bench/internal/rig"
	"github.com/livecert/livecert/bench/peers/internal/upstream"
	"github.com/livecert/livecert/internal/testing/testcluster"
)

const (
	programEnv = "LIVECERT_CERT_MANAGER"
	crdsEnv    = "LIVECERT_CERT_MANAGER_CRDS"
)

var suite testcluster.Suite

func TestMain(m *testing.M) { os.Exit(suite.Run(m)) }

// clusterWithCRDs returns a cluster that has cert-manager's own CRDs.
func clusterWithCRDs(t *testing.T) *testcluster.Cluster {
	if os.Getenv(programEnv) == "" {
		t.Skip("run it with make test-cert-manager")
	}
	upstream.Quietly(t)
	cluster := suite.Cluster(t)
	paths, err := filepath.Glob(filepath.Join(os.Getenv(crdsEnv), "*.yaml"))
	require.NoError(t, err)
	require.NotEmpty(t, paths, crdsEnv)
	for _, path := range paths {
		manifest, err := os.ReadFile(path)
		require.NoError(t, err)
		crds, err := cluster.Apply(t.Context(), manifest)
		require.NoError(t, err)
		list := &unstructured.UnstructuredList{}
		group, _, _ := unstructured.NestedString(crds[0].Object, "spec", "group")
		kind, _, _ := unstructured.NestedString(crds[0].Object, "spec", "names", "listKind")
		list.SetAPIVersion(group + "/v1")
		list.SetKind(kind)
		rig.Await(t, func(ctx context.Context) error { return cluster.Client.List(ctx, list) })
	}
	return cluster
}

// start runs "controller" or "cainjector" until t ends or stop is called.
func start(t *testing.T, component string, cfg *rest.Config) (stop func()) {
	kubeconfig, err := testcluster.WriteKubeconfig(cfg, t.TempDir())
	require.NoError(t, err)
	ctx, kill := context.WithCancel(context.Background())
	process := exec.CommandContext(ctx, os.Getenv(programEnv), component)
	var log bytes.Buffer // It logs errors whenever it waits for an object.
	process.Env, process.Stderr = append(os.Environ(), "KUBECONFIG="+kubeconfig), &log
	stop = sync.OnceFunc(func() {
		kill()
		_ = process.Wait()
		assert.Equal(t, -1, process.ProcessState.ExitCode(), "%s ended by itself", component)
	})
	require.NoError(t, process.Start())
	t.Cleanup(func() {
		if stop(); t.Failed() {
			t.Logf("%s:\n%s", component, &log)
		}
	})
	return stop
}
