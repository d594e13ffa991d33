package rig

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// BuildAt builds the calling package's testdata/released inside a checkout of
// commit, and returns the program's path.
func BuildAt(t *testing.T, commit string) string {
	t.Helper()
	run := func(dir string, args ...string) {
		cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
		cmd.Dir = dir
		cmd.Env = append(os.Environ(), "GOWORK=off")
		output, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s: %s", args, output)
	}
	if exec.CommandContext(t.Context(), "git", "cat-file", "-e", commit).Run() != nil && os.Getenv("CI") != "true" {
		t.Skip("this checkout lacks the released commit: run git fetch --unshallow")
	}
	dir := t.TempDir()
	run("../..", "git", "archive", "--output", filepath.Join(dir, "released.tar"), commit)
	run(dir, "tar", "-xf", "released.tar")
	require.NoError(t, os.CopyFS(filepath.Join(dir, "replica"), os.DirFS("testdata/released")))
	// Built as the test is, it finds Kubernetes' packages in the build cache.
	race := "-race=false"
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		race = "-race"
	}
	run(dir, "go", "build", race, "-buildvcs=false", "-ldflags=-s -w", "-o", "released", "./replica")
	return filepath.Join(dir, "released")
}
