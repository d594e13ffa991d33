package kubeclient

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/livecert/livecert/internal/kube/target"
)

// ErrChanged is wrapped by the error of a patch that lost a race: a read has
// shown that the object is no longer the one that the patch was made for.
var ErrChanged = errors.New("the object has changed")

// Patch applies p if the object is still as o has it, and fails with [ErrChanged] if
// not. A change of the status alone is no conflict.
func (c *Cache) Patch(ctx context.Context, o *target.Object, p target.Patch) error {
	version := o.ResourceVersion
	if latest := c.latest(o); latest != nil {
		version = latest.ResourceVersion
	}
	err := c.client.send(ctx, o.Spec, p, p.IfVersion(o, version))
	isSame := func(now *target.Object) bool { return now.ResourceVersion == version }

	if apierrors.IsConflict(err) && o.HasSpec() {
		// An unavailable APIService can get a new status faster than we can read and
		// write, until it has our CA. So try again on condition of the spec alone.
		isSame = func(now *target.Object) bool { return p.StillApplies(o, now) }
		if c.client.hasChanged(ctx, o.Spec, isSame) {
			return lostRace(o.Spec)
		}
		err = c.client.send(ctx, o.Spec, p, p.IfSameSpec(o))
	}
	// A failed test is "invalid" to the server. So is a patch for an entry that
	// has since gone, because it applies a patch before it compares versions. And
	// a webhook or a proxy can answer with any code, so only a read can tell.
	mayBeRace := apierrors.IsConflict(err) || apierrors.IsInvalid(err) || apierrors.IsNotFound(err)
	if mayBeRace && c.client.hasChanged(ctx, o.Spec, isSame) {
		return lostRace(o.Spec)
	}
	return err
}

// lostRace returns an error that is both ErrChanged and a conflict.
func lostRace(spec target.Spec) error {
	conflict := apierrors.NewConflict(spec.Resource().GroupResource(), spec.Name(), errors.New("read it again"))
	return fmt.Errorf("%w: %w", ErrChanged, conflict)
}

// hasChanged reads the object of spec. It is false if that fails.
func (c *Client) hasChanged(ctx context.Context, spec target.Spec, isSame func(*target.Object) bool) bool {
	now, err := c.get(ctx, spec)
	if err != nil {
		isUninstalled := apierrors.IsNotFound(err) && !spec.IsBuiltIn()
		return isUninstalled || IsAbsence(err, spec.Name())
	}
	return !isSame(now)
}

// send makes the request for body, which is p with a condition.
func (c *Client) send(ctx context.Context, spec target.Spec, p target.Patch, body []byte) error {
	request := c.request(http.MethodPatch, spec).
		Name(spec.Name()).
		Param("fieldManager", target.FieldManager).
		SetHeader("Content-Type", string(types.JSONPatchType)).
		Body(body)
	if spec.IsField() {
		// Otherwise the API server drops a misspelt path in silence.
		request.Param("fieldValidation", metav1.FieldValidationStrict)
	}
	stored, err := decodeResult(spec, request.Do(ctx))
	if err != nil {
		return err
	}
	return p.CheckKept(stored)
}
