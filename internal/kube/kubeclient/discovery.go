package kubeclient

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/livecert/livecert/internal/kube/target"
)

// Discover returns the resources of one API version. client-go's discovery client
// would do, but it takes no context, and links every API group into the user's binary.
func (c *Client) Discover(ctx context.Context, version schema.GroupVersion) ([]metav1.APIResource, error) {
	body, err := c.rest.Get().AbsPath(apiPath(version)).SetHeader("Accept", runtime.ContentTypeJSON).MaxRetries(0).DoRaw(ctx)
	if err != nil {
		return nil, err
	}
	var list metav1.APIResourceList
	if err := json.Unmarshal(body, &list); err != nil {
		return nil, fmt.Errorf("discover %s: %w", version, err)
	}
	return list.APIResources, nil
}

// checkScope refuses a Field that lacks the namespace its resource needs, or has
// one that it cannot have. To both, the API server only says "not found".
func (c *Client) checkScope(ctx context.Context, spec target.Spec) error {
	if !spec.IsField() {
		return nil
	}
	if _, checked := c.rightlyScoped.Load(spec.String()); checked {
		return nil
	}
	resource := spec.Resource()
	// If discovery fails, the request that follows will say what is wrong.
	served, _ := c.Discover(ctx, resource.GroupVersion())
	i := slices.IndexFunc(served, func(r metav1.APIResource) bool { return r.Name == resource.Resource })
	switch {
	case i < 0:
		return nil
	case served[i].Namespaced && spec.Namespace() == "" && !spec.HasSelector():
		return fmt.Errorf("%w: %s is namespaced, so give Field the object's namespace", target.ErrWrongScope, resource.GroupResource())
	case !served[i].Namespaced && spec.Namespace() != "":
		return fmt.Errorf("%w: %s is cluster-scoped, so give Field an empty namespace", target.ErrWrongScope, resource.GroupResource())
	}
	c.rightlyScoped.Store(spec.String(), true)
	return nil
}
