package target

import (
	"context"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
)

// FieldManager owns every field that this module writes.
const FieldManager = "livecert"

// A Patch is one write to a member.
type Patch struct {
	Changes []Change
	// Annotations are set along with the bundles. An empty value removes its key.
	Annotations map[string]string
}

// A Change is the new content of a slot.
type Change struct {
	Slot Slot
	Data []byte
}

// Alters says whether p would make any difference to o.
func (p Patch) Alters(o *Object) bool { return len(p.Changes) > 0 || len(p.annotate(o)) > 0 }

// Patch applies p if the object is still as m has it, and fails with a conflict
// if not. It uses a JSON patch, which touches no other field and, unlike
// server-side apply, can never create the object.
//
// Changes outside an object's spec are no conflict. An unavailable APIService
// can get a new status faster than we can read and write, until it has our CA.
func (c *Client) Patch(ctx context.Context, m Member, p Patch) error {
	sameVersion := newOperation("replace", []string{"metadata", "resourceVersion"}, m.Object.ResourceVersion)
	err := c.patchIf(ctx, m, p, sameVersion)
	isSame := func(now *Object) bool { return now.ResourceVersion == m.Object.ResourceVersion }

	if apierrors.IsConflict(err) && m.Object.sameSpec != nil {
		isSame = func(now *Object) bool { return reflect.DeepEqual(p.tests(now), p.tests(m.Object)) }
		if !c.hasChanged(ctx, m.Spec, isSame) {
			err = c.patchIf(ctx, m, p, p.tests(m.Object)...)
		}
	}
	// A failed test is "invalid" to the server. So is a patch for an entry that
	// has since gone, because it applies a patch before it compares versions.
	if apierrors.IsInvalid(err) && c.hasChanged(ctx, m.Spec, isSame) {
		return apierrors.NewConflict(m.Spec.resource.GroupResource(), m.Spec.name, err)
	}
	return err
}

// hasChanged is false if the object cannot be read.
func (c *Client) hasChanged(ctx context.Context, s Spec, isSame func(*Object) bool) bool {
	now, err := c.Read(ctx, s)
	return err == nil && (len(now) == 0 || !isSame(s.Parse(now[0])))
}

func (c *Client) patchIf(ctx context.Context, m Member, p Patch, conditions ...operation) error {
	ops := slices.Concat(conditions, p.annotate(m.Object))
	for _, change := range p.Changes {
		ops = append(ops, change.Slot.field.set(change.Data)...)
	}
	body, _ := json.Marshal(ops) // Its parts are JSON already.
	opts := metav1.PatchOptions{FieldManager: FieldManager}
	if m.Spec.kind == anyResource {
		opts.FieldValidation = metav1.FieldValidationStrict // Or a misspelt path is dropped in silence.
	}
	_, err := c.resource(m.Spec).Patch(ctx, m.Spec.name, types.JSONPatchType, body, opts)
	return err
}

var annotationsPath = []string{"metadata", "annotations"}

func (p Patch) annotate(o *Object) []operation {
	var ops []operation
	for _, key := range slices.Sorted(maps.Keys(p.Annotations)) {
		value, op := p.Annotations[key], "add"
		if value == "" {
			op = "remove"
		}
		if value != o.Annotations[key] {
			ops = append(ops, newOperation(op, slices.Concat(annotationsPath, []string{key}), value))
		}
	}
	if ops != nil && o.Annotations == nil {
		return slices.Insert(ops, 0, newOperation("add", annotationsPath, struct{}{}))
	}
	return ops
}

// tests returns the operations that fail once anything that p rests on has changed.
func (p Patch) tests(o *Object) []operation {
	if p.Annotations == nil {
		return o.sameSpec
	}
	return slices.Concat(o.sameSpec, []operation{newOperation("test", annotationsPath, o.Annotations)})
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
