package kubewatch

import (
	"cmp"
	"errors"
	"reflect"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/util/resourceversion"
)

var errUnordered = errors.New("it changed while it was read, and its resource versions have no order")

// A cache holds a watcher's objects as they were at one resource version. Lists,
// watch events and live reads all update it, and none of them can take it back to
// an earlier state of the cluster.
type cache[T Object] struct {
	mu      sync.Mutex
	content content[T]
}

// A content is the state of a cache between two updates.
type content[T Object] struct {
	snapshot[T]
	// updates counts the snapshots and events that the cache has taken.
	updates uint64
}

// A snapshot is all of a watcher's objects at one moment.
type snapshot[T Object] struct {
	// objects are sorted by namespace and name. The slice is never modified.
	objects []T
	// version is the resource version of that moment, or empty if it is unknown.
	version string
	// isLiveRead is set if the snapshot did not come from the watch or from the
	// list before it. The watch may then still deliver older events.
	isLiveRead bool
}

func (c *cache[T]) load() content[T] {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.content
}

// replace takes the result of a consistent read, which began when the cache had
// had updatesBefore updates. It says whether any object has changed.
//
// If nothing has reached the cache since the read began, the read is the newer of
// the two whatever its version says. That matters after a restore of etcd, which
// takes versions back. Otherwise the higher version wins. An aggregated API may
// give versions that are no numbers, and then replace fails with errUnordered.
func (c *cache[T]) replace(read snapshot[T], updatesBefore uint64) (changed bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	old := c.content
	if old.updates != updatesBefore {
		order, err := resourceversion.CompareResourceVersion(read.version, old.version)
		if err != nil {
			return false, errUnordered
		}
		if order < 0 {
			return false, nil
		}
	}

	changed = old.updates == 0 || len(read.objects) != len(old.objects)
	read.objects = slices.Clone(read.objects)
	for i, object := range read.objects {
		// An object that is as it was keeps its identity, so that callers can skip it.
		j, found := search(old.objects, object.GetNamespace(), object.GetName())
		if found && isSame(old.objects[j], object) {
			read.objects[i] = old.objects[j]
		} else {
			changed = true
		}
	}
	c.content = content[T]{snapshot: read, updates: old.updates + 1}
	return changed, nil
}

// apply takes a watch event, after which object is present or not. It says whether
// that is a change.
func (c *cache[T]) apply(object T, present bool) (changed bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	old := c.content
	if old.isLiveRead {
		order, err := resourceversion.CompareResourceVersion(object.GetResourceVersion(), old.version)
		if err == nil && order <= 0 {
			return false // The live read had this event's result already.
		}
	}

	objects := old.objects
	i, found := search(objects, object.GetNamespace(), object.GetName())
	switch {
	case present && !found:
		objects = slices.Concat(objects[:i], []T{object}, objects[i:])
	case present && !isSame(objects[i], object):
		objects = slices.Concat(objects[:i], []T{object}, objects[i+1:])
	case !present && found:
		objects = slices.Concat(objects[:i], objects[i+1:])
	default:
		return false
	}
	next := snapshot[T]{objects: objects, version: object.GetResourceVersion()}
	c.content = content[T]{snapshot: next, updates: old.updates + 1}
	return true
}

// isSame compares whole objects if their versions are equal, because fake clients
// bump no version.
func isSame[T Object](a, b T) bool {
	return a.GetResourceVersion() == b.GetResourceVersion() && reflect.DeepEqual(a, b)
}

// haveSameVersions compares two sorted lists by their metadata.
func haveSameVersions[T Object](a, b []T) bool {
	return slices.EqualFunc(a, b, func(x, y T) bool {
		return compareNames(x, y) == 0 && x.GetResourceVersion() == y.GetResourceVersion()
	})
}

// search returns where in sorted the object with that name is, or would be.
func search[T Object](sorted []T, namespace, name string) (index int, found bool) {
	return slices.BinarySearchFunc(sorted, name, func(object T, name string) int {
		return cmp.Or(cmp.Compare(object.GetNamespace(), namespace), cmp.Compare(object.GetName(), name))
	})
}

func compareNames[T Object](a, b T) int {
	return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
}
