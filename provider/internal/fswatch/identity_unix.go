//go:build unix

package fswatch

import (
	"io/fs"
	"syscall"
)

// An identity tells a file from another that took its name.
type identity struct{ device, inode uint64 }

type owner struct{ user, group uint32 }

func identify(info fs.FileInfo) (identity, owner) {
	stat, ok := info.Sys().(*syscall.Stat_t)
	if !ok {
		return identity{}, owner{}
	}
	return identity{uint64(stat.Dev), stat.Ino}, owner{stat.Uid, stat.Gid} //nolint:unconvert // Dev's type varies by platform.
}
