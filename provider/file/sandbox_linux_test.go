package file_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/testfs"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/file"
)

const (
	outerNamespaceEnv = "LIVECERT_TEST_OUTER_NAMESPACE"
	asRoot            = 0
	asUser            = 1000
)

// sandboxed runs the calling test again as uid, in user and mount namespaces of
// its own, and says whether this is that run. Its limits and mounts affect no one else.
func sandboxed(t *testing.T, uid int) bool {
	t.Helper()
	namespace, err := os.Readlink("/proc/self/ns/user")
	if err != nil {
		t.Skipf("no user namespaces here: %v", err)
	}
	if outer := os.Getenv(outerNamespaceEnv); outer != "" {
		require.NotEqual(t, outer, namespace)
		// A fresh namespace maps one user, and the machine's maps them all.
		mapping, err := os.ReadFile("/proc/self/uid_map")
		require.NoError(t, err)
		require.Equal(t, []string{"1"}, strings.Fields(string(mapping))[2:])
		return true
	}
	self, err := os.Executable()
	require.NoError(t, err)
	child := exec.CommandContext(t.Context(), self, "-test.v", "-test.timeout=5m", "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), outerNamespaceEnv+"="+namespace)
	child.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: uid, HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: uid, HostID: os.Getgid(), Size: 1}},
	}
	output, err := child.CombinedOutput()
	switch {
	case child.ProcessState == nil:
		t.Skipf("cannot make a user namespace: %v", err)
	case err == nil && strings.Contains(string(output), "--- SKIP"):
		t.Skip(string(output))
	}
	require.NoError(t, err, string(output))
	require.Contains(t, string(output), "--- PASS: "+t.Name())
	return false
}

func setNamespaceLimit(t *testing.T, name, value string) {
	t.Helper()
	if err := os.WriteFile("/proc/sys/user/"+name, []byte(value), 0); err != nil {
		t.Skipf("cannot set this namespace's limit: %v", err)
	}
}

func mount(t *testing.T, source, target, kind string, flags uintptr) {
	t.Helper()
	if err := syscall.Mount(source, target, kind, flags, ""); err != nil {
		t.Skipf("cannot mount in this namespace: %v", err)
	}
	t.Cleanup(func() { _ = syscall.Unmount(target, syscall.MNT_DETACH) })
}

func TestInotifyExhausted(t *testing.T) {
	if !sandboxed(t, asRoot) {
		return
	}
	for limit, sysctl := range map[string]string{
		"max_inotify_instances": "fs.inotify.max_user_instances",
		"max_inotify_watches":   "fs.inotify.max_user_watches",
	} {
		t.Run(limit, func(t *testing.T) {
			setNamespaceLimit(t, limit, "0")
			dir := t.TempDir()
			pair := writePair(t, dir, newLeaf())
			opts := only(pair)
			opts.PollInterval = time.Second
			r := running(t, opts)
			require.ErrorContains(t, r.Snapshot().WatchErr, sysctl)
			require.NoError(t, r.Ready(nil))

			cert := newLeaf()
			writePair(t, dir, cert)
			r.stepUntil("the poll", func(s *provider.Snapshot) bool { return serves(s, cert) })
			assert.Len(t, r.reports.Lines(sysctl), 1)

			setNamespaceLimit(t, limit, "1000")
			r.stepUntil("the watch to come back", watching)
			r.SetPollInterval(off)
			r.requireFollows(pair)
		})
	}
}

func TestDirectoriesGetTheLastWatches(t *testing.T) {
	if !sandboxed(t, asRoot) {
		return
	}
	root, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	first, last := writePair(t, filepath.Join(root, "a"), newLeaf()), writePair(t, filepath.Join(root, "b"), newLeaf())
	directories := strings.Count(root, "/") + 3
	setNamespaceLimit(t, "max_inotify_watches", strconv.Itoa(directories))
	r := running(t, file.Options{Pairs: []file.Pair{first, last}})
	require.ErrorIs(t, r.Snapshot().WatchErr, syscall.ENOSPC)
	r.requireFollows(last)
}

