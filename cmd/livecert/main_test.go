package main

import (
	"os/exec"
	"regexp"
	"strings"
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

func TestCommandLinksOnlyTheFormatOfTheRotator(t *testing.T) {
	packages, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	require.NoError(t, err)
	linked := regexp.MustCompile(`livecert/(rotator|internal/rotation)\S*`)
	// The command's own package of that name is not the rotator's.
	others := strings.ReplaceAll(string(packages), "cmd/livecert/internal/rotation", "")
	require.Equal(t, []string{"livecert/internal/rotation/format"}, linked.FindAllString(others, -1))
}
