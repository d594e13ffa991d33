package main

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestLibraryLinksNothingOfTheCommand(t *testing.T) {
	const module = "github.com/livecert/livecert"
	packages, err := exec.CommandContext(t.Context(), "go", "list", "-deps", module, module+"/rotator", module+"/cabundle", module+"/provider/secret").Output()
	require.NoError(t, err)
	require.Contains(t, string(packages), "k8s.io/client-go/rest")
	require.NotRegexp(t, `portforward|spdystream|gorilla|cobra|livecert/cmd`, string(packages))
}
