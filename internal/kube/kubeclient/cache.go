package kubeclient

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/livecert/livecert/internal/kube/kubewatch"
	"github.com/livecert/livecert/internal/kube/target"
)

// A Cache holds the objects of a provider's targets, with one watch for each target.
// Any goroutine may call its methods.
type Cache struct {
	// OnFailure, if set before the watches run, hears of each failure of a target's watch.
	OnFailure func(target.Spec)

	client *Client
	specs  []target.Spec
	// watchers are by the String of their spec.
	watchers map[string]*kubewatch.Watcher[*Item]
	// stale is set when objects is behind the watchers.
	stale atomic.Bool

	mu      sync.Mutex
	objects []*target.Object
}

// NewCache adds the watches of the targets to group, which the caller runs.
func (c *Client) NewCache(group *kubewatch.Group, specs ...target.Spec) *Cache {
	cache := &Cache{client: c, specs: specs, watchers: map[string]*kubewatch.Watcher[*Item]{}}
	cache.stale.Store(true)
	for _, spec := range specs {
		cfg := c.WatchConfig(spec)
		cfg.OnChange = func() { cache.stale.Store(true) }
		cfg.OnHealth = func(err error) {
			cache.stale.Store(true)
			if err != nil && cache.OnFailure != nil {
				cache.OnFailure(spec)
			}
		}
		cache.watchers[spec.String()] = kubewatch.Add(group, cfg)
	}
	return cache
}

// Objects returns the objects as they were last seen, which outlasts an outage. A
// target has a ReadErr only if it has never been read, or is optional and may no longer
// be read. The result must not be modified.
//
// An object keeps its pointer until more than its status changes, so callers can tell
// what they need not look at again.
func (c *Cache) Objects() []*target.Object {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.stale.Swap(false) {
		return c.objects
	}
	previous := make(map[string]*target.Object, len(c.objects))
	for _, o := range c.objects {
		previous[o.Spec.String()] = o
	}
	byTarget := make([][]*target.Object, len(c.specs))
	for i, spec := range c.specs {
		byTarget[i] = c.objectsOf(spec, previous)
	}
	c.objects = target.JoinObjects(byTarget...)
	return c.objects
}

func (c *Cache) objectsOf(spec target.Spec, previous map[string]*target.Object) []*target.Object {
	watcher := c.watchers[spec.String()]
	var objects []*target.Object
	if c.isKnown(spec) {
		items, _ := watcher.All()
		found := make([]*target.Object, len(items))
		for i, item := range items {
			found[i] = item.object
		}
		objects = spec.Objects(found)
	} else {
		objects = []*target.Object{spec.Unread(cmp.Or(watcher.Err(), target.ErrUnread))}
	}
	for i, o := range objects {
		if old := previous[o.Spec.String()]; old != nil && isEquivalent(old, o) {
			objects[i] = old
		}
	}
	return objects
}

// isKnown says whether what the cache holds of a target counts. An optional target whose
// permissions were taken away is forgotten. Its last bundle would never get another CA,
// and so would hold up every later certificate.
func (c *Cache) isKnown(spec target.Spec) bool {
	isForgotten := spec.Optional() && c.watchers[spec.String()].IsLockedOut()
	return c.HasRead(spec) && !isForgotten
}

// isEquivalent says whether a plan that was made for old holds for current too.
func isEquivalent(old, current *target.Object) bool {
	switch {
	case old == current:
		return true
	case old.Spec.Target() != current.Spec.Target():
		return false // An object that two targets match has another Spec under each.
	case !old.Exists && !current.Exists:
		return fmt.Sprint(old.ReadErr) == fmt.Sprint(current.ReadErr)
	default:
		return old.SameButForStatus(current)
	}
}

// Refresh reads a target live. See [kubewatch.Watcher.Refresh].
func (c *Cache) Refresh(ctx context.Context, spec target.Spec) error {
	err := c.watchers[spec.String()].Refresh(ctx)
	// A change that the watch made just before may not have been announced yet.
	c.stale.Store(true)
	return err
}

// HasRead says whether the API server has ever answered for a target.
func (c *Cache) HasRead(spec target.Spec) bool {
	_, read := c.watchers[spec.String()].All()
	return read
}

// Failing says whether the objects may be out of date. An optional target that is
// not known has no objects that could be, and must hold nothing up.
func (c *Cache) Failing() bool {
	for _, spec := range c.specs {
		matters := c.isKnown(spec) || !spec.Optional()
		if matters && c.watchers[spec.String()].Err() != nil {
			return true
		}
	}
	return false
}

// IsOutdated says whether o is known to have gone, or to have changed in more than
// its status.
func (c *Cache) IsOutdated(o *target.Object) bool { return c.latest(o) == nil }

// latest returns the newest version of o, or nil if o is outdated.
func (c *Cache) latest(o *target.Object) *target.Object {
	item, found := c.watchers[o.Spec.Target()].Lookup(o.Spec.Namespace(), o.Spec.Name())
	if !found {
		return nil
	}
	if current := item.object; current.ResourceVersion == o.ResourceVersion || isEquivalent(o, current) {
		return current
	}
	return nil
}
