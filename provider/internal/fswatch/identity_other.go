//go:build !unix

package fswatch

import "io/fs"

// An identity and an owner are always zero, which means unknown, on this platform.
type (
	identity struct{}
	owner    struct{}
)

func identify(fs.FileInfo) (identity, owner) { return identity{}, owner{} }
