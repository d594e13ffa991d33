package fswatch

import (
	"slices"

	"github.com/livecert/livecert/provider/internal/fileset"
	"github.com/livecert/livecert/provider/internal/pathwalk"
)

// maxPasses bounds one attempt to catch up with paths that keep changing.
const maxPasses = 4

// An instance is everything that lasts as long as one backend.
type instance struct {
	set      *fileset.Set
	inbox    *inbox
	tree     *tree
	watches  *watches
	listener *listener
}

func newInstance(backend Backend, set *fileset.Set, inbox *inbox) *instance {
	t := newTree(set.Parts())
	return &instance{set: set, inbox: inbox, tree: t, watches: newWatches(backend), listener: listen(backend, t.byName, inbox)}
}

func (in *instance) close() {
	_ = in.watches.backend.Close() // Nothing more can be done with it either way.
	in.listener.stop()
	in.inbox.take() // Closing its channels was our doing.
}

// follow moves the watches to where the paths lead after n, and returns the
// parts that may have changed. The error is about the parts that it looked at.
func (in *instance) follow(n news) (changed []int, err error) {
	for e, what := range n.events {
		if what&busy != 0 && in.watches.rest(e, in.tree.children(e)) {
			what |= resolve // Events that were queued for it are lost.
		}
		if e.pending |= what & (reread | resolve); what&replaced != 0 {
			in.tree.drop(e)
		}
	}
	changed, parts := in.tree.takePending()
	parts = append(parts, n.parts...)
	for part := 0; n.all && part < len(in.tree.routes); part++ {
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
		more, parts = in.tree.takePending()
		changed = append(changed, more...)
	}
	return changed, err
}

// update resolves parts, and makes the watches match.
func (in *instance) update(parts []int, pass int) error {
	var steps []pathwalk.Step
	var entries []*entry
	walk := pathwalk.Walk{OnStep: func(step pathwalk.Step) { steps = append(steps, step) }}
	for _, part := range parts {
		steps = steps[:0]
		in.set.Trace(&walk, part)
		entries = append(entries, in.tree.reroute(part, steps)...)
	}
	added, err := in.watches.move(in.tree.takeDropped(), entries)
	for _, e := range added {
		e.pending |= reread
		if pass < maxPasses { // A watch that is lost each time must not keep us busy.
			e.pending |= resolve
		}
	}
	return err
}
