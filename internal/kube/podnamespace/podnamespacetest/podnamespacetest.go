// Package podnamespacetest puts a test inside or outside a pod, wherever it
// really runs. Such a test cannot be parallel.
package podnamespacetest

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/kube/podnamespace"
)

// OutsidePod hides any pod's namespace until the test ends.
func OutsidePod(t testing.TB) {
	t.Setenv("POD_NAMESPACE", "")
	original := podnamespace.File
	podnamespace.File = filepath.Join(t.TempDir(), "namespace")
	t.Cleanup(func() { podnamespace.File = original })
}

// InPod mounts a service account of namespace until the test ends.
func InPod(t testing.TB, namespace string) {
	OutsidePod(t)
	require.NoError(t, os.WriteFile(podnamespace.File, []byte(namespace), 0o600))
}
