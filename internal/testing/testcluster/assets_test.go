//go:build unix

package testcluster_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/testing/testcluster"
)

func writeProgram(t *testing.T, path, script string) {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, []byte(script), 0o700))
}

// enterCheckout moves into a new checkout that has only hack/envtest.sh, with
// the given shell scripts standing in for the programs that fetch binaries.
func enterCheckout(t *testing.T, micromamba, goCommand string) (root string) {
	t.Helper()
	script, err := os.ReadFile("../../../hack/envtest.sh")
	require.NoError(t, err)
	root = t.TempDir()
	writeProgram(t, filepath.Join(root, "hack", "envtest.sh"), string(script))
	const prelude = "#!/bin/sh\nplace() { mkdir -p \"$1\"; for f in etcd kube-apiserver; do : >\"$1/$f\"; chmod +x \"$1/$f\"; done; }\n"
	writeProgram(t, filepath.Join(root, "path", "micromamba"), prelude+micromamba)
	writeProgram(t, filepath.Join(root, "path", "go"), prelude+goCommand)
	t.Setenv("PATH", filepath.Join(root, "path")+":"+os.Getenv("PATH"))
	t.Setenv("KUBEBUILDER_ASSETS", "")
	t.Chdir(filepath.Join(root, "hack"))
	return root
}

func fetch() (string, error) {
	out, err := exec.Command("bash", "envtest.sh").Output()
	return strings.TrimSpace(string(out)), err
}

func TestScriptFetchesOnceToWhereTestsLook(t *testing.T) {
	for name, programs := range map[string][2]string{
		"conda":         {`echo chatter; place "$5/bin"; echo >>calls`, "exit 1"},
		"setup-envtest": {"exit 1", `place "$6/k8s"; echo "$6/k8s"; echo >>calls`},
	} {
		t.Run(name, func(t *testing.T) {
			enterCheckout(t, programs[0], programs[1])
			_, err := testcluster.Assets()
			require.ErrorIs(t, err, testcluster.ErrNoAssets)
			for range 2 {
				printed, err := fetch()
				require.NoError(t, err)
				found, err := testcluster.Assets()
				require.NoError(t, err)
				require.Equal(t, printed, found)
			}
			calls, err := os.ReadFile("calls")
			require.NoError(t, err)
			require.Len(t, calls, 1)
		})
	}
}

func TestScriptFailsWhenNothingCanBeFetched(t *testing.T) {
	enterCheckout(t, "exit 1", "exit 1")
	printed, err := fetch()
	require.Error(t, err)
	require.Empty(t, printed)
}

func TestNamedAssetsAreUsedOrRefused(t *testing.T) {
	dir := filepath.Join(enterCheckout(t, "exit 1", "exit 1"), "assets")
	t.Setenv("KUBEBUILDER_ASSETS", dir)
	_, err := fetch()
	require.Error(t, err)
	_, err = testcluster.Assets()
	require.ErrorContains(t, err, "KUBEBUILDER_ASSETS")
	require.NotErrorIs(t, err, testcluster.ErrNoAssets, "a wrong setting is no reason to skip")

	writeProgram(t, filepath.Join(dir, "etcd"), "")
	writeProgram(t, filepath.Join(dir, "kube-apiserver"), "")
	printed, err := fetch()
	require.NoError(t, err)
	found, err := testcluster.Assets()
	require.NoError(t, err)
	require.Equal(t, []string{dir, dir}, []string{printed, found})
}

// outcome notes how a test would have ended.
type outcome struct {
	testing.TB
	ended string
}

func (o *outcome) Skip(...any)  { o.ended = "skipped" }
func (o *outcome) Fatal(...any) { o.ended = "failed" }

func TestWithoutBinariesOnlyCIFails(t *testing.T) {
	if testing.Short() {
		t.Skip("with -short, nothing looks for binaries")
	}
	enterCheckout(t, "exit 1", "exit 1")
	for ci, want := range map[string]string{"": "skipped", "true": "failed"} {
		t.Setenv("CI", ci)
		o := &outcome{TB: t}
		new(testcluster.Suite).Cluster(o)
		require.Equal(t, want, o.ended)
	}
}
