package target

import (
	"cmp"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/livecert/livecert/internal/kube/kubewatch"
)

// A Member is one object of a target. A target with no objects, or that could
// not be read, has one member with no Object, so that it is never overlooked.
type Member struct {
	// Spec names the object. Its String is unique among members.
	Spec    Spec
	Object  *Object
	ReadErr error
}

// Members returns the members that revisions make of the target.
func (s Spec) Members(revisions []*Revision) []Member {
	members := make([]Member, 0, len(revisions))
	for _, r := range revisions {
		// Operators label all their CRDs, though only some have a conversion webhook.
		if s.selector == nil || !errors.Is(r.member.Object.Unusable, ErrNoWebhook) {
			members = append(members, r.member)
		}
	}
	if len(members) == 0 {
		return []Member{{Spec: s}}
	}
	return members
}

// Join lists the members of several targets. An object that is in more than one
// belongs to the first.
func Join(targets ...[]Member) []Member {
	if len(targets) == 1 {
		return targets[0]
	}
	members := slices.Concat(targets...)
	seen := make(map[string]bool, len(members))
	return slices.DeleteFunc(members, func(m Member) bool {
		name := m.Spec.String()
		repeated := seen[name]
		seen[name] = true
		return repeated
	})
}

// A Set follows the members of several targets, with one watch for each target.
type Set struct {
	targets []watched
	// changed is set when members is out of date.
	changed atomic.Bool

	mu      sync.Mutex
	members []Member
}

type watched struct {
	spec    Spec
	watcher *kubewatch.Watcher[*Revision]
}

// Watch adds the targets to group, which the caller runs.
func (c *Client) Watch(group *kubewatch.Group, specs ...Spec) *Set {
	set := &Set{}
	set.changed.Store(true)
	for _, spec := range specs {
		cfg := c.WatchConfig(spec)
		cfg.OnChange = func() { set.changed.Store(true) }
		cfg.OnHealth = func(error) { set.changed.Store(true) }
		set.targets = append(set.targets, watched{spec, kubewatch.Add(group, cfg)})
	}
	return set
}

// Members returns what the watches saw last, which outlasts their failures. A
// member keeps its Object until more than its status changes. Any goroutine may
// call it, and none may modify the result.
func (s *Set) Members() []Member {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.changed.Swap(false) {
		targets := make([][]Member, len(s.targets))
		for i, t := range s.targets {
			targets[i] = t.members()
		}
		s.members = Join(targets...)
	}
	return s.members
}

// Failing says whether the members may be out of date. An optional target that has
// never been read has no objects that could be, and must hold nothing up.
func (s *Set) Failing() bool {
	return slices.ContainsFunc(s.targets, func(t watched) bool {
		_, read := t.watcher.All()
		return t.watcher.Err() != nil && (read || !t.spec.Optional())
	})
}

func (w watched) members() []Member {
	revisions, read := w.watcher.All()
	if !read {
		return []Member{{Spec: w.spec, ReadErr: cmp.Or(w.watcher.Err(), ErrUnread)}}
	}
	return w.spec.Members(revisions)
}
