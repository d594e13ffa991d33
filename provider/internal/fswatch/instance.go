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
	queue    *queue
	tree     *tree
	watches  *watches
	listener *listener
}

func newInstance(backend Backend, set *fileset.Set, queue *queue) *instance {
	t := newTree(set.Parts())
	return &instance{
		set:      set,
		queue:    queue,
		tree:     t,
		watches:  newWatches(backend),
		listener: listen(backend, t.byName, queue),
	}
}

func (in *instance) close() {
	_ = in.watches.backend.Close() // Nothing more can be done with it either way.
	in.listener.stop()
	// The listener has just reported the closed channels, which is no failure here.
	in.queue.take()
}

// apply moves the watches to where the paths lead after b, and returns the parts
// that may have changed. The error is only about the parts that it has resolved.
func (in *instance) apply(b batch) (changed []int, err error) {
	for e, what := range b.events {
		in.applyEvent(e, what)
	}
	changed, toResolve := in.tree.takePending()
	toResolve = append(toResolve, b.resolveParts...)
	if b.resolveAll {
		for part := range in.set.Parts() {
			toResolve = append(toResolve, part)
		}
	}

	// A change between resolving a path and watching it sends no event. So whatever
	// is new in one pass is resolved again in the next, until nothing is.
	for pass := 1; pass <= maxPasses && len(toResolve) > 0; pass++ {
		slices.Sort(toResolve)
		passErr := in.resolveAndWatch(slices.Compact(toResolve), pass == maxPasses)
		if err == nil {
			err = passErr
		}
		var toRead []int
		toRead, toResolve = in.tree.takePending()
		changed = append(changed, toRead...)
	}
	if len(toResolve) > 0 {
		// The paths are still changing. Let a read happen before going on.
		in.queue.add(func(b *batch) { b.resolveParts = append(b.resolveParts, toResolve...) })
	}
	return changed, err
}

func (in *instance) applyEvent(e *entry, what effect) {
	if what.has(busy) && in.watches.canSuspend(e, in.tree.children(e)) {
		in.watches.suspend(e)
		// The events that were queued for this watch have gone with it.
		what |= resolve
	}
	e.pending |= what & (reread | resolve)
	if what.has(replaced) {
		in.tree.drop(e)
	}
}

// resolveAndWatch resolves the paths of parts, and makes the watches match.
func (in *instance) resolveAndWatch(parts []int, isLastPass bool) error {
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
		// A watch that is lost as soon as it is added must not cause passes for ever.
		if !isLastPass {
			e.pending |= resolve
		}
	}
	return err
}
