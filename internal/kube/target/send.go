package target

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// ErrChanged is wrapped by the error of a patch that lost a race: a read has
// shown that the object is no longer the one that the patch was made for.
var ErrChanged = errors.New("the object has changed")

// Patch applies p if the object is still as m has it, and fails with
// [ErrChanged] if not. It uses a JSON patch, which touches no other field and,
// unlike server-side apply, can never create the object.
//
// Changes outside an object's spec are no conflict. An unavailable APIService
// can get a new status faster than we can read and write, until it has our CA.
func (c *Client) Patch(ctx context.Context, m Member, p Patch) error {
	version := m.Object.latestVersion()
	err := c.patchIf(ctx, m, p, p.IfVersion(m.Object, version))
	isSame := func(now *Object) bool { return now.ResourceVersion == version }

	if apierrors.IsConflict(err) && m.Object.HasSpec() {
		isSame = func(now *Object) bool { return p.StillApplies(m.Object, now) }
		if c.hasChanged(ctx, m.Spec, isSame) {
			return m.changed()
		}
		err = c.patchIf(ctx, m, p, p.IfSameSpec(m.Object))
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

func (c *Client) patchIf(ctx context.Context, m Member, p Patch, body []byte) error {
	request := c.request(http.MethodPatch, m.Spec).Name(m.Spec.name).Param("fieldManager", FieldManager)
	if m.Spec.kind == anyResource {
		request.Param("fieldValidation", metav1.FieldValidationStrict) // Or a misspelt path is dropped in silence.
	}
	stored, err := m.Spec.decodeResult(request.SetHeader("Content-Type", string(types.JSONPatchType)).Body(body).Do(ctx))
	if err != nil {
		return err
	}
	return p.CheckKept(stored.member.Object)
}
