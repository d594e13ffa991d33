package kubewatch

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
)

// state is what a Watcher holds. It is replaced, never modified.
type state[T Object] struct {
	// objects are sorted by compareNames.
	objects []T
	read    bool
}

func compareNames[T Object](a, b T) int {
	return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
}

func (s state[T]) sameVersions(other state[T]) bool {
	return slices.EqualFunc(s.objects, other.objects, func(a, b T) bool {
		return compareNames(a, b) == 0 && a.GetResourceVersion() == b.GetResourceVersion()
	})
}

// store is the cache.ReflectorStore that writes straight into a Watcher, so
// that no queue can reorder a change and a report of health.
type store[T Object] struct{ *Watcher[T] }

func (s store[T]) Add(item any) error { return s.Update(item) }

func (s store[T]) Update(item any) error {
	s.set(stateOf(s.Watcher, append(s.allBut(item), item)))
	return nil
}

func (s store[T]) Delete(item any) error {
	s.set(stateOf(s.Watcher, s.allBut(item)))
	return nil
}

func (s store[T]) Replace(items []any, _ string) error {
	s.set(stateOf(s.Watcher, items))
	return nil
}

func (store[T]) Resync() error { return nil }

func (s store[T]) allBut(item any) (rest []any) {
	for _, held := range s.current().objects {
		if object, ok := item.(T); !ok || compareNames(held, object) != 0 {
			rest = append(rest, held)
		}
	}
	return rest
}

// stateOf selects again, because fake clients ignore selectors.
func stateOf[T Object, Item any](w *Watcher[T], items []Item) state[T] {
	s := state[T]{read: true}
	for _, item := range items {
		if object, ok := any(item).(T); ok && w.selects(object) {
			s.objects = append(s.objects, object)
		}
	}
	slices.SortFunc(s.objects, compareNames)
	return s
}

func (w *Watcher[T]) selects(object T) bool {
	if w.cfg.Selector != nil {
		return w.cfg.Selector.Matches(labels.Set(object.GetLabels()))
	}
	return object.GetName() == w.cfg.Name
}