func TestUnreadableFiles(t *testing.T) {
	if !sandboxed(t, asUser) {
		return
	}
	dir := filepath.Join(t.TempDir(), "tls")
	pair := writePair(t, dir, newLeaf())
	opts := only(pair)
	opts.WriteGrace = off
	r := running(t, opts)
	for _, path := range []string{pair.Key, pair.Cert, dir} {
		good := r.Snapshot().Certificates[0].TLS
		require.NoError(t, os.Chmod(path, 0))
		s := r.await("the error", loadFailed)
		require.ErrorIs(t, s.LoadErr, os.ErrPermission)
		require.ErrorContains(t, s.LoadErr, path)
		assert.Same(t, good, s.Certificates[0].TLS)
		_, err := file.New(opts)
		require.ErrorIs(t, err, os.ErrPermission)

		r.settle()
		require.NoError(t, os.Chmod(path, 0o700))
		r.await("recovery", func(s *provider.Snapshot) bool { return !loadFailed(s) && watching(s) })
		r.requireFollows(pair)
	}
}

// A directory that cannot be listed cannot be watched, as with /etc/ssl/private.
func TestUnlistableDirectories(t *testing.T) {
	if !sandboxed(t, asUser) {
		return
	}
	ancestor := filepath.Join(t.TempDir(), "private")
	dir := filepath.Join(ancestor, "tls")
	pair := writePair(t, dir, newLeaf())
	for _, path := range []string{ancestor, dir} {
		require.NoError(t, os.Chmod(path, 0o300))
		t.Cleanup(func() { _ = os.Chmod(path, 0o700) })
		r := running(t, only(pair))
		if path == dir {
			require.ErrorIs(t, r.Snapshot().WatchErr, os.ErrPermission)
		} else {
			require.NoError(t, r.Snapshot().WatchErr)
		}
		r.requireFollows(pair)
	}
}

func TestMounts(t *testing.T) {
	if !sandboxed(t, asRoot) {
		return
	}
	t.Run("single files bind-mounted", func(t *testing.T) {
		outside := t.TempDir()
		source, target := writePair(t, outside, newLeaf()), writePair(t, t.TempDir(), newLeaf())
		mount(t, source.Cert, target.Cert, "", syscall.MS_BIND)
		mount(t, source.Key, target.Key, "", syscall.MS_BIND)
		r := running(t, only(target))
		cert := newLeaf()
		writePair(t, outside, cert)
		r.awaitServed(cert)
	})
	t.Run("one directory under two names", func(t *testing.T) {
		dir, alias := t.TempDir(), t.TempDir()
		pair := writePair(t, dir, newLeaf())
		mount(t, dir, alias, "", syscall.MS_BIND)
		running(t, only(file.Pair{Cert: pair.Cert, Key: pairIn(alias).Key})).requireFollows(pair)
	})
	t.Run("mounted over", func(t *testing.T) {
		dir := t.TempDir()
		pair := writePair(t, dir, newLeaf())
		opts := only(pair)
		opts.PollInterval = time.Second
		r := running(t, opts)

		// A mount sends no event, so the poll has to move the watches.
		mount(t, "tmpfs", dir, "tmpfs", 0)
		cert := newLeaf()
		writePair(t, dir, cert)
		r.stepUntil("the poll", func(s *provider.Snapshot) bool { return serves(s, cert) })
		r.requireFollows(pair)
	})
	t.Run("subPath never updates", func(t *testing.T) {
		first, volume := newLeaf(), testfs.NewVolume(t.TempDir())
		require.NoError(t, volume.Write(testfs.PairFiles(first)))
		target := writePair(t, t.TempDir(), newLeaf())
		mount(t, volume.Path(testfs.CertName), target.Cert, "", syscall.MS_BIND)
		mount(t, volume.Path(testfs.KeyName), target.Key, "", syscall.MS_BIND)
		r := running(t, only(target))
		require.NoError(t, volume.Write(testfs.PairFiles(newLeaf())))
		require.NoError(t, r.Reload(t.Context()))
		assert.True(t, serves(r.Snapshot(), first))
	})
}
