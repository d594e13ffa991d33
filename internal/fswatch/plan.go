package fswatch

import (
	"maps"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/livecert/livecert/internal/pathwalk"
)

// A plan is what must be watched so that no change to what some paths resolve
// to goes unnoticed.
type plan struct {
	// watches has each directory before its entries.
	watches []watch
	// entries are the names whose events matter.
	entries map[string]entry
}

type watch struct {
	path string
	id   identity
	// essential is set for a directory that holds a link, a file, or the place
	// where a missing one will appear. Other watches catch only rarer changes:
	// a renamed ancestor, or a write through a hard link or a bind mount.
	essential bool
}

type entry struct {
	isDir  bool
	target string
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
	add := func(path string, id identity) *watch {
		i, ok := byPath[path]
		if !ok {
			if i, ok = byID[id]; !ok || id == (identity{}) {
				i = len(p.watches)
				p.watches = append(p.watches, watch{path: path, id: id})
			}
			byPath[path], byID[id] = i, i
		}
		return &p.watches[i]
	}
	for _, step := range walk.Steps {
		isDir := step.Err == nil && step.Info.IsDir()
		parent := add(filepath.Dir(step.Path), identity{})
		parent.essential = parent.essential || !isDir
		p.entries[filepath.Join(parent.path, filepath.Base(step.Path))] = entry{isDir: isDir, target: step.Target}
		if isDir || step.Err == nil && step.Info.Mode().IsRegular() {
			add(step.Path, identityOf(step.Info))
		}
	}
	if runtime.GOOS != "linux" {
		// kqueue holds a descriptor for every entry of a watched directory.
		p.watches = slices.DeleteFunc(p.watches, func(w watch) bool { return !w.essential })
	}
	return p
}

func (p *plan) equal(other *plan) bool {
	return slices.Equal(p.watches, other.watches) && maps.Equal(p.entries, other.entries)
}
