package target

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// FieldManager owns every field that this module writes.
const FieldManager = "livecert"

// A Patch is one write to an object. It is sent as a JSON patch, which touches no
// other field and, unlike server-side apply, can never create the object.
type Patch struct {
	Changes []Change
	// Annotations are set along with the bundles. An empty value removes its key.
	Annotations map[string]string
}

// A Change is the new content of a bundle.
type Change struct {
	Bundle Bundle
	Data   []byte
}

// Alters says whether p would make any difference to o.
func (p Patch) Alters(o *Object) bool { return len(p.Changes) > 0 || len(p.annotate(o)) > 0 }

// IfVersion returns the JSON patch that applies p to o, on condition that the
// stored object has that resource version.
func (p Patch) IfVersion(o *Object, resourceVersion string) []byte {
	return p.encode(o, newOperation("replace", []string{"metadata", "resourceVersion"}, resourceVersion))
}

// IfSameSpec returns the JSON patch that applies p to o, on condition that the
// stored object has the same spec, and the same values for p's annotations. An
// unavailable APIService can get a new status faster than we can read and write,
// until it has our CA. It is only for an object of which [Object.HasSpec] is true.
func (p Patch) IfSameSpec(o *Object) []byte { return p.encode(o, p.tests(o)...) }

// StillApplies says whether the condition of IfSameSpec(was) holds for now.
func (p Patch) StillApplies(was, now *Object) bool {
	return reflect.DeepEqual(p.tests(was), p.tests(now))
}

func (p Patch) encode(o *Object, conditions ...operation) []byte {
	ops := slices.Concat(conditions, p.annotate(o))
	for _, change := range p.Changes {
		ops = append(ops, change.Bundle.field.set(change.Data)...)
	}
	body, _ := json.Marshal(ops) // Its parts are JSON already.
	return body
}

// CheckKept takes the API server's answer to p, and fails if a change was
// accepted but not stored.
func (p Patch) CheckKept(stored *Object) error {
	for _, change := range p.Changes {
		before := change.Bundle
		isAsBefore := func(b Bundle) bool {
			return slices.Equal(b.field.path, before.field.path) && bytes.Equal(b.Data, before.Data)
		}
		if bytes.Equal(change.Data, before.Data) || !slices.ContainsFunc(stored.Bundles, isAsBefore) {
			continue
		}
		why := "a mutating webhook or policy undoes it, or the resource does not store that field: exempt the field, or choose another"
		if before.field.path[0] == "status" {
			why = "status is a subresource, which only the object's controller writes: choose a field outside status"
		}
		return fmt.Errorf("the API server accepts the write to %s but drops it, because %s", before.field, why)
	}
	return nil
}

func annotationPath(key ...string) []string {
	return append([]string{"metadata", "annotations"}, key...)
}

// annotate returns the operations that give o the annotations of p.
func (p Patch) annotate(o *Object) []operation {
	var ops []operation
	for _, key := range slices.Sorted(maps.Keys(p.Annotations)) {
		switch value := p.Annotations[key]; value {
		case o.Annotations[key]:
		case "":
			ops = append(ops, newOperation("remove", annotationPath(key), value))
		default:
			ops = append(ops, newOperation("add", annotationPath(key), value))
		}
	}
	if ops != nil && o.Annotations == nil {
		return slices.Insert(ops, 0, newOperation("add", annotationPath(), struct{}{}))
	}
	return ops
}

// tests returns the operations that fail once anything that p rests on has
// changed. A test for null passes where there is no such key.
func (p Patch) tests(o *Object) []operation {
	ops := slices.Clone(o.specTests)
	if p.Annotations != nil && o.Annotations == nil {
		return append(ops, newOperation("test", annotationPath(), o.Annotations))
	}
	for _, key := range slices.Sorted(maps.Keys(p.Annotations)) {
		var held *string
		if value, ok := o.Annotations[key]; ok {
			held = &value
		}
		ops = append(ops, newOperation("test", annotationPath(key), held))
	}
	return ops
}

// specTests returns the operations that fail once u is replaced or its spec changes.
func specTests(u *unstructured.Unstructured) []operation {
	uid := newOperation("test", []string{"metadata", "uid"}, u.GetUID())
	if generation := u.GetGeneration(); generation > 0 {
		return []operation{uid, newOperation("test", []string{"metadata", "generation"}, generation)}
	}
	// An APIService has no generation.
	return []operation{uid, newOperation("test", []string{"spec"}, u.Object["spec"])}
}

// An operation is one step of a JSON patch (RFC 6902).
type operation struct {
	Op    string          `json:"op"`
	Path  string          `json:"path"`
	Value json.RawMessage `json:"value"`
}

var pointerEscapes = strings.NewReplacer("~", "~0", "/", "~1")

func newOperation[T any](op string, path []string, value T) operation {
	encoded, _ := json.Marshal(value) // Callers pass strings, numbers and what came from JSON.
	o := operation{Op: op, Value: encoded}
	for _, name := range path {
		o.Path += "/" + pointerEscapes.Replace(name)
	}
	return o
}
