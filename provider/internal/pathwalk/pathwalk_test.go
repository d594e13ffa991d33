//go:build unix

package pathwalk_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/provider/internal/pathwalk"
)

func TestResolveAgreesWithTheKernel(t *testing.T) {
	for seed := range uint64(30) {
		random := rand.New(rand.NewPCG(seed, 0))
		root := t.TempDir()
		randomPath := func() string {
			names := make([]string, 1+random.IntN(4))
			for i := range names {
				names[i] = []string{"dir", "dir", "file", "one", "two", "..", ".", ""}[random.IntN(8)]
			}
			return []string{root + "/", "./"}[random.IntN(2)] + strings.Join(names, "/")
		}
		for _, dir := range []string{root, root + "/dir", root + "/dir/dir"} {
			require.NoError(t, errors.Join(os.MkdirAll(dir, 0o755), os.WriteFile(dir+"/file", nil, 0o600),
				os.Symlink(randomPath(), dir+"/one"), os.Symlink(randomPath(), dir+"/two")))
		}
		var walk pathwalk.Walk
		for range 200 {
			path := root + "/" + strings.TrimPrefix(randomPath(), root)
			resolved, err := walk.Resolve(path)
			want, wantErr := os.Stat(path)
			var errno syscall.Errno
			switch {
			case errors.Is(wantErr, syscall.ELOOP):
				require.ErrorIs(t, err, pathwalk.ErrLoop, "seed %d: %s", seed, path)
			case errors.As(wantErr, &errno):
				require.ErrorIs(t, err, errno, "seed %d: %s", seed, path)
			default:
				require.NoError(t, err, "seed %d: %s", seed, path)
				got, err := os.Lstat(resolved)
				require.NoError(t, err)
				require.True(t, os.SameFile(want, got), "seed %d: %s is not %s", seed, path, resolved)
			}
		}
	}
}

func TestFortyLinksAreTheLimit(t *testing.T) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(dir+"/0", nil, 0o600))
	for i := range 41 {
		require.NoError(t, os.Symlink(strconv.Itoa(i), fmt.Sprint(dir, "/", i+1)))
	}
	var walk pathwalk.Walk
	_, err = walk.Resolve(dir + "/40")
	require.NoError(t, err)
	_, err = walk.Resolve(dir + "/41")
	require.ErrorIs(t, err, pathwalk.ErrLoop)
}

func TestOneWalkFollowsALinkOneWay(t *testing.T) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	require.NoError(t, errors.Join(os.MkdirAll(dir+"/old/a", 0o755), os.Mkdir(dir+"/old/b", 0o755), os.Symlink("old", dir+"/link")))
	var walk pathwalk.Walk
	_, err = walk.Resolve(dir + "/link/a")
	require.NoError(t, err)
	assert.False(t, walk.LinksMoved())

	require.NoError(t, errors.Join(os.Remove(dir+"/link"), os.Symlink("new", dir+"/link")))
	resolved, err := walk.Resolve(dir + "/link/b")
	require.NoError(t, err)
	assert.Equal(t, dir+"/old/b", resolved)
	assert.True(t, walk.LinksMoved())
}
