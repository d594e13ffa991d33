// Package kubeclient reads, watches and patches the targets of Guard and of the
// rotator. It is the I/O around package target, which makes no request.
package kubeclient

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/livecert/livecert/internal/kube/kubewatch"
	"github.com/livecert/livecert/internal/kube/target"
)

// maxGets bounds the reads of single objects that one client has in flight.
const maxGets = 16

// A Client is one provider's connection to the API server.
type Client struct {
	// Config and HTTP make other clients that share the connections.
	Config  *rest.Config
	HTTP    *http.Client
	Dynamic dynamic.Interface

	// rest is what Dynamic uses. With it we decode only what we need.
	rest rest.Interface
	// getSlots has an element for each get in flight.
	getSlots chan struct{}
	// rightlyScoped has the String of each Field that has passed checkScope.
	rightlyScoped sync.Map
}

// Connect returns a client with connections of its own, which disconnect
// closes. It makes no request.
func Connect(cfg *rest.Config) (_ *Client, disconnect func(), _ error) {
	cfg, disconnect = kubewatch.RESTConfig(cfg)
	// A repair must not queue behind a controller's traffic, or behind the
	// default of 5 requests a second. Package inject limits our writes.
	cfg.RateLimiter = nil
	if cfg.QPS == 0 {
		cfg.QPS = -1
	}
	httpClient, err := rest.HTTPClientFor(cfg)
	if err != nil {
		return nil, nil, fmt.Errorf("make a client: %w", err)
	}
	restClient, err := rest.UnversionedRESTClientForConfigAndClient(dynamic.ConfigFor(cfg), httpClient)
	if err != nil {
		return nil, nil, fmt.Errorf("make a client: %w", err)
	}
	return &Client{
		Config:   cfg,
		HTTP:     httpClient,
		Dynamic:  dynamic.New(restClient),
		rest:     restClient,
		getSlots: make(chan struct{}, maxGets),
	}, disconnect, nil
}

// Allows says whether we have a permission. It asks with a SelfSubjectAccessReview,
// which needs no role and stores nothing.
func (c *Client) Allows(ctx context.Context, permission target.Permission) (bool, error) {
	attributes := map[string]any{
		"verb":      permission.Verb,
		"group":     permission.Resource.Group,
		"resource":  permission.Resource.Resource,
		"namespace": permission.Namespace,
		"name":      permission.Name,
	}
	version := authorizationv1.SchemeGroupVersion
	review := &unstructured.Unstructured{Object: map[string]any{"spec": map[string]any{"resourceAttributes": attributes}}}
	review.SetGroupVersionKind(version.WithKind("SelfSubjectAccessReview"))
	review, err := c.Dynamic.Resource(version.WithResource("selfsubjectaccessreviews")).Create(ctx, review, metav1.CreateOptions{})
	if err != nil {
		return false, err
	}
	allowed, _, err := unstructured.NestedBool(review.Object, "status", "allowed")
	return allowed, err
}

// get reads the one object that spec names.
func (c *Client) get(ctx context.Context, spec target.Spec) (*target.Object, error) {
	select {
	case c.getSlots <- struct{}{}:
		defer func() { <-c.getSlots }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	return decodeResult(spec, c.request(http.MethodGet, spec).Name(spec.Name()).Do(ctx))
}

// request is for the resource of spec, in its namespace.
func (c *Client) request(method string, spec target.Spec) *rest.Request {
	return c.rest.Verb(method).
		AbsPath(apiPath(spec.Resource().GroupVersion())).
		NamespaceIfScoped(spec.Namespace(), spec.Namespace() != "").
		Resource(spec.Resource().Resource).
		SetHeader("Accept", runtime.ContentTypeJSON)
}

func apiPath(version schema.GroupVersion) string {
	if version.Group == "" {
		return "/api/" + version.Version
	}
	return "/apis/" + version.String()
}

// IsAbsence tells the API server's "no such object" from a proxy's 404.
func IsAbsence(err error, name string) bool {
	var status apierrors.APIStatus
	if !apierrors.IsNotFound(err) || apierrors.IsUnexpectedServerError(err) || !errors.As(err, &status) {
		return false
	}
	details := status.Status().Details
	return details != nil && details.Name == name
}
