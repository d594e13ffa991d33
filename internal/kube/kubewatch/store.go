package kubewatch

import (
	"cmp"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
)

// store is the cache.ReflectorStore that writes straight into a Watcher, so
// that no queue can reorder a change and a report of health. An event looks at
// no object but its own.
type store[T Object] struct{ *Watcher[T] }

func (s store[T]) Add(item any) error { return s.Update(item) }

func (s store[T]) Update(item any) error { return s.splice(item, selected(s.Watcher, []any{item})) }

func (s store[T]) Delete(item any) error { return s.splice(item, nil) }

func (store[T]) Resync() error { return nil }

// splice puts next, which has one object or none, in the place of item.
func (s store[T]) splice(item any, next []T) error {
	object, ok := item.(T)
	if !ok {
		return nil
	}
	held, _ := s.All()
	from, found := slices.BinarySearchFunc(held, object, compareNames)
	to := from
	if found {
		to++
	}
	if s.succeed(held[from:to], next) {
		s.set(slices.Concat(held[:from], next, held[to:]))
	}
	return nil
}

func (s store[T]) Replace(items []any, _ string) error {
	held, read := s.All()
	if next := selected(s.Watcher, items); s.succeed(held, next) || !read {
		s.set(next)
	}
	return nil
}

// succeed tells OnReplace what becomes of each old object, and says whether next
// differs. It compares whole objects, because fake clients bump no version.
func (s store[T]) succeed(old, next []T) (differs bool) {
	for _, object := range old {
		var successor T
		if i, found := slices.BinarySearchFunc(next, object, compareNames); found {
			successor = next[i]
		}
		if s.cfg.OnReplace != nil {
			s.cfg.OnReplace(object, successor)
		}
		differs = differs || !reflect.DeepEqual(object, successor)
	}
	return differs || len(old) != len(next)
}

// selected sorts items, and selects again, because fake clients ignore selectors.
func selected[T Object, Item any](w *Watcher[T], items []Item) (objects []T) {
	for _, item := range items {
		if object, ok := any(item).(T); ok && w.selects(object) {
			objects = append(objects, object)
		}
	}
	slices.SortFunc(objects, compareNames)
	return objects
}

func (w *Watcher[T]) selects(object T) bool {
	if w.cfg.Selector != nil {
		return w.cfg.Selector.Matches(labels.Set(object.GetLabels()))
	}
	return object.GetName() == w.cfg.Name
}

func compareNames[T Object](a, b T) int {
	return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
}
