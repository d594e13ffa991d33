package file_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/testfs"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/file"
)

func trusts(names ...string) func(*provider.Snapshot) bool {
	return func(s *provider.Snapshot) bool {
		var have []string
		for _, ca := range s.CAs {
			have = append(have, ca.Subject.CommonName)
		}
		slices.Sort(have)
		return slices.Equal(have, names)
	}
}

func caPEM(name string) []byte { return testcerts.NewCA(name).CertPEM() }

func TestCADirectoryAsPeopleKeepIt(t *testing.T) {
	dir, elsewhere := t.TempDir(), filepath.Join(t.TempDir(), "linked.crt")
	require.NoError(t, os.Mkdir(filepath.Join(dir, "retired"), 0o755))
	write(t, elsewhere, caPEM("linked"))
	for name, data := range map[string][]byte{
		"two.pem": slices.Concat(caPEM("a"), caPEM("b")), "der.cer": testcerts.NewCA("der").X509.Raw, "plain": caPEM("plain"),
		"README": []byte("Put CAs here."), ".hidden.pem": caPEM("no"), "two.pem~": caPEM("no"), "retired/old.pem": caPEM("no"),
	} {
		write(t, filepath.Join(dir, name), data)
	}
	for link, target := range map[string]string{"5ed36f99.0": "plain", "1d3472b9.0": elsewhere, "0b1b94ef.0": "gone.pem", "sub": "retired"} {
		require.NoError(t, os.Symlink(target, filepath.Join(dir, link)))
	}
	r := running(t, file.Options{CA: dir})
	s := r.Snapshot()
	require.True(t, trusts("a", "b", "der", "linked", "plain")(s))
	require.NoError(t, r.Ready(nil))
	require.NoError(t, s.LoadErr)
	require.Len(t, s.Warnings, 2)
	assert.Contains(t, s.Warnings[0], "0b1b94ef.0")
	assert.Contains(t, s.Warnings[1], "README")

	// The poll is off, so only events can bring these.
	write(t, filepath.Join(dir, "new.crt"), caPEM("new"))
	r.await("the new file", trusts("a", "b", "der", "linked", "new", "plain"))
	r.settle()
	renameOver(t, elsewhere, caPEM("moved"))
	r.stepUntil("the link's new target", trusts("a", "b", "der", "moved", "new", "plain"))

	// Its hashed link stays behind.
	r.awaitRead(func() { require.NoError(t, os.Remove(filepath.Join(dir, "plain"))) })
	assert.Len(t, r.Snapshot().CAs, 6, "it may be about to be written again")
	r.stepUntil("the removal", trusts("a", "b", "der", "moved", "new"))
	assert.Empty(t, r.reports.Errors())
}

func TestDamageInACADirectoryIsNotRemoval(t *testing.T) {
	a, b := caPEM("a"), caPEM("b")
	for name, damaged := range map[string][]byte{
		"emptied":   nil,
		"cut":       slices.Concat(a, b[:100]),
		"one block": slices.Concat(a, b[:100], []byte("!"), b[101:]),
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			path, other := filepath.Join(dir, "two.pem"), filepath.Join(dir, "other.pem")
			write(t, path, slices.Concat(a, b))
			write(t, other, caPEM("old"))
			r := running(t, file.Options{CA: dir})

			write(t, path, damaged)
			renameOver(t, other, caPEM("new"))
			r.stepUntil("the error, and the other file's change", func(s *provider.Snapshot) bool {
				return s.LoadErr != nil && trusts("a", "b", "new")(s)
			})
			require.ErrorContains(t, r.Snapshot().LoadErr, path)

			write(t, path, a)
			r.stepUntil("the removal", func(s *provider.Snapshot) bool { return s.LoadErr == nil && trusts("a", "new")(s) })
		})
	}
}

func TestCADirectoryThatIsAKubeletVolume(t *testing.T) {
	volume := testfs.NewVolume(t.TempDir())
	require.NoError(t, volume.Write(testfs.Files{}))
	_, err := file.New(file.Options{CA: volume.Path(""), Logger: silent()})
	require.ErrorContains(t, err, volume.Path("")+": is a directory with no CA certificate")

	r := running(t, file.Options{CA: volume.Path(""), AllowMissing: true, WriteGrace: off})
	for i := range 20 {
		a, b := fmt.Sprint("a", i), fmt.Sprint("b", i)
		require.NoError(t, volume.Write(testfs.Files{a: caPEM(a), b: caPEM(b)}))
		r.await("the new generation", trusts(a, b))
	}
	assert.Equal(t, uint64(20), r.Snapshot().Counts.Reloads, "a mix of generations was published")
	assert.Empty(t, r.Snapshot().Warnings)

	// The kubelet makes the visible links only after the swap.
	require.NoError(t, os.Remove(volume.Path("b19")))
	require.NoError(t, r.Reload(t.Context()))
	assert.True(t, trusts("a19", "b19")(r.Snapshot()))

	require.NoError(t, volume.Write(testfs.Files{}))
	assert.Len(t, r.await("the error", loadFailed).CAs, 2)
}

func TestWrongDirectoryGivesAShortError(t *testing.T) {
	dir := t.TempDir()
	for i := range 100 {
		write(t, filepath.Join(dir, fmt.Sprint(i)), []byte("text"))
	}
	_, err := file.New(file.Options{CA: dir, Logger: silent()})
	require.ErrorContains(t, err, "and 92 more")
	assert.Less(t, strings.Count(err.Error(), "\n"), 10)
}
