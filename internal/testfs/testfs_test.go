package testfs_test

import (
	"bytes"
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/testfs"
	"github.com/livecert/livecert/internal/testing/testcerts"
)

func requireContent(t *testing.T, path string, want []byte) {
	t.Helper()
	got, err := os.ReadFile(path)
	require.NoError(t, err)
	require.True(t, bytes.Equal(want, got), "%s has other content", path) // A diff would print a key.
}

func TestEveryStyleEndsWithTheNewFiles(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("the styles need POSIX links and renames")
	}
	issuer := testcerts.NewCA("root").Intermediate("issuer")
	for _, style := range testfs.Styles() {
		t.Run(style.Name, func(t *testing.T) {
			files := testfs.PairFiles(issuer.Leaf())
			site, err := style.Create(t.TempDir(), files)
			require.NoError(t, err)
			for range 3 {
				requireContent(t, site.Cert, files[testfs.CertName])
				requireContent(t, site.Key, files[testfs.KeyName])
				files = testfs.PairFiles(issuer.Leaf())
				require.NoError(t, site.Replace(files, nil))
			}
		})
	}
}

func TestVolumeHasTheKubeletsLayout(t *testing.T) {
	dir := t.TempDir()
	volume := testfs.NewVolume(dir)
	generation := func() string {
		target, err := os.Readlink(volume.Path("..data"))
		require.NoError(t, err)
		return target
	}
	require.NoError(t, volume.Write(testfs.Files{"a": []byte("1"), "b": []byte("2")}))
	first := generation()

	require.NoError(t, volume.Write(testfs.Files{"a": []byte("1"), "b": []byte("2")}))
	require.Equal(t, first, generation(), "the same content must cause no swap")

	require.NoError(t, volume.Write(testfs.Files{"a": []byte("3"), "c": []byte("4")}))
	requireContent(t, volume.Path("a"), []byte("3"))
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
		require.Equal(t, strings.HasPrefix(entry.Name(), "..2"), entry.IsDir(), "all but the generation are links")
	}
	require.ElementsMatch(t, []string{generation(), "..data", "a", "c"}, names)
}
