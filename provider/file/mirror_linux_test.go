package file_test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/provider/file"
)

// With fsGroup, the kubelet gives an emptyDir that group and the setgid bit, and
// each container the group beside its own.
func TestSidecarUnderAnotherUserReadsTheMirroredKey(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can run a reader as another user")
	}
	const sidecar, fsGroup = 61001, 61002
	o := newOrigin(t)
	o.set(t, newLeaf(), nil)
	reads := func(mode os.FileMode, groups ...uint32) bool {
		volume := t.TempDir()
		require.NoError(t, os.Chmod(filepath.Dir(volume), 0o755))
		require.NoError(t, os.Chown(volume, 0, fsGroup))
		require.NoError(t, os.Chmod(volume, 0o777|os.ModeSetgid))
		pair := pairIn(filepath.Join(volume, "tls"))
		background(t, silent(), func(ctx context.Context) error {
			return file.MirrorWith(ctx, o, filepath.Dir(pair.Key), file.MirrorOptions{KeyMode: mode})
		})
		require.Eventually(t, func() bool { _, err := os.Stat(pair.Key); return err == nil }, patience, tick)
		canRead := func(path string) bool {
			cmd := exec.CommandContext(t.Context(), "cat", path)
			cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: sidecar, Gid: sidecar, Groups: groups}}
			return cmd.Run() == nil
		}
		if !canRead(pair.Cert) {
			t.Skip("another user cannot reach the temporary directory")
		}
		return canRead(pair.Key)
	}
	require.False(t, reads(0, fsGroup), "by default")
	require.True(t, reads(0o640, fsGroup))
	require.False(t, reads(0o640), "from outside the group")
	require.True(t, reads(0o644))
}
