package fswatch

import (
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"runtime"
	"slices"
	"syscall"
)

// watches keeps track of the entries that one backend watches.
type watches struct {
	backend Backend
	active  map[*entry]bool
	// suspended has the busy directories whose watch has been given up.
	suspended map[*entry]bool
}

func newWatches(backend Backend) *watches {
	return &watches{backend: backend, active: map[*entry]bool{}, suspended: map[*entry]bool{}}
}

// move gives up the watches of dropped, and gives each of entries the watch that
// it should have. It returns those whose watch is new, and the first error.
func (w *watches) move(dropped, entries []*entry) (added []*entry, err error) {
	// Removing comes first, or a renamed directory would share its old name's watch.
	// It also means that no path is added which the backend has already. If that led
	// to another watched file by now, fsnotify would panic on a later Remove.
	for _, e := range dropped {
		w.remove(e)
		delete(w.suspended, e)
	}
	var dirs, files []*entry
	seen := map[*entry]bool{}
	for _, alias := range slices.Concat(entries, w.takeLost()) {
		e := alias.primary
		if !w.wants(e) {
			w.remove(e)
			continue
		}
		if w.active[e] || seen[e] {
			continue
		}
		seen[e] = true
		if e.mode.IsDir() {
			dirs = append(dirs, e)
		} else {
			files = append(files, e)
		}
	}

	// Files come last, since theirs are the watches to do without at the kernel's limit.
	for _, e := range append(dirs, files...) {
		addErr := w.add(e)
		if w.active[e] {
			added = append(added, e)
		}
		if err == nil {
			err = addErr
		}
	}
	return added, err
}

// add tries to watch e. It returns only an error that can make a change go unnoticed.
func (w *watches) add(e *entry) error {
	err := w.backend.Add(e.path)
	switch {
	case err == nil:
		w.active[e] = true
		delete(w.suspended, e)
		return nil
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENOTDIR), errors.Is(err, syscall.ELOOP):
		return nil // The path has changed just now, which the next pass or an event will show.
	case errors.Is(err, fs.ErrPermission) && !e.essential():
		return nil
	default:
		return fmt.Errorf("cannot watch %s: %w", e.path, explainLimit(err))
	}
}

// takeLost returns the entries whose watch the kernel has ended, as after an
// unmount, and no longer counts them as active.
func (w *watches) takeLost() (lost []*entry) {
	list := w.backend.WatchList()
	if len(list) == len(w.active) {
		return nil
	}
	slices.Sort(list)
	for e := range w.active {
		if _, found := slices.BinarySearch(list, e.path); !found {
			w.remove(e)
			lost = append(lost, e)
		}
	}
	return lost
}

func (w *watches) remove(e *entry) {
	if w.active[e] {
		_ = w.backend.Remove(e.path) // It fails if the watch went with its file.
		delete(w.active, e)
	}
}

// essential reports whether e is a directory that holds a link, a file, or the
// place where a missing one will appear. The other watches catch only rarer
// changes: a renamed ancestor, or a write through a hard link or a bind mount.
func (e *entry) essential() bool { return e.leaves > 0 }

// wants reports whether e should have a watch.
func (w *watches) wants(e *entry) bool {
	switch {
	case e.dropped():
		return false
	case e.essential():
		return true
	default:
		// The other watches are cheap only with inotify. kqueue holds a descriptor
		// for every file in a watched directory.
		return runtime.GOOS == "linux" && !w.suspended[e] && e.watchable()
	}
}

// canSuspend reports whether nothing would be missed without the watch of dir. A
// rename is reported both to a directory and to its parent, so that is the case as
// long as dir only leads to other directories, and its neighbours keep their watches.
func (w *watches) canSuspend(dir *entry, children iter.Seq[*entry]) bool {
	if !w.active[dir] || dir.essential() {
		return false
	}
	if dir.parent != nil && !w.active[dir.parent.primary] {
		return false
	}
	for child := range children {
		if !w.active[child.primary] {
			return false
		}
	}
	return true
}

// suspend gives up the watch of a busy ancestor, such as one that also holds logs.
// Its events could otherwise overflow the kernel's queue.
func (w *watches) suspend(dir *entry) {
	w.suspended[dir] = true
	w.remove(dir)
}
