package secret

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
)

// restClient knows only Secrets. client-go's typed client for them would link
// every API group into the user's binary.
type restClient struct {
	rest      rest.Interface
	params    runtime.ParameterCodec
	namespace string
}

// newRESTClient returns a client for the Secrets of namespace. It modifies cfg.
func newRESTClient(cfg *rest.Config, namespace string) (*restClient, error) {
	version := corev1.SchemeGroupVersion
	scheme := runtime.NewScheme()
	scheme.AddKnownTypes(version, &corev1.Secret{}, &corev1.SecretList{})
	metav1.AddToGroupVersion(scheme, version)

	cfg.APIPath = "/api"
	cfg.ContentConfig = rest.ContentConfig{
		GroupVersion:         &version,
		NegotiatedSerializer: serializer.NewCodecFactory(scheme).WithoutConversion(),
		ContentType:          runtime.ContentTypeJSON,
		AcceptContentTypes:   runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON,
	}
	// The watches pace themselves. A limiter would only make many Secrets queue,
	// or make them wait behind the other users of a shared one.
	cfg.QPS = -1
	cfg.RateLimiter = nil
	if cfg.UserAgent == "" {
		cfg.UserAgent = rest.DefaultKubernetesUserAgent()
	}
	client, err := rest.RESTClientFor(cfg)
	if err != nil {
		return nil, err
	}
	return &restClient{rest: client, params: runtime.NewParameterCodec(scheme), namespace: namespace}, nil
}

func (c *restClient) List(ctx context.Context, opts metav1.ListOptions) (*corev1.SecretList, error) {
	list := &corev1.SecretList{}
	err := c.request(opts).Do(ctx).Into(list)
	return list, err
}

func (c *restClient) Watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	opts.Watch = true
	return c.request(opts).Watch(ctx)
}

func (c *restClient) request(opts metav1.ListOptions) *rest.Request {
	// The watcher reports a 429 and does the waiting. A retry here would hide it.
	return c.rest.Get().Namespace(c.namespace).Resource("secrets").VersionedParams(&opts, c.params).MaxRetries(0)
}
