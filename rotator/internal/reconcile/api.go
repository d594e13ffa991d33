package reconcile

import (
	"context"
	"net/http"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/livecert/livecert/internal/kube/kubeclient"
	"github.com/livecert/livecert/internal/kube/kubewatch"
)

// api is the rotator's connection to the API server.
type api struct {
	client     *kubeclient.Client
	core       corev1client.CoreV1Interface
	disconnect func()
	// skew is the result of clockSkew, in nanoseconds.
	skew atomic.Int64
}

func newAPI(cfg *rest.Config) (*api, error) {
	a := &api{}
	cfg = rest.CopyConfig(cfg)
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper { return dateReader{next: next, skew: &a.skew} })
	var err error
	a.client, a.disconnect, err = kubeclient.Connect(cfg)
	if err != nil {
		return nil, err
	}
	a.core, err = corev1client.NewForConfigAndClient(a.client.Config, a.client.HTTP)
	return a, err
}

// clockSkew is how far our clock was ahead of the Date of the last response.
func (a *api) clockSkew() time.Duration { return time.Duration(a.skew.Load()) }

// A dateReader notes the skew that each response shows.
type dateReader struct {
	next http.RoundTripper
	skew *atomic.Int64
}

func (d dateReader) WrappedRoundTripper() http.RoundTripper { return d.next }

func (d dateReader) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := d.next.RoundTrip(request)
	if err == nil {
		if date, err := http.ParseTime(response.Header.Get("Date")); err == nil {
			d.skew.Store(int64(time.Since(date)))
		}
	}
	return response, err
}

// secretWatch describes a Secret to package kubewatch.
func (a *api) secretWatch(name types.NamespacedName) kubewatch.Config[*corev1.Secret] {
	// The typed client would retry a 429 ten times before the watcher could report it.
	collection := func(opts metav1.ListOptions) *rest.Request {
		return a.core.RESTClient().Get().Namespace(name.Namespace).Resource("secrets").
			SpecificallyVersionedParams(&opts, metav1.ParameterCodec, metav1.SchemeGroupVersion).
			MaxRetries(0)
	}
	return kubewatch.Config[*corev1.Secret]{
		Description: "secret " + name.String(),
		Name:        name.Name,
		BuiltIn:     true,
		Get: func(ctx context.Context) (*corev1.Secret, error) {
			return a.core.Secrets(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
		},
		List: func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
			list := &corev1.SecretList{}
			return list, collection(opts).Do(ctx).Into(list)
		},
		Watch: func(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
			opts.Watch = true
			return collection(opts).Watch(ctx)
		},
	}
}

// namespaceLabels returns nil if they cannot be read. The rotator's role need not
// allow that.
func (a *api) namespaceLabels(ctx context.Context, name string) map[string]string {
	// They only sharpen a warning, so a repair must not wait long for them.
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	namespace, err := a.core.Namespaces().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil
	}
	return namespace.Labels
}
