package podnamespace_test

import (
	"io/fs"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/kube/podnamespace"
	"github.com/livecert/livecert/internal/kube/podnamespace/podnamespacetest"
)

func TestPrefersTheOptionThenTheEnvironmentThenTheVolume(t *testing.T) {
	resolves := func(given, want string) {
		t.Helper()
		got, err := podnamespace.Resolve(given)
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
	podnamespacetest.InPod(t, "volume\n")
	resolves("", "volume")
	t.Setenv("POD_NAMESPACE", "environment")
	resolves("", "environment")
	resolves("option", "option")
}

func TestSaysWhatToSetOutsideAPod(t *testing.T) {
	podnamespacetest.OutsidePod(t)
	_, err := podnamespace.Resolve("")
	require.ErrorIs(t, err, fs.ErrNotExist)
	require.ErrorContains(t, err, "is required outside a pod: set it, or set $POD_NAMESPACE")

	require.NoError(t, os.WriteFile(podnamespace.File, []byte("\n"), 0o600))
	_, err = podnamespace.Resolve("")
	require.ErrorContains(t, err, podnamespace.File+" is empty")
}
