package kubeclient

import (
	"context"
	"fmt"
	"net/http"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/livecert/livecert/internal/kube/kubewatch"
	"github.com/livecert/livecert/internal/kube/target"
)

// acceptMetadata asks for a list of metadata, or failing that for whole objects.
const acceptMetadata = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"

// WatchConfig describes a target to package kubewatch.
func (c *Client) WatchConfig(spec target.Spec) kubewatch.Config[*Item] {
	decodeWhole := func(data []byte) (*Item, error) { return decodeItem(spec, data) }
	cfg := kubewatch.Config[*Item]{
		Description:  spec.String(),
		Name:         spec.Name(),
		Selector:     spec.Selector(),
		BuiltIn:      spec.IsBuiltIn(),
		List:         c.lister(spec, runtime.ContentTypeJSON, decodeWhole),
		ListMetadata: c.lister(spec, acceptMetadata, decodeMetadata),
		Watch: func(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
			return c.watch(ctx, spec, opts)
		},
	}
	if !spec.HasSelector() {
		cfg.Get = func(ctx context.Context) (*Item, error) {
			if err := c.checkScope(ctx, spec); err != nil {
				return nil, err
			}
			o, err := c.get(ctx, spec)
			if err != nil {
				return nil, err
			}
			return newItem(o), nil
		}
	}
	return cfg
}

func (c *Client) lister(spec target.Spec, accept string, decode func([]byte) (*Item, error)) kubewatch.ListFunc {
	return func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
		if err := c.checkScope(ctx, spec); err != nil {
			return nil, err
		}
		body, err := c.collection(spec, opts).SetHeader("Accept", accept).Stream(ctx)
		if err != nil {
			return nil, err
		}
		defer func() { _ = body.Close() }()
		page, err := decodeList(body, decode)
		if err != nil {
			return nil, fmt.Errorf("read the list: %w", err)
		}
		return page, nil
	}
}

func (c *Client) watch(ctx context.Context, spec target.Spec, opts metav1.ListOptions) (watch.Interface, error) {
	opts.Watch = true
	body, err := c.collection(spec, opts).Throttle(nil).Stream(ctx) // client-go throttles no watch either.
	if err != nil {
		return nil, err
	}
	reporter := apierrors.NewClientErrorReporter(http.StatusInternalServerError, http.MethodGet, kubewatch.CauseDecoding)
	return watch.NewStreamWatcherWithLogger(logr.Discard(), newEventDecoder(spec, body), reporter), nil
}

// collection is a list or a watch. It leaves retries to package kubewatch, which
// reports a failure first.
func (c *Client) collection(spec target.Spec, opts metav1.ListOptions) *rest.Request {
	return c.request(http.MethodGet, spec).
		SpecificallyVersionedParams(&opts, metav1.ParameterCodec, metav1.SchemeGroupVersion).
		MaxRetries(0)
}
