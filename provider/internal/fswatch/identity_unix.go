//go:build unix

package fswatch

import (
	"io/fs"
	"syscall"
)

// An identity tells a file from another that took its name.
type identity struct{ device, inode uint64 }

// An owner is compared because a new one can make a file readable or unreadable.
type owner struct{ user, group uint32 }

func identify(info fs.FileInfo) (identity, owner) {
	stat, ok := info.Sys().(*syscall.Stat_t)
	if !ok {
		return identity{}, owner{}
	}
	device := uint64(stat.Dev) //nolint:unconvert // Dev's type varies by platform.
	return identity{device: device, inode: stat.Ino}, owner{user: stat.Uid, group: stat.Gid}
}
