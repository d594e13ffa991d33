package fswatch

import (
	"errors"
	"fmt"
	"io/fs"
	"runtime"
	"slices"
	"syscall"

	"github.com/livecert/livecert/provider/internal/pathwalk"
)

// maxPasses bounds one attempt to catch up with paths that keep changing.
const maxPasses = 4

// follow moves the watches to where the paths lead after n, and returns the
// parts that may have changed. The error is about the parts that it looked at.
func (in *instance) follow(n news) (changed []int, err error) {
	for e, what := range n.events {
		if what&busy != 0 {
			in.rest(e)
		}
		if e.pending |= what & (reread | resolve); what&replaced != 0 {
			in.drop(e)
		}
	}
	changed, parts := in.takePending()
	parts = append(parts, n.parts...)
	for part := 0; n.all && part < len(in.routes); part++ {
		parts = append(parts, part)
	}
	// A change between resolving and watching sends no event, so whatever is new
	// in one pass is resolved again in the next.
	for pass := 1; len(parts) > 0; pass++ {
		if pass > maxPasses {
			in.inbox.post(func(n *news) { n.parts = append(n.parts, parts...) })
			break
		}
		slices.Sort(parts)
		if passErr := in.update(slices.Compact(parts), pass); err == nil {
			err = passErr
		}
		var more []int
		more, parts = in.takePending()
		changed = append(changed, more...)
	}
	return changed, err
}

// update resolves parts, and makes the watches match.
func (in *instance) update(parts []int, pass int) (err error) {
	var steps []pathwalk.Step
	walk := pathwalk.Walk{OnStep: func(step pathwalk.Step) { steps = append(steps, step) }}
	for _, part := range parts {
		steps = steps[:0]
		in.set.Trace(&walk, part)
		in.reroute(part, steps)
	}
	// Remove first: a renamed directory would share its old name's watch.
	for _, e := range in.dropped {
		in.unwatch(e)
	}
	in.dropped = nil

	// Files come last, since theirs are the watches to do without at the limit.
	var dirs, files []*entry
	seen := map[*entry]bool{}
	consider := func(entries []*entry) {
		for _, e := range entries {
			switch e = e.primary; {
			case seen[e]:
			case !e.wantsWatch():
				in.unwatch(e)
			case e.watched:
			case e.mode.IsDir():
				seen[e], dirs = true, append(dirs, e)
			default:
				seen[e], files = true, append(files, e)
			}
		}
	}
	lost := in.findLost()
	for _, part := range parts {
		consider(in.routes[part])
	}
	consider(lost)
	// No path is added that the backend has. If it now led to another watched
	// file, fsnotify would corrupt its tables and panic on a later Remove.
	for _, e := range append(dirs, files...) {
		switch addErr := in.backend.Add(e.path); {
		case addErr == nil:
			e.watched, e.resting = true, false
			in.watches++
			e.pending |= reread
			if pass < maxPasses { // A watch that is lost each time must not keep us busy.
				e.pending |= resolve
			}
		case errors.Is(addErr, fs.ErrNotExist), errors.Is(addErr, syscall.ENOTDIR), errors.Is(addErr, syscall.ELOOP):
			// It changed just now, which the next pass or an event will show.
		case errors.Is(addErr, fs.ErrPermission) && !e.essential():
		case err == nil:
			err = fmt.Errorf("cannot watch %s: %w", e.path, explainLimit(addErr))
		}
	}
	return err
}

// findLost returns the entries whose watch is gone, as after an unmount.
func (in *instance) findLost() (lost []*entry) {
	list := in.backend.WatchList()
	if len(list) == in.watches {
		return nil
	}
	slices.Sort(list)
	for path, e := range in.byPath {
		if _, found := slices.BinarySearch(list, path); e.watched && !found {
			in.unwatch(e)
			lost = append(lost, e)
		}
	}
	return lost
}

func (in *instance) unwatch(e *entry) {
	if e.watched {
		_ = in.backend.Remove(e.path) // It fails if the watch went with its file.
		e.watched = false
		in.watches--
	}
}

// essential is true of a directory that holds a link, a file, or the place
// where a missing one will appear. Other watches catch only rarer changes: a
// renamed ancestor, or a write through a hard link or a bind mount.
func (e *entry) essential() bool { return e.leaves > 0 }

func (e *entry) wantsWatch() bool {
	switch {
	case e.pending&replaced != 0:
		return false
	case e.essential():
		return true
	default:
		// kqueue holds a descriptor for every entry of a watched directory.
		return runtime.GOOS == "linux" && !e.resting && (e.mode.IsDir() || e.mode.IsRegular())
	}
}

// rest gives up the watch of a busy ancestor, whose events could overflow the
// kernel's queue. A rename is reported to a directory and to its parent, so
// nothing is missed as long as its neighbours on the path keep theirs.
func (in *instance) rest(dir *entry) {
	if !dir.watched || dir.essential() || dir.parent != nil && !dir.parent.primary.watched {
		return
	}
	for _, e := range in.byPath {
		if e.parent != nil && e.parent.primary == dir && !e.primary.watched {
			return
		}
	}
	dir.resting = true
	in.unwatch(dir)
	dir.pending |= resolve // Events that were queued for it are lost.
}
