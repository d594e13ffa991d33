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
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/livecert/livecert/internal/kube/kubewatch"
	"github.com/livecert/livecert/internal/kube/target"
)

// api is the rotator's connection to the API server.
type api struct {
	core       corev1client.CoreV1Interface
	targets    *target.Client
	disconnect func()
	// skew is how far our clock was ahead of the Date of the last response.
	skew atomic.Int64
}

func newAPI(cfg *rest.Config) (_ *api, err error) {
	a := &api{}
	cfg = rest.CopyConfig(cfg)
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper { return dateReader{next, &a.skew} })
	if a.targets, a.disconnect, err = target.Connect(cfg); err != nil {
		return nil, err
	}
	a.core, err = corev1client.NewForConfigAndClient(a.targets.Config, a.targets.HTTP)
	return a, err
}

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

func (a *api) secretWatch(name types.NamespacedName) kubewatch.Config[*corev1.Secret] {
	secrets := a.core.Secrets(name.Namespace)
	return kubewatch.Config[*corev1.Secret]{
		Description: "secret " + name.String(),
		Name:        name.Name,
		Example:     &corev1.Secret{},
		List: func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
			return secrets.List(ctx, opts)
		},
		Watch:   secrets.Watch,
		BuiltIn: true,
	}
}

// getSecret reads live. It returns nil if there is no such Secret.
func (a *api) getSecret(ctx context.Context, name types.NamespacedName) (*corev1.Secret, error) {
	secret, err := a.core.Secrets(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	switch {
	case err == nil:
		return secret, nil
	case target.IsAbsence(err, name.Name):
		return nil, nil
	default:
		return nil, err
	}
}

// namespaceLabels returns nil if they cannot be read, which needs no permission
// that the rotator otherwise has.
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
