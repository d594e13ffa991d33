package fswatch

import (
	"errors"
	"fmt"
	"runtime"
	"syscall"

	"github.com/fsnotify/fsnotify"
)

// A Backend is the part of an fsnotify watcher that tests replace to inject faults.
type Backend interface {
	Add(path string) error
	Remove(path string) error
	WatchList() []string
	Close() error
	Channels() (<-chan fsnotify.Event, <-chan error)
}

// OpenFsnotify returns the operating system's backend.
func OpenFsnotify() (Backend, error) {
	// The buffer spares a switch of goroutines for each event of a burst.
	watcher, err := fsnotify.NewBufferedWatcher(64)
	if err != nil {
		return nil, err
	}
	return fsnotifyBackend{watcher}, nil
}

type fsnotifyBackend struct{ *fsnotify.Watcher }

func (b fsnotifyBackend) Channels() (<-chan fsnotify.Event, <-chan error) { return b.Events, b.Errors }

// explainLimit adds the cure to the errors for inotify's limits. Their own texts,
// "too many open files" and "no space left on device", point the wrong way.
func explainLimit(err error) error {
	switch {
	case runtime.GOOS != "linux":
		return err
	case errors.Is(err, syscall.EMFILE):
		return fmt.Errorf("%w: raise the sysctl fs.inotify.max_user_instances, or this process's limit on open files", err)
	case errors.Is(err, syscall.ENOSPC):
		return fmt.Errorf("%w: raise the sysctl fs.inotify.max_user_watches", err)
	default:
		return err
	}
}
