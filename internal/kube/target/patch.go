package target

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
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

// ErrChanged is wrapped by the error of a patch that lost a race: a read has
// shown that the object is no longer the one that the patch was made for.
var ErrChanged = errors.New("the object has changed")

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

// Patch applies p if the object is still as m has it, and fails with
// [ErrChanged] if not. It uses a JSON patch, which touches no other field and,
// unlike server-side apply, can never create the object.
//
// Changes outside an object's spec are no conflict. An unavailable APIService
// can get a new status faster than we can read and write, until it has our CA.
func (c *Client) Patch(ctx context.Context, m Member, p Patch) error {
	version := m.Object.latestVersion()
	err := c.patchIf(ctx, m, p, newOperation("replace", []string{"metadata", "resourceVersion"}, version))
	isSame := func(now *Object) bool { return now.ResourceVersion == version }

	if apierrors.IsConflict(err) && m.Object.sameSpec != nil {
		isSame = func(now *Object) bool { return reflect.DeepEqual(p.tests(now), p.tests(m.Object)) }
		if c.hasChanged(ctx, m.Spec, isSame) {
			return m.changed()
		}
		err = c.patchIf(ctx, m, p, p.tests(m.Object)...)
	}
	// A failed test is "invalid" to the server. So is a patch for an entry that
	// has since gone, because it applies a patch before it compares versions. And
	// a webhook or a proxy can answer with any code, so only a read can tell.
	if (apierrors.IsConflict(err) || apierrors.IsInvalid(err) || apierrors.IsNotFound(err)) && c.hasChanged(ctx, m.Spec, isSame) {
		return m.changed()
	}
	return err
}

// changed returns an error that is both ErrChanged and a conflict.
func (m Member) changed() error {
	return fmt.Errorf("%w: %w", ErrChanged, apierrors.NewConflict(m.Spec.resource.GroupResource(), m.Spec.name, errors.New("read it again")))
}

// hasChanged is false if the object cannot be read.
func (c *Client) hasChanged(ctx context.Context, s Spec, isSame func(*Object) bool) bool {
	now, err := c.Read(ctx, s)
	return err == nil && (len(now) == 0 || !isSame(now[0].member.Object))
}

func (c *Client) patchIf(ctx context.Context, m Member, p Patch, conditions ...operation) error {
	ops := slices.Concat(conditions, p.annotate(m.Object))
	for _, change := range p.Changes {
		ops = append(ops, change.Slot.field.set(change.Data)...)
	}
	body, _ := json.Marshal(ops) // Its parts are JSON already.
	request := c.request(http.MethodPatch, m.Spec).Name(m.Spec.name).Param("fieldManager", FieldManager)
	if m.Spec.kind == anyResource {
		request.Param("fieldValidation", metav1.FieldValidationStrict) // Or a misspelt path is dropped in silence.
	}
	stored, err := m.Spec.decodeResult(request.SetHeader("Content-Type", string(types.JSONPatchType)).Body(body).Do(ctx))
	if err != nil {
		return err
	}
	return p.checkKept(stored.member.Object)
}

// checkKept finds a change that the API server accepted, but did not store.
func (p Patch) checkKept(stored *Object) error {
	for _, change := range p.Changes {
		path := change.Slot.field.path
		isAsBefore := func(slot Slot) bool {
			return slices.Equal(slot.field.path, path) && bytes.Equal(slot.Data, change.Slot.Data)
		}
		if bytes.Equal(change.Data, change.Slot.Data) || !slices.ContainsFunc(stored.Slots, isAsBefore) {
			continue
		}
		why := "a mutating webhook or policy undoes it, or the resource does not store that field: exempt the field, or choose another"
		if path[0] == "status" {
			why = "status is a subresource, which only the object's controller writes: choose a field outside status"
		}
		return fmt.Errorf("the API server accepts the write to %s but drops it, because %s", strings.Join(path, "."), why)
	}
	return nil
}

func annotationPath(key ...string) []string {
	return append([]string{"metadata", "annotations"}, key...)
}

func (p Patch) annotate(o *Object) []operation {
	var ops []operation
	for _, key := range slices.Sorted(maps.Keys(p.Annotations)) {
		value, op := p.Annotations[key], "add"
		if value == "" {
			op = "remove"
		}
		if value != o.Annotations[key] {
			ops = append(ops, newOperation(op, annotationPath(key), value))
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
	ops := slices.Clone(o.sameSpec)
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
