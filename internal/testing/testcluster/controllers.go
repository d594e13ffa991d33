package testcluster

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// WithControllers starts a control plane for t alone, in which the real
// garbage collector and namespace controller run. Without their binary it skips
// the test, or fails it if CI is true.
func WithControllers(t *testing.T, flags ...string) *Cluster {
	t.Helper()
	program, err := findControllerManager()
	if err != nil && os.Getenv("CI") != "true" {
		t.Skip(err)
	}
	require.NoError(t, err)

	c, err := Start(flags...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, c.Stop()) })
	kubeconfig, err := WriteKubeconfig(c.Config, c.dir)
	require.NoError(t, err)

	var output bytes.Buffer
	cmd := exec.CommandContext(t.Context(), program, "--kubeconfig="+kubeconfig, "--controllers=garbagecollector,namespace",
		"--leader-elect=false", "--secure-port=0", "--kube-api-qps=200", "--kube-api-burst=400")
	cmd.Stderr = &output
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		err := cmd.Wait()
		if t.Failed() {
			t.Logf("kube-controller-manager (%v) logged:\n%s", err, output.Bytes()[max(0, output.Len()-4096):])
		}
	})
	return c
}

func findControllerManager() (string, error) {
	assets, err := Assets()
	if err != nil {
		return "", err
	}
	program, err := exec.LookPath(filepath.Join(assets, "kube-controller-manager"))
	if err != nil {
		return "", errors.New("no kube-controller-manager beside kube-apiserver: install micromamba, and run hack/envtest.sh for conda-forge's")
	}
	return program, nil
}
