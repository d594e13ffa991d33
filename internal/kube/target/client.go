package target

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/livecert/livecert/internal/kube/kubewatch"
)

// maxReads bounds the live reads that one client has in flight.
const maxReads = 16

// A Client reads, watches and patches targets.
type Client struct {
	// Config and HTTP make other clients that share the connections.
	Config  *rest.Config
	HTTP    *http.Client
	Dynamic dynamic.Interface

	// rest is what Dynamic uses. With it we decode only what we need.
	rest rest.Interface
	// reads has an element for each live read in flight.
	reads chan struct{}
	// scoped has the String of each Field whose scope has been found right.
	scoped sync.Map
}

// Connect returns a client with connections of its own, which disconnect
// closes. It makes no request.
func Connect(cfg *rest.Config) (_ *Client, disconnect func(), err error) {
	c := &Client{reads: make(chan struct{}, maxReads)}
	c.Config, disconnect = kubewatch.RESTConfig(cfg)
	// A repair must not queue behind a controller's traffic, or behind the
	// default of 5 requests a second. Package inject limits our writes.
	c.Config.RateLimiter = nil
	if c.Config.QPS == 0 {
		c.Config.QPS = -1
	}
	if c.HTTP, err = rest.HTTPClientFor(c.Config); err == nil {
		c.rest, err = rest.UnversionedRESTClientForConfigAndClient(dynamic.ConfigFor(c.Config), c.HTTP)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("make a client: %w", err)
	}
	c.Dynamic = dynamic.New(c.rest)
	return c, disconnect, nil
}

// request is for the resource of s, in its namespace.
func (c *Client) request(verb string, s Spec) *rest.Request {
	return c.rest.Verb(verb).AbsPath(s.apiPath()).NamespaceIfScoped(s.namespace, s.namespace != "").
		Resource(s.resource.Resource).SetHeader("Accept", runtime.ContentTypeJSON)
}

func (s Spec) apiPath() string {
	if s.resource.Group == "" {
		return "/api/" + s.resource.Version
	}
	return "/apis/" + s.resource.GroupVersion().String()
}

// WatchConfig describes the target to package kubewatch.
func (c *Client) WatchConfig(s Spec) kubewatch.Config[*Revision] {
	lister := func(form form) cache.ListWithContextFunc {
		return func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
			if err := c.checkScope(ctx, s); err != nil {
				return nil, err
			}
			return c.list(ctx, s, opts, form)
		}
	}
	cfg := kubewatch.Config[*Revision]{
		Description:  s.String(),
		Name:         s.name,
		Example:      &Revision{},
		List:         lister(s.whole()),
		ListMetadata: lister(metadataOnly()),
		Watch: func(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
			return c.watch(ctx, s, opts)
		},
		OnReplace: (*Revision).giveWayTo,
		BuiltIn:   s.IsBuiltIn(),
	}
	if s.selector != nil {
		cfg.Selector, _ = labels.Parse(*s.selector) // Append has checked it.
	}
	return cfg
}

// Read returns the target's objects, live, sorted by namespace and name. If
// they are still the known ones, a selector costs only their metadata.
func (c *Client) Read(ctx context.Context, s Spec, known ...*Revision) ([]*Revision, error) {
	select {
	case c.reads <- struct{}{}:
		defer func() { <-c.reads }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	revisions, err := c.read(ctx, s, known)
	if apierrors.IsNotFound(err) && !s.IsBuiltIn() || IsAbsence(err, s.name) && s.selector == nil {
		return nil, nil
	}
	return revisions, err
}

func (c *Client) read(ctx context.Context, s Spec, known []*Revision) ([]*Revision, error) {
	if err := c.checkScope(ctx, s); err != nil {
		return nil, err
	}
	if s.selector == nil {
		revision, err := s.decodeResult(c.request(http.MethodGet, s).Name(s.name).Do(ctx))
		if err != nil {
			return nil, err
		}
		return []*Revision{revision}, nil
	}
	if known != nil {
		if now, err := c.listMatching(ctx, s, metadataOnly()); err != nil {
			return nil, err
		} else if slices.EqualFunc(now, known, sameVersion) {
			return known, nil
		}
	}
	return c.listMatching(ctx, s, s.whole())
}

func (c *Client) listMatching(ctx context.Context, s Spec, form form) ([]*Revision, error) {
	list, err := c.list(ctx, s, metav1.ListOptions{LabelSelector: *s.selector}, form)
	if err != nil {
		return nil, err
	}
	return slices.SortedFunc(slices.Values(list.Items), compareNames), nil
}

// IsAbsence tells the API server's "no such object" from a proxy's 404.
func IsAbsence(err error, name string) bool {
	var status apierrors.APIStatus
	return apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err) &&
		errors.As(err, &status) && status.Status().Details != nil && status.Status().Details.Name == name
}
