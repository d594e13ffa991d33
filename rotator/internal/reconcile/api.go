package reconcile

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/livecert/livecert/internal/kubewatch"
	"github.com/livecert/livecert/internal/target"
)

// api is the rotator's connection to the API server.
type api struct {
	core       corev1client.CoreV1Interface
	dynamic    dynamic.Interface
	disconnect func()
	// skew is how far our clock was ahead of the Date of the last response.
	skew atomic.Int64
}

func newAPI(cfg *rest.Config) (*api, error) {
	a := &api{}
	cfg, a.disconnect = kubewatch.RESTConfig(cfg)
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper { return dateReader{next, &a.skew} })
	if cfg.QPS == 0 {
		// The default of 5 a second would delay repairs. Our writes pace themselves.
		cfg.QPS = -1
	}
	client, err := rest.HTTPClientFor(cfg)
	if err != nil {
		return nil, err
	}
	if a.core, err = corev1client.NewForConfigAndClient(cfg, client); err != nil {
		return nil, err
	}
	a.dynamic, err = dynamic.NewForConfigAndClient(cfg, client)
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

func (a *api) putSecret(ctx context.Context, secret *corev1.Secret) (*corev1.Secret, error) {
	secrets := a.core.Secrets(secret.Namespace)
	if secret.ResourceVersion != "" {
		return secrets.Update(ctx, secret, metav1.UpdateOptions{FieldManager: target.FieldManager})
	}
	for _, owner := range secret.OwnerReferences {
		if err := a.checkOwner(ctx, secret.Namespace, owner); err != nil {
			return nil, err
		}
	}
	// The API server itself refuses if the namespace is gone or terminating.
	return secrets.Create(ctx, secret, metav1.CreateOptions{FieldManager: target.FieldManager})
}

// checkOwner fails if creating a Secret for owner would undo an uninstall. If
// we may not look, the garbage collector removes a Secret created in error.
func (a *api) checkOwner(ctx context.Context, namespace string, owner metav1.OwnerReference) error {
	object, err := a.getOwner(ctx, namespace, owner)
	switch {
	case apierrors.IsForbidden(err):
		return nil
	case err != nil && !apierrors.IsNotFound(err):
		return fmt.Errorf("get its owner %s %s: %w", owner.Kind, owner.Name, err)
	case err != nil || object.GetUID() != owner.UID || object.GetDeletionTimestamp() != nil:
		return fmt.Errorf("it is not created, because its owner %s %s is gone or terminating", owner.Kind, owner.Name)
	default:
		return nil
	}
}

func (a *api) getOwner(ctx context.Context, namespace string, owner metav1.OwnerReference) (metav1.Object, error) {
	version, err := schema.ParseGroupVersion(owner.APIVersion)
	if err != nil {
		return nil, err
	}
	root := "/apis"
	if version.Group == "" {
		root = "/api"
	}
	body, err := a.core.RESTClient().Get().AbsPath(path.Join(root, owner.APIVersion)).SetHeader("Accept", "application/json").DoRaw(ctx)
	if err != nil {
		return nil, err
	}
	var list metav1.APIResourceList
	if err := json.Unmarshal(body, &list); err != nil {
		return nil, fmt.Errorf("discover %s: %w", owner.APIVersion, err)
	}
	i := slices.IndexFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Kind == owner.Kind && !strings.Contains(r.Name, "/") })
	if i < 0 {
		return nil, apierrors.NewNotFound(schema.GroupResource{Group: version.Group, Resource: owner.Kind}, owner.Name)
	}
	if !list.APIResources[i].Namespaced {
		namespace = ""
	}
	return a.dynamic.Resource(version.WithResource(list.APIResources[i].Name)).Namespace(namespace).Get(ctx, owner.Name, metav1.GetOptions{})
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
