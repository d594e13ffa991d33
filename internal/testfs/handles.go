package testfs

import (
	"bytes"
	"fmt"
	"os"
)

// Handles is what the process holds in the kernel.
type Handles struct {
	Descriptors int
	// Instances and Watches are inotify's.
	Instances, Watches int
}

// CountHandles works only on Linux.
func CountHandles() (Handles, error) {
	descriptors, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		return Handles{}, fmt.Errorf("cannot count descriptors: %w", err)
	}
	var h Handles
	for _, fd := range descriptors {
		target, err := os.Readlink("/proc/self/fd/" + fd.Name())
		if err != nil {
			continue // It was closed meanwhile, as ReadDir's own always is.
		}
		h.Descriptors++
		if target == "anon_inode:inotify" {
			info, _ := os.ReadFile("/proc/self/fdinfo/" + fd.Name())
			h.Instances++
			h.Watches += bytes.Count(info, []byte("inotify wd:"))
		}
	}
	return h, nil
}
