package fswatch

import (
	"io/fs"
	"iter"
	"path/filepath"
	"slices"

	"github.com/livecert/livecert/provider/internal/pathwalk"
)

// An effect is what an event for an entry means for the parts that lead through it.
type effect uint8

const (
	// reread means that their content may have changed.
	reread effect = 1 << iota
	// resolve means that their paths may lead elsewhere.
	resolve
	// replaced means that the name may stand for another file, so the entry is dropped.
	replaced
	// busy means that a directory has many events for other files.
	busy
)

func (e effect) has(other effect) bool { return e&other != 0 }

// An entry is a name on the way to a file. When the name comes to stand for
// something else, new entries replace it and all below it. Comparing files would
// not do, since a recreated file can have its predecessor's inode number.
type entry struct {
	path   string
	parent *entry
	fileState
	// primary is the entry that has the watch for this file, which is usually this
	// one. If a file has two names, as under a bind mount, the kernel keeps one
	// watch for it, and reports all events under the name that was added first.
	primary *entry
	// aliases are the other entries whose primary this is.
	aliases []*entry
	// names are those that its events can carry.
	names []string

	// users counts the routes through it.
	users int
	// leaves counts the entries in a directory that are links, files or missing.
	leaves int
	// pending is what the routes through it have yet to act on.
	pending effect
}

func (e *entry) dropped() bool { return e.pending.has(replaced) }

// A fileState is what must stay the same for a name to keep its entry.
type fileState struct {
	id    identity
	owner owner
	// mode is fs.ModeIrregular for a name that is missing, and for a listing.
	mode fs.FileMode
	// target is where a link points, or the names in a listing.
	target string
}

// watchable reports whether a watch can be on the file itself. Adding one to a link
// would follow the link.
func (s fileState) watchable() bool { return s.mode.IsDir() || s.mode.IsRegular() }

func stateOf(step pathwalk.Step) fileState {
	s := fileState{target: step.Target, mode: fs.ModeIrregular}
	if step.Info != nil {
		s.mode = step.Info.Mode()
		s.id, s.owner = identify(step.Info)
	}
	return s
}

// A tree is the entries that a set's paths lead through. Parts share the entries
// that they have in common, so that a change costs only its own parts any I/O.
type tree struct {
	// routes has, for each part, the entries that its paths lead through. Each comes
	// after its directory.
	routes [][]*entry
	byPath map[string]*entry
	// byID has the primary entry of each file.
	byID   map[identity]*entry
	byName *index
	// dropped has the entries that have left the tree, until their watches are removed.
	dropped []*entry
}

func newTree(parts int) *tree {
	return &tree{
		routes: make([][]*entry, parts),
		byPath: map[string]*entry{},
		byID:   map[identity]*entry{},
		byName: &index{entries: map[string][]*entry{}},
	}
}

// reroute gives a part the steps that its paths now take, and returns its route.
func (t *tree) reroute(part int, steps []pathwalk.Step) []*entry {
	route := make([]*entry, 0, len(steps)+1)
	for _, step := range steps {
		dir := filepath.Dir(step.Path)
		// A walk reports no step for the root that it starts from, but that needs a watch too.
		if isRoot := dir == filepath.Dir(dir); isRoot {
			route = append(route, t.enter(dir, nil, fileState{mode: fs.ModeDir}))
		}
		route = append(route, t.enter(step.Path, t.byPath[dir], stateOf(step)))
	}
	for _, e := range route {
		e.users++
	}
	for _, e := range t.routes[part] {
		e.users--
		if e.users == 0 {
			t.drop(e)
		}
	}
	t.routes[part] = route
	return route
}

// enter returns the entry for path. That is the existing one if nothing about it has changed.
func (t *tree) enter(path string, parent *entry, state fileState) *entry {
	if old := t.byPath[path]; old != nil {
		if old.parent == parent && old.fileState == state {
			return old
		}
		t.drop(old)
	}
	e := &entry{path: path, parent: parent, fileState: state, names: []string{path}, pending: reread | resolve}
	t.byPath[path] = e

	if first := t.byID[state.id]; first != nil {
		e.primary = first
		e.names = append(e.names, first.path)
		first.aliases = append(first.aliases, e)
	} else {
		e.primary = e
		if state.id != (identity{}) && state.watchable() {
			t.byID[state.id] = e
		}
	}
	// If the directory is an alias, its watch reports this entry under the other name.
	if parent != nil && parent.primary != parent {
		e.names = append(e.names, parent.primary.path+path[len(parent.path):])
	}
	if parent != nil && !state.mode.IsDir() {
		parent.primary.leaves++
	}
	t.byName.add(e)
	return e
}

// drop takes e out of the tree. The routes that still have it are resolved again.
func (t *tree) drop(e *entry) {
	if e.dropped() {
		return
	}
	e.pending = replaced | reread | resolve
	t.dropped = append(t.dropped, e)
	delete(t.byPath, e.path)
	if t.byID[e.id] == e {
		delete(t.byID, e.id)
	}
	if e.parent != nil && !e.mode.IsDir() {
		e.parent.primary.leaves--
	}
	e.primary.aliases = without(e.primary.aliases, e)
	// The aliases lose their watch with e. Each removes itself from the list.
	for len(e.aliases) > 0 {
		t.drop(e.aliases[0])
	}
	t.byName.remove(e)
}

func (t *tree) takeDropped() []*entry {
	dropped := t.dropped
	t.dropped = nil
	return dropped
}

// children yields the entries in dir, under any of its names.
func (t *tree) children(dir *entry) iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		for _, e := range t.byPath {
			isChild := e.parent != nil && e.parent.primary == dir
			if isChild && !yield(e) {
				return
			}
		}
	}
}

// partsThrough returns the parts whose route has an entry that matches.
func (t *tree) partsThrough(matches func(*entry) bool) (parts []int) {
	for part, route := range t.routes {
		if slices.ContainsFunc(route, matches) {
			parts = append(parts, part)
		}
	}
	return parts
}

// takePending returns the parts to read and the parts to resolve again, and clears
// what was pending.
func (t *tree) takePending() (toRead, toResolve []int) {
	// Routes share entries, so none is cleared until every route has seen it.
	var toClear []*entry
	for part, route := range t.routes {
		var what effect
		for _, e := range route {
			what |= e.pending
			if e.pending != 0 && !e.dropped() {
				toClear = append(toClear, e)
			}
		}
		if what.has(reread) {
			toRead = append(toRead, part)
		}
		if what.has(resolve) {
			toResolve = append(toResolve, part)
		}
	}
	for _, e := range toClear {
		e.pending = 0
	}
	return toRead, toResolve
}
