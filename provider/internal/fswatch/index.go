package fswatch

import (
	"slices"
	"sync"
)

// An index finds the entries that an event's name concerns. It has a lock because
// the tree writes it, while the listener reads it on another goroutine.
type index struct {
	mu      sync.Mutex
	entries map[string][]*entry
}

func (x *index) named(name string) []*entry {
	x.mu.Lock()
	defer x.mu.Unlock()
	return slices.Clone(x.entries[name])
}

func (x *index) add(e *entry) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, name := range e.names {
		x.entries[name] = append(x.entries[name], e)
	}
}

func (x *index) remove(e *entry) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, name := range e.names {
		x.entries[name] = without(x.entries[name], e)
		if len(x.entries[name]) == 0 {
			delete(x.entries, name)
		}
	}
}

func without(entries []*entry, e *entry) []*entry {
	return slices.DeleteFunc(entries, func(other *entry) bool { return other == e })
}
