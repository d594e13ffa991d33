package target

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/livecert/livecert/internal/kubewatch"
)

// A Client reads, watches and patches targets.
type Client struct {
	// Config and HTTP make other clients that share the connections.
	Config  *rest.Config
	HTTP    *http.Client
	Dynamic dynamic.Interface
}

// Connect returns a client with connections of its own, which disconnect
// closes. It makes no request.
func Connect(cfg *rest.Config) (_ *Client, disconnect func(), err error) {
	c := &Client{}
	c.Config, disconnect = kubewatch.RESTConfig(cfg)
	// A repair must not queue behind a controller's traffic, or behind the
	// default of 5 requests a second. Package inject limits our writes.
	c.Config.RateLimiter = nil
	if c.Config.QPS == 0 {
		c.Config.QPS = -1
	}
	if c.HTTP, err = rest.HTTPClientFor(c.Config); err == nil {
		c.Dynamic, err = dynamic.NewForConfigAndClient(c.Config, c.HTTP)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("make a client: %w", err)
	}
	return c, disconnect, nil
}

func (c *Client) resource(s Spec) dynamic.ResourceInterface {
	return c.Dynamic.Resource(s.resource).Namespace(s.namespace)
}

// WatchConfig describes the target to package kubewatch.
func (c *Client) WatchConfig(s Spec) kubewatch.Config[*unstructured.Unstructured] {
	cfg := kubewatch.Config[*unstructured.Unstructured]{
		Description: s.String(),
		Name:        s.name,
		Example:     &unstructured.Unstructured{},
		List: func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
			return c.resource(s).List(ctx, opts)
		},
		Watch:   c.resource(s).Watch,
		BuiltIn: s.kind.builtIn(),
	}
	if s.selector != nil {
		cfg.Selector, _ = labels.Parse(*s.selector) // Append has checked it.
	}
	return cfg
}

// Read returns the target's objects, live. [Spec.Members] parses them.
func (c *Client) Read(ctx context.Context, s Spec) ([]*unstructured.Unstructured, error) {
	objects, err := c.read(ctx, s)
	if IsAbsence(err, s.name) && s.selector == nil || apierrors.IsNotFound(err) && !s.kind.builtIn() {
		return nil, nil
	}
	return objects, err
}

func (c *Client) read(ctx context.Context, s Spec) ([]*unstructured.Unstructured, error) {
	if s.selector == nil {
		object, err := c.resource(s).Get(ctx, s.name, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		return []*unstructured.Unstructured{object}, nil
	}
	list, err := c.resource(s).List(ctx, metav1.ListOptions{LabelSelector: *s.selector})
	if err != nil {
		return nil, err
	}
	objects := make([]*unstructured.Unstructured, len(list.Items))
	for i := range list.Items {
		objects[i] = &list.Items[i]
	}
	return objects, nil
}

// IsAbsence tells the API server's "no such object" from a proxy's 404.
func IsAbsence(err error, name string) bool {
	var status apierrors.APIStatus
	return apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err) &&
		errors.As(err, &status) && status.Status().Details != nil && status.Status().Details.Name == name
}

// A Permission is one verb on an object, or on all of a resource if Name is empty.
type Permission struct {
	Verb            string
	Resource        schema.GroupResource
	Namespace, Name string
}

// PatchPermission returns what [Client.Patch] needs for the target's members.
func (s Spec) PatchPermission() Permission {
	return Permission{Verb: "patch", Resource: s.resource.GroupResource(), Namespace: s.namespace, Name: s.name}
}
