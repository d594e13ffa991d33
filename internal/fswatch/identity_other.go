//go:build !unix

package fswatch

import "io/fs"

// An identity is always zero, which means unknown, on this platform.
type identity struct{}

func identityOf(fs.FileInfo) identity { return identity{} }
