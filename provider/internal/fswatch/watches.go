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

// watches are those of one backend.
type watches struct {
	backend Backend
	active  map[*entry]bool
	// resting has the busy ancestors that go without.
	resting map[*entry]bool
}

func newWatches(backend Backend) *watches {
	return &watches{backend: backend, active: map[*entry]bool{}, resting: map[*entry]bool{}}
}

// move gives up the watches of dropped, and gives each of entries the watch that
// it should have. It returns those whose watch is new, and the first error.
func (w *watches) move(dropped, entries []*entry) (added []*entry, err error) {
	// Remove first: a renamed directory would share its old name's watch.
	for _, e := range dropped {
		w.remove(e)
		delete(w.resting, e)
	}
	// Files come last, since theirs are the watches to do without at the limit.
	var dirs, files []*entry
	seen := map[*entry]bool{}
	for _, e := range slices.Concat(entries, w.takeLost()) {
		switch e = e.primary; {
		case seen[e]:
		case !w.wants(e):
			w.remove(e)
		case w.active[e]:
		case e.mode.IsDir():
			seen[e], dirs = true, append(dirs, e)
		default:
			seen[e], files = true, append(files, e)
		}
	}
	// No path is added that the backend has. If it now led to another watched
	// file, fsnotify would corrupt its tables and panic on a later Remove.
	for _, e := range append(dirs, files...) {
		switch addErr := w.backend.Add(e.path); {
		case addErr == nil:
			w.active[e], added = true, append(added, e)
			delete(w.resting, e)
		case errors.Is(addErr, fs.ErrNotExist), errors.Is(addErr, syscall.ENOTDIR), errors.Is(addErr, syscall.ELOOP):
			// It changed just now, which the next pass or an event will show.
		case errors.Is(addErr, fs.ErrPermission) && !e.essential():
		case err == nil:
			err = fmt.Errorf("cannot watch %s: %w", e.path, explainLimit(addErr))
		}
	}
	return added, err
}

// takeLost returns the entries whose watch is gone, as after an unmount.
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

// essential is true of a directory that holds a link, a file, or the place
// where a missing one will appear. Other watches catch only rarer changes: a
// renamed ancestor, or a write through a hard link or a bind mount.
func (e *entry) essential() bool { return e.leaves > 0 }

func (w *watches) wants(e *entry) bool {
	switch {
	case e.dropped():
		return false
	case e.essential():
		return true
	default:
		// kqueue holds a descriptor for every entry of a watched directory.
		return runtime.GOOS == "linux" && !w.resting[e] && (e.mode.IsDir() || e.mode.IsRegular())
	}
}

// rest gives up the watch of a busy ancestor, whose events could overflow the
// kernel's queue. A rename is reported to a directory and to its parent, so
// nothing is missed as long as its neighbours on the path keep theirs.
func (w *watches) rest(dir *entry, children iter.Seq[*entry]) (rested bool) {
	if !w.active[dir] || dir.essential() || dir.parent != nil && !w.active[dir.parent.primary] {
		return false
	}
	for child := range children {
		if !w.active[child.primary] {
			return false
		}
	}
	w.resting[dir] = true
	w.remove(dir)
	return true
}
