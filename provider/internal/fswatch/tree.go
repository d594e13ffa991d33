package fswatch

import (
	"io/fs"
	"iter"
	"path/filepath"
	"slices"

	"github.com/livecert/livecert/provider/internal/pathwalk"
)

// An effect is what news of an entry means for the parts that lead through it.
type effect uint8

const (
	reread effect = 1 << iota
	resolve
	// replaced means that the name may stand for another file. It is for good.
	replaced
	// busy means that a directory has many events that do not matter.
	busy
)

// An entry is a name on the way to a file. When the name comes to stand for
// something else, a new entry replaces it and all below it: a recreated file
// can have its predecessor's inode number, so identity alone proves nothing.
type entry struct {
	path   string
	parent *entry
	state
	// primary has the watch. It is another entry if the file has two names, as
	// under a bind mount: the kernel has one watch, which reports the first.
	primary *entry
	aliases []*entry
	// names are those that its events can carry.
	names []string

	// users counts the routes through it.
	users int
	// leaves counts the links, files and missing names in a directory.
	leaves int
	// pending is what those routes have yet to act on.
	pending effect
}

func (e *entry) dropped() bool { return e.pending&replaced != 0 }

type state struct {
	id     identity
	owner  owner
	mode   fs.FileMode
	target string
}

func stateOf(step pathwalk.Step) state {
	s := state{target: step.Target, mode: fs.ModeIrregular}
	if step.Info != nil {
		s.mode = step.Info.Mode()
		s.id, s.owner = identify(step.Info)
	}
	return s
}

// A tree is the entries that a set's paths lead through. Parts share the entries
// that they have in common, so that a change costs only its own parts any I/O.
type tree struct {
	// routes has the entries of each part, each after its directory.
	routes [][]*entry
	byPath map[string]*entry
	byID   map[identity]*entry
	byName *index
	// dropped has the entries that left the tree, until their watches have too.
	dropped []*entry
}

func newTree(parts int) *tree {
	return &tree{
		routes: make([][]*entry, parts), byPath: map[string]*entry{}, byID: map[identity]*entry{},
		byName: &index{entries: map[string][]*entry{}},
	}
}

// reroute gives a part the steps that its paths now take, and returns its route.
func (t *tree) reroute(part int, steps []pathwalk.Step) []*entry {
	route := make([]*entry, 0, len(steps)+1)
	for _, step := range steps {
		dir := filepath.Dir(step.Path)
		if dir == filepath.Dir(dir) { // A root is no step.
			route = append(route, t.enter(dir, nil, state{mode: fs.ModeDir}))
		}
		route = append(route, t.enter(step.Path, t.byPath[dir], stateOf(step)))
	}
	for _, e := range route {
		e.users++
	}
	for _, e := range t.routes[part] {
		if e.users--; e.users == 0 {
			t.drop(e)
		}
	}
	t.routes[part] = route
	return route
}

// enter returns the entry for path, which is new unless nothing has changed.
func (t *tree) enter(path string, parent *entry, s state) *entry {
	if old := t.byPath[path]; old != nil {
		if old.parent == parent && old.state == s {
			return old
		}
		t.drop(old)
	}
	e := &entry{path: path, parent: parent, state: s, names: []string{path}, pending: reread | resolve}
	t.byPath[path], e.primary = e, e
	if first := t.byID[s.id]; first != nil {
		e.primary, first.aliases = first, append(first.aliases, e)
		e.names = append(e.names, first.path)
	} else if s.id != (identity{}) && (s.mode.IsDir() || s.mode.IsRegular()) {
		t.byID[s.id] = e
	}
	if parent != nil && parent.primary != parent {
		e.names = append(e.names, parent.primary.path+path[len(parent.path):])
	}
	if parent != nil && !s.mode.IsDir() {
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
	for len(e.aliases) > 0 {
		t.drop(e.aliases[0])
	}
	t.byName.remove(e)
}

func (t *tree) takeDropped() (dropped []*entry) {
	dropped, t.dropped = t.dropped, nil
	return dropped
}

func (t *tree) children(dir *entry) iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		for _, e := range t.byPath {
			if e.parent != nil && e.parent.primary == dir && !yield(e) {
				return
			}
		}
	}
}

func (t *tree) partsThrough(matches func(*entry) bool) (parts []int) {
	for part, route := range t.routes {
		if slices.ContainsFunc(route, matches) {
			parts = append(parts, part)
		}
	}
	return parts
}

// takePending returns the parts to read and the parts to resolve again.
func (t *tree) takePending() (toRead, toResolve []int) {
	var told []*entry
	for part, route := range t.routes {
		var what effect
		for _, e := range route {
			if what |= e.pending; e.pending != 0 && !e.dropped() {
				told = append(told, e)
			}
		}
		if what&reread != 0 {
			toRead = append(toRead, part)
		}
		if what&resolve != 0 {
			toResolve = append(toResolve, part)
		}
	}
	for _, e := range told {
		e.pending = 0
	}
	return toRead, toResolve
}
