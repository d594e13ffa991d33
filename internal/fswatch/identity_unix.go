//go:build unix

package fswatch

import (
	"io/fs"
	"syscall"
)

// An identity tells a file from another that took its name.
type identity struct{ device, inode uint64 }

func identityOf(info fs.FileInfo) identity {
	stat, ok := info.Sys().(*syscall.Stat_t)
	if !ok {
		return identity{}
	}
	return identity{uint64(stat.Dev), stat.Ino} //nolint:unconvert // Dev's type varies by platform.
}
