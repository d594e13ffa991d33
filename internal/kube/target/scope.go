package target

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// checkScope refuses a Field that lacks the namespace its resource needs, or has
// one that it cannot have. To both, the API server only says "not found". If
// discovery does not tell, the request that follows will say what is wrong.
func (c *Client) checkScope(ctx context.Context, s Spec) error {
	if s.kind != anyResource || s.selectedBy != "" {
		return nil
	}
	if _, ok := c.scoped.Load(s.String()); ok {
		return nil
	}
	var served metav1.APIResourceList
	if data, err := c.rest.Get().AbsPath(s.apiPath()).SetHeader("Accept", runtime.ContentTypeJSON).MaxRetries(0).DoRaw(ctx); err == nil {
		_ = json.Unmarshal(data, &served) // Junk lists no resource.
	}
	switch i := slices.IndexFunc(served.APIResources, func(r metav1.APIResource) bool { return r.Name == s.resource.Resource }); {
	case i < 0:
	case served.APIResources[i].Namespaced && s.namespace == "" && s.selector == nil:
		return fmt.Errorf("%w: %s is namespaced, so give Field the object's namespace", ErrWrongScope, s.resource.GroupResource())
	case !served.APIResources[i].Namespaced && s.namespace != "":
		return fmt.Errorf("%w: %s is cluster-scoped, so give Field an empty namespace", ErrWrongScope, s.resource.GroupResource())
	default:
		c.scoped.Store(s.String(), true)
	}
	return nil
}
