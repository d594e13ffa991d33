package target

import (
	"cmp"
	"errors"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/livecert/livecert/internal/kubewatch"
)

// ErrUnread is a member's ReadErr until the API server has answered.
var ErrUnread = errors.New("it has not been read yet")

// A Member is one object of a target. A target with no objects, or that could
// not be read, has one member with no Object, so that it is never overlooked.
type Member struct {
	// Spec names the object. Its String is unique among members.
	Spec    Spec
	Object  *Object
	ReadErr error
}

// Members returns the members that objects make of the target.
func (s Spec) Members(objects []*unstructured.Unstructured) []Member {
	var members []Member
	for _, u := range objects {
		member := Member{Spec: s, Object: s.Parse(u)}
		if s.selector != nil {
			member.Spec.namespace, member.Spec.name = u.GetNamespace(), u.GetName()
			member.Spec.selector, member.Spec.matchedBy = nil, s.String()
		}
		// Operators label all their CRDs, though only some have a conversion webhook.
		if s.selector == nil || !errors.Is(member.Object.Unusable, ErrNoWebhook) {
			members = append(members, member)
		}
	}
	if members == nil {
		return []Member{{Spec: s}}
	}
	return members
}

// Join lists the members of several targets. An object that is in more than one
// belongs to the first.
func Join(targets ...[]Member) []Member {
	seen := map[string]bool{}
	return slices.DeleteFunc(slices.Concat(targets...), func(m Member) bool {
		name := m.Spec.String()
		repeated := seen[name]
		seen[name] = true
		return repeated
	})
}

// A Set follows the members of several targets, with one watch for each target.
type Set struct {
	mu      sync.Mutex
	targets []*watched
}

type watched struct {
	spec    Spec
	watcher *kubewatch.Watcher[*unstructured.Unstructured]
	// members is the parsed form of objects.
	objects []*unstructured.Unstructured
	members []Member
}

// Watch adds the targets to group, which the caller runs.
func (c *Client) Watch(group *kubewatch.Group, specs ...Spec) *Set {
	set := &Set{}
	for _, spec := range specs {
		set.targets = append(set.targets, &watched{spec: spec, watcher: kubewatch.Add(group, c.WatchConfig(spec))})
	}
	return set
}

// Members returns what the watches saw last, which outlasts their failures.
// Any goroutine may call it.
func (s *Set) Members() []Member {
	s.mu.Lock()
	defer s.mu.Unlock()
	targets := make([][]Member, len(s.targets))
	for i, t := range s.targets {
		targets[i] = t.current()
	}
	return Join(targets...)
}

func (w *watched) current() []Member {
	objects, read := w.watcher.All()
	if !read {
		return []Member{{Spec: w.spec, ReadErr: cmp.Or(w.watcher.Err(), ErrUnread)}}
	}
	if w.members == nil || !slices.Equal(objects, w.objects) {
		w.objects, w.members = objects, w.spec.Members(objects)
	}
	return w.members
}
