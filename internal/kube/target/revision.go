package target

import (
	"cmp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
)

// A Revision is all that is kept of an object that was read: its name, labels
// and version, and the member that it makes. It is parsed once, as it arrives.
type Revision struct {
	metav1.TypeMeta
	metav1.ObjectMeta
	member Member
}

// DeepCopyObject returns r, which is never modified once it has been handed out.
func (r *Revision) DeepCopyObject() runtime.Object { return r }

// giveWayTo hands r's Object on to next if at most the status has changed, and
// marks it as outdated otherwise.
func (r *Revision) giveWayTo(next *Revision) {
	old := r.member.Object
	if next != nil && (sameVersion(r, next) || old.SameButForStatus(next.member.Object)) {
		old.latest.Store(next.member.Object.latest.Load())
		next.member.Object = old
	} else {
		old.latest.Store(nil)
	}
}

// Outdated says whether the watch that brought o has seen it change or go.
func (o *Object) Outdated() bool { return o.latest != nil && o.latest.Load() == nil }

func (o *Object) latestVersion() string {
	if o.latest != nil {
		if version := o.latest.Load(); version != nil {
			return *version
		}
	}
	return o.ResourceVersion
}

// Advance brings held, which may have been read live, up to date with a watch
// that has moved from before to now. Versions have no order, so it takes from the
// watch only what follows a version that held has. If that leaves the order of
// any two in doubt, ok is false, and only a live read can settle it.
func Advance(held, before, now []*Revision) (next []*Revision, ok bool) {
	inHeld, inBefore, inNow := byName(held), byName(before), byName(now)
	for _, r := range held {
		if name := r.name(); inNow[name] == nil && !sameVersion(r, inBefore[name]) {
			return held, false
		}
	}
	for _, r := range now {
		switch have, last := inHeld[r.name()], inBefore[r.name()]; {
		case sameVersion(have, r), sameVersion(have, last):
			next = append(next, r)
		case !sameVersion(last, r):
			return held, false
		case have != nil:
			next = append(next, have) // The watch has yet to catch up.
		}
	}
	return slices.Clip(next), true
}

func (r *Revision) name() types.NamespacedName {
	return types.NamespacedName{Namespace: r.Namespace, Name: r.Name}
}

func byName(revisions []*Revision) map[types.NamespacedName]*Revision {
	index := make(map[types.NamespacedName]*Revision, len(revisions))
	for _, r := range revisions {
		index[r.name()] = r
	}
	return index
}

// sameVersion takes nil for an object that is absent.
func sameVersion(a, b *Revision) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.name() == b.name() && a.ResourceVersion == b.ResourceVersion
}

func compareNames(a, b *Revision) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
}
