package target

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/livecert/livecert/internal/kubewatch"
)

// FieldManager owns every field that this module writes.
const FieldManager = "livecert"

// A Client reads, watches and patches one target.
type Client struct {
	spec     Spec
	resource dynamic.ResourceInterface
}

// NewClient returns the client for spec.
func NewClient(client dynamic.Interface, spec Spec) *Client {
	return &Client{spec: spec, resource: client.Resource(spec.kind.resource()).Namespace(spec.namespace)}
}

// WatchConfig describes the target to package kubewatch.
func (c *Client) WatchConfig() kubewatch.Config[*unstructured.Unstructured] {
	return kubewatch.Config[*unstructured.Unstructured]{
		Description: c.spec.String(),
		Name:        c.spec.name,
		Example:     &unstructured.Unstructured{},
		List: func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
			return c.resource.List(ctx, opts)
		},
		Watch:   c.resource.Watch,
		BuiltIn: c.spec.kind != Provider,
	}
}

// Get reads the target live. It returns nil if there is none.
func (c *Client) Get(ctx context.Context) (*Object, error) {
	u, err := c.resource.Get(ctx, c.spec.name, metav1.GetOptions{})
	switch {
	case IsAbsence(err, c.spec.name), c.spec.kind == Provider && apierrors.IsNotFound(err):
		// Without Gatekeeper's CRD, the 404 is for the whole resource.
		return nil, nil
	case err != nil:
		return nil, err
	default:
		return c.spec.Parse(u), nil
	}
}

// IsAbsence tells the API server's "no such object" from a proxy's 404.
func IsAbsence(err error, name string) bool {
	var status apierrors.APIStatus
	return apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err) &&
		errors.As(err, &status) && status.Status().Details != nil && status.Status().Details.Name == name
}

// A Change is the new content of a slot.
type Change struct {
	Slot Slot
	Data []byte
}

type operation struct {
	Op    string          `json:"op"`
	Path  string          `json:"path"`
	Value json.RawMessage `json:"value"`
}

// Patch makes the changes if the target is still at resourceVersion, and fails
// with a conflict if not. It uses a JSON patch, which touches no other field
// and, unlike server-side apply, can never create the object.
//
// Changes outside an object's spec are no conflict. An unavailable APIService
// can get a new status faster than we can read and write, until it has our CA.
func (c *Client) Patch(ctx context.Context, resourceVersion string, changes []Change) error {
	err := c.patchIf(ctx, []operation{{Op: "replace", Path: "/metadata/resourceVersion", Value: jsonString(resourceVersion)}}, changes)
	if apierrors.IsConflict(err) && len(changes) > 0 && changes[0].Slot.sameSpec != nil {
		sameSpec := changes[0].Slot.sameSpec
		if c.hasSpec(ctx, sameSpec) {
			if err = c.patchIf(ctx, sameSpec, changes); apierrors.IsInvalid(err) && !c.hasSpec(ctx, sameSpec) {
				return c.conflict(err)
			}
		}
		return err
	}
	if apierrors.IsInvalid(err) {
		// The server applies a patch before it compares versions, so one for an
		// entry that has since gone is "invalid" where it means a conflict.
		if now, getErr := c.Get(ctx); getErr == nil && (now == nil || now.ResourceVersion != resourceVersion) {
			return c.conflict(err)
		}
	}
	return err
}

func (c *Client) conflict(cause error) error {
	return apierrors.NewConflict(c.spec.kind.resource().GroupResource(), c.spec.name, cause)
}

func (c *Client) hasSpec(ctx context.Context, sameSpec []operation) bool {
	now, err := c.Get(ctx)
	return err == nil && now != nil && len(now.Slots) > 0 && reflect.DeepEqual(now.Slots[0].sameSpec, sameSpec)
}

// specTests returns the operations that fail once u is replaced or its spec changes.
func specTests(u *unstructured.Unstructured) []operation {
	uid := operation{Op: "test", Path: "/metadata/uid", Value: jsonString(string(u.GetUID()))}
	if generation := u.GetGeneration(); generation > 0 {
		return []operation{uid, {Op: "test", Path: "/metadata/generation", Value: strconv.AppendInt(nil, generation, 10)}}
	}
	// An APIService has no generation.
	spec, _ := json.Marshal(u.Object["spec"]) // It came from JSON.
	return []operation{uid, {Op: "test", Path: "/spec", Value: spec}}
}

func (c *Client) patchIf(ctx context.Context, conditions []operation, changes []Change) error {
	ops := slices.Clone(conditions)
	for _, change := range changes {
		if change.Slot.noParent {
			ops = append(ops, operation{Op: "add", Path: "/data", Value: json.RawMessage("{}")})
		}
		value := string(change.Data)
		if c.spec.kind != ConfigMap {
			value = base64.StdEncoding.EncodeToString(change.Data)
		}
		ops = append(ops, operation{Op: "add", Path: change.Slot.pointer, Value: jsonString(value)})
	}
	patch, err := json.Marshal(ops)
	if err != nil {
		return fmt.Errorf("encode the patch: %w", err)
	}
	_, err = c.resource.Patch(ctx, c.spec.name, types.JSONPatchType, patch, metav1.PatchOptions{FieldManager: FieldManager})
	return err
}

func jsonString(s string) json.RawMessage {
	encoded, _ := json.Marshal(s) // Every string can be encoded.
	return encoded
}
