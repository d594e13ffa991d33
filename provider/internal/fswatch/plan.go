package fswatch

import (
	"io/fs"
	"maps"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/livecert/livecert/provider/internal/pathwalk"
)

// A plan is what must be watched so that no change to what some paths resolve
// to goes unnoticed.
type plan struct {
	// watches has each directory before its entries, and the files last, since
	// theirs are the watches to do without at the system's limit.
	watches []watch
	// entries are the names whose events matter.
	entries map[string]entry
}

type watch struct {
	path string
	// parent is the path of the watch on the directory above.
	parent string
	id     identity
	isFile bool
	// essential is set for a directory that holds a link, a file, or the place
	// where a missing one will appear. Other watches catch only rarer changes:
	// a renamed ancestor, or a write through a hard link or a bind mount.
	essential bool
}

type entry struct {
	// watch is the path of the entry's own watch, if it has one.
	watch  string
	target string
	mode   fs.FileMode
	owner  owner
}

func newPlan(paths []string) *plan {
	var walk pathwalk.Walk
	for _, path := range paths {
		_, _ = walk.Resolve(path) // Where it stopped is among the steps; the read reports why.
	}
	p := &plan{entries: make(map[string]entry, len(walk.Steps))}

	// The kernel has one watch for a file with two names, as under a bind
	// mount, and its events carry the first name.
	byPath, byID := map[string]int{}, map[identity]int{}
	add := func(w watch) *watch {
		i, ok := byPath[w.path]
		if !ok {
			if i, ok = byID[w.id]; !ok || w.id == (identity{}) {
				i = len(p.watches)
				p.watches = append(p.watches, w)
			}
			byPath[w.path], byID[w.id] = i, i
		}
		return &p.watches[i]
	}
	for _, step := range walk.Steps {
		e := entry{target: step.Target, mode: fs.ModeIrregular}
		var id identity
		if step.Err == nil {
			e.mode = step.Info.Mode()
			id, e.owner = identify(step.Info)
		}
		parent := add(watch{path: filepath.Dir(step.Path)})
		parent.essential = parent.essential || !e.mode.IsDir()
		reportedAs := filepath.Join(parent.path, filepath.Base(step.Path))
		if e.mode.IsDir() || e.mode.IsRegular() {
			e.watch = add(watch{path: step.Path, parent: parent.path, id: id, isFile: e.mode.IsRegular()}).path
		}
		p.entries[step.Path], p.entries[reportedAs] = e, e
	}
	var dirs, files []watch
	for _, w := range p.watches {
		switch {
		case runtime.GOOS != "linux" && !w.essential:
			// kqueue holds a descriptor for every entry of a watched directory.
		case w.isFile:
			files = append(files, w)
		default:
			dirs = append(dirs, w)
		}
	}
	p.watches = slices.Concat(dirs, files)
	return p
}

func (p *plan) equal(other *plan) bool {
	return slices.Equal(p.watches, other.watches) && maps.Equal(p.entries, other.entries)
}
