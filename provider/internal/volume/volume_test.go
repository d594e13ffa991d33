package volume

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func generation(content string, names ...string) (files []File) {
	for _, name := range names {
		files = append(files, File{Name: name, Data: []byte(content), Mode: 0o600})
	}
	return files
}

// visible returns what a reader finds.
func visible(dir string) (files []File) {
	for _, name := range []string{"a", "b", "c"} {
		if data, err := os.ReadFile(filepath.Join(dir, name)); err == nil {
			files = append(files, generation(string(data), name)...)
		}
	}
	return files
}

func TestSurvivesACrashAfterAnyStep(t *testing.T) {
	next := generation("next", "b", "c")
	for _, before := range [][]File{nil, generation("before", "a", "b")} {
		for _, afterRestart := range [][]File{next, generation("later", "a")} {
			for done, total := 0, 0; done <= total; done++ {
				dir := t.TempDir()
				if before != nil {
					require.NoError(t, Write(dir, before))
				}
				steps, err := plan(dir, next)
				require.NoError(t, err)
				total = len(steps)
				for _, step := range steps[:done] {
					require.NoError(t, step())
				}
				require.Contains(t, [][]File{before, next}, visible(dir), "after %d steps", done)

				require.NoError(t, Write(dir, afterRestart))
				require.Equal(t, afterRestart, visible(dir))
				entries, err := os.ReadDir(dir)
				require.NoError(t, err)
				require.Len(t, entries, len(afterRestart)+2, "the links, ..data and one generation")

				steps, err = plan(dir, afterRestart)
				require.NoError(t, err)
				require.Empty(t, steps)
			}
		}
	}
}

func TestLeavesOtherEntriesAlone(t *testing.T) {
	dir := t.TempDir()
	others := []string{"c", "notes", "..2026_01_01/a", "sub/a"}
	for _, name := range others {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), nil, 0o600))
	}
	require.NoError(t, os.Symlink("sub", filepath.Join(dir, prefix+"link")))
	for i := range 2 {
		require.NoError(t, Write(dir, generation(fmt.Sprint(i), "a", "b")))
	}
	require.ErrorContains(t, Write(dir, generation("x", "a", "c")), filepath.Join(dir, "c")+" was not written by livecert")
	for _, name := range append(others, prefix+"link/a") {
		require.FileExists(t, filepath.Join(dir, name))
	}
	require.Equal(t, append(generation("1", "a", "b"), generation("", "c")...), visible(dir))
}
