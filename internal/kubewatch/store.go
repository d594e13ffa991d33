package kubewatch

// store is the cache.ReflectorStore that writes straight into a Watcher, so
// that no queue can reorder a change and a report of health.
type store[T Object] struct{ *Watcher[T] }

func (s store[T]) Add(item any) error { return s.Update(item) }

func (s store[T]) Update(item any) error {
	if object, ok := s.ours(item); ok {
		s.set(state[T]{object, Present})
	}
	return nil
}

func (s store[T]) Delete(item any) error {
	if _, ok := s.ours(item); ok {
		s.set(state[T]{presence: Absent})
	}
	return nil
}

func (s store[T]) Replace(items []any, _ string) error {
	s.set(find(s.Watcher, items))
	return nil
}

func (store[T]) Resync() error { return nil }

// ours checks the name, because fake clients ignore field selectors.
func (w *Watcher[T]) ours(item any) (T, bool) {
	object, ok := item.(T)
	return object, ok && object.GetName() == w.cfg.Name
}

func find[T Object, Item any](w *Watcher[T], items []Item) state[T] {
	for _, item := range items {
		if object, ok := w.ours(item); ok {
			return state[T]{object, Present}
		}
	}
	return state[T]{presence: Absent}
}
