package file_test

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAnyGoServerCanAffordTheImports(t *testing.T) {
	const base = "github.com/livecert/livecert/provider"
	output, err := exec.CommandContext(t.Context(), "go", "list", "-deps", base, base+"/file", base+"/poll").Output()
	require.NoError(t, err)
	packages := strings.Fields(string(output))
	require.Contains(t, packages, "github.com/fsnotify/fsnotify")
	for _, name := range packages {
		if name != "k8s.io/utils/clock" {
			assert.NotRegexp(t, `k8s\.io/|prometheus`, name)
		}
	}

	output, err = exec.CommandContext(t.Context(), "go", "list", "-deps", base+"/poll").Output()
	require.NoError(t, err)
	assert.NotContains(t, string(output), "fsnotify")
}
