package inject

import (
	"context"
	"fmt"
	"path"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/livecert/livecert/internal/backoff"
	"github.com/livecert/livecert/internal/kube/kubewatch"
	"github.com/livecert/livecert/internal/kube/target"
)

// reviewInterval is how often all permissions are reviewed.
const reviewInterval = 10 * time.Minute

// A Reviewer asks the API server whether we have a permission.
type Reviewer func(context.Context, target.Permission) (allowed bool, err error)

// A Denial is a permission that is known to be missing.
type Denial struct {
	// Object is the resource, namespace and name.
	Object  string
	Message string
}

// access finds out now whether RBAC will allow a write that may be weeks away.
type access struct {
	review Reviewer
	needs  []target.Permission
	// onChange is called when reported has changed.
	onChange func()
	reported atomic.Pointer[[]target.Permission]
}

func newAccess(review Reviewer, needs []target.Permission, onChange func()) *access {
	a := &access{review: review, needs: needs, onChange: onChange}
	a.reported.Store(new([]target.Permission))
	return a
}

func (a *access) denials() []Denial {
	var denials []Denial
	for _, need := range *a.reported.Load() {
		object := path.Join(need.Resource.String(), need.Namespace, need.Name)
		message := fmt.Sprintf("RBAC does not allow %s on %s, so the next write there will fail: grant that verb", need.Verb, object)
		denials = append(denials, Denial{Object: object, Message: message})
	}
	return denials
}

// run reviews the permissions until ctx ends. A review that fails is not reported,
// since the watches on the same connection tell of any outage.
func (a *access) run(ctx context.Context) {
	retry := backoff.Delay{First: time.Second, Max: time.Minute}
	for ctx.Err() == nil {
		if err := a.reviewOnce(ctx); err != nil {
			backoff.Sleep(ctx, retry.Next())
		} else {
			retry.Reset()
		}
	}
}

// reviewOnce reviews all permissions, and returns when it is time to do so again.
func (a *access) reviewOnce(ctx context.Context) error {
	denied, err := a.deniedOf(ctx, a.needs)
	if err != nil {
		return err
	}
	// What has been granted is told at once. A new denial must last to count.
	reported := *a.reported.Load()
	stillDenied := slices.DeleteFunc(slices.Clone(reported), func(p target.Permission) bool { return !slices.Contains(denied, p) })
	a.report(stillDenied)
	if len(denied) > len(stillDenied) {
		backoff.Sleep(ctx, kubewatch.DenialGrace)
		sample := oneOfEachResource(denied)
		if lasts, err := a.areAllDenied(ctx, sample); !lasts {
			return err
		}
		a.report(denied)
	}
	return a.awaitGrant(ctx, oneOfEachResource(denied))
}

// awaitGrant returns when one of denied has been granted, or after reviewInterval.
func (a *access) awaitGrant(ctx context.Context, denied []target.Permission) error {
	if len(denied) == 0 {
		backoff.Sleep(ctx, reviewInterval)
		return nil
	}
	retry := backoff.Delay{First: time.Second, Max: maxRefusalRetry}
	for began := time.Now(); time.Since(began) < reviewInterval; {
		if !backoff.Sleep(ctx, retry.Next()) {
			break
		}
		if lasts, err := a.areAllDenied(ctx, denied); !lasts {
			return err
		}
	}
	return nil
}

// oneOfEachResource keeps the cost of a missing Role from growing with its objects.
func oneOfEachResource(permissions []target.Permission) []target.Permission {
	var sample []target.Permission
	seen := map[schema.GroupResource]bool{}
	for _, permission := range permissions {
		if !seen[permission.Resource] {
			seen[permission.Resource] = true
			sample = append(sample, permission)
		}
	}
	return sample
}

func (a *access) areAllDenied(ctx context.Context, permissions []target.Permission) (bool, error) {
	denied, err := a.deniedOf(ctx, permissions)
	return err == nil && len(denied) == len(permissions), err
}

func (a *access) deniedOf(ctx context.Context, permissions []target.Permission) ([]target.Permission, error) {
	var denied []target.Permission
	for _, permission := range permissions {
		bounded, cancel := context.WithTimeout(ctx, writeTimeout)
		allowed, err := a.review(bounded, permission)
		cancel()
		if err != nil {
			return nil, err
		}
		if !allowed {
			denied = append(denied, permission)
		}
	}
	return denied, nil
}

func (a *access) report(denied []target.Permission) {
	if before := a.reported.Swap(&denied); !slices.Equal(*before, denied) {
		a.onChange()
	}
}
