package inject

import (
	"context"
	"fmt"
	"path"
	"slices"
	"sync"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/livecert/livecert/internal/backoff"
	"github.com/livecert/livecert/internal/kube/target"
)

// reviewInterval is how often permissions are reviewed while all are granted.
const reviewInterval = 10 * time.Minute

// Access finds out now whether RBAC will allow a write that may be weeks away.
// It asks with SelfSubjectAccessReviews, which need no role and store nothing.
type Access struct {
	client *target.Client
	wake   func()
	needs  []target.Permission

	mu sync.Mutex
	// denied is in the order of needs.
	denied []bool
}

// NewAccess returns an Access that calls wake when an answer has changed.
func NewAccess(client *target.Client, wake func(), needs ...target.Permission) *Access {
	return &Access{client: client, wake: wake, needs: needs, denied: make([]bool, len(needs))}
}

// A Denial is a permission that is known to be missing.
type Denial struct {
	// Object is the resource, namespace and name.
	Object  string
	Message string
}

// Denials returns the permissions that are known to be missing.
func (a *Access) Denials() []Denial {
	a.mu.Lock()
	defer a.mu.Unlock()
	var denials []Denial
	for i, need := range a.needs {
		if a.denied[i] {
			object := path.Join(need.Resource.String(), need.Namespace, need.Name)
			denials = append(denials, Denial{object, fmt.Sprintf("RBAC does not allow %s on %s, so the next write there will fail: grant that verb", need.Verb, object)})
		}
	}
	return denials
}

// Run reviews the permissions until ctx ends.
func (a *Access) Run(ctx context.Context) {
	retry := backoff.Delay{First: time.Second, Max: time.Minute}
	for {
		pause := retry.Next()
		if a.reviewAll(ctx) {
			pause = reviewInterval
		}
		if !backoff.Sleep(ctx, pause) {
			return
		}
	}
}

// reviewAll says whether everything is granted. A review that fails is not
// reported: the watches on the same connection tell of any outage.
func (a *Access) reviewAll(ctx context.Context) bool {
	denied := make([]bool, len(a.needs))
	for i, need := range a.needs {
		allowed, err := a.review(ctx, need)
		if err != nil {
			return false
		}
		denied[i] = !allowed
	}
	a.mu.Lock()
	changed := !slices.Equal(a.denied, denied)
	a.denied = denied
	a.mu.Unlock()
	if changed {
		a.wake()
	}
	return !slices.Contains(denied, true)
}

func (a *Access) review(ctx context.Context, need target.Permission) (allowed bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	version := authorizationv1.SchemeGroupVersion
	review := &unstructured.Unstructured{Object: map[string]any{"spec": map[string]any{"resourceAttributes": map[string]any{
		"verb": need.Verb, "group": need.Resource.Group, "resource": need.Resource.Resource, "namespace": need.Namespace, "name": need.Name,
	}}}}
	review.SetGroupVersionKind(version.WithKind("SelfSubjectAccessReview"))
	if review, err = a.client.Dynamic.Resource(version.WithResource("selfsubjectaccessreviews")).Create(ctx, review, metav1.CreateOptions{}); err != nil {
		return false, err
	}
	allowed, _, err = unstructured.NestedBool(review.Object, "status", "allowed")
	return allowed, err
}
