// Package secret serves certificates straight from Kubernetes Secrets.
//
//	certs, err := secret.New(cfg, secret.Options{Namespace: "shop", Names: []string{"webhook-tls"}})
//
// A change is in service as soon as the API server announces it, where a
// mounted Secret waits for the kubelet. Each Secret has a watch of its own,
// apart from any manager's cache, so this rule is all the RBAC it needs:
//
//	apiGroups: [""]
//	resources: [secrets]
//	resourceNames: [webhook-tls]
//	verbs: [list, watch]
//
// # Missing and broken Secrets
//
// A Secret need not exist yet. If one is broken, emptied or deleted, its last
// good content stays in service and [provider.Snapshot.LoadErr] says why. Its
// pair, its CAs and its CRLs each follow the Secret on their own.
//
// The exception is a deleted Secret while another still has CAs. Its CAs and CRLs
// then go after three minutes, as they would with a restart. Its pair stays.
//
// # Watch errors
//
// These appear in [provider.Snapshot.WatchErr], name the verb and the Secret, and
// clear on recovery. They affect neither what is in service nor readiness.
//
//   - A denied request satisfies apierrors.IsForbidden. It has the reason
//     PermissionMissing once it has lasted 10 seconds, since an API server that
//     is starting denies requests for a moment.
//   - A request without an answer is reported after 10 seconds, and given up after 60.
//   - Throttling (429) and a server that cannot be reached are reported at once.
//   - An expired resource version wraps [provider.ErrOverflow].
//   - A watch that is cut, or that has missed a change, wraps [provider.ErrWatchClosed].
//
// After any of them the Secret is read afresh by a consistent read, so an API
// server that lags cannot bring back an older version.
//
// # Load and timing
//
// At rest each Secret has one open watch, and one read every 30 seconds that
// checks it. Beyond 30 Secrets they take turns, at one read a second in all. In an
// outage each makes an attempt every 2 to 3 seconds, or as seldom as Retry-After
// asks, up to 5 minutes.
//
// After an outage of any length, the provider is current within 5 seconds of the
// server's return. That bound does not hold behind a proxy that keeps a connection
// alive but drops its events, which only the periodic read finds, or that drops a
// request. Nor does it hold for a rest.Config with a Transport of its own.
package secret

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/livecert/livecert/internal/kube/kubewatch"
	"github.com/livecert/livecert/provider"
)

// New returns a provider for the Secrets that opts names. It makes no request
// before Start. It works on a copy of cfg, with no Timeout, and has a
// connection of its own, which it closes when it stops. It pings that connection
// when it is quiet, and replaces it within 4 seconds if it is dead.
func New(cfg *rest.Config, opts Options) (provider.CertificateProvider, error) {
	if cfg == nil {
		return nil, errors.New("secret: the rest.Config is nil")
	}
	opts, err := opts.complete()
	if err != nil {
		return nil, err
	}
	cfg, disconnect := kubewatch.RESTConfig(cfg)
	client, err := newRESTClient(cfg, opts.Namespace)
	if err != nil {
		return nil, fmt.Errorf("secret: make a client: %w", err)
	}
	return newProvider(client, disconnect, opts)
}

// A Client reads the Secrets of one namespace. client-go's SecretInterface is one.
type Client interface {
	// List is called with a field selector for the name of one Secret.
	List(context.Context, metav1.ListOptions) (*corev1.SecretList, error)
	// Watch is called with the same selector.
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// NewForClient is [New] for a client that you already have:
//
//	certs, err := secret.NewForClient(clientset.CoreV1(), opts)
//
// The client's settings then apply. It should have no Timeout, which would cut
// each watch. With client-go's defaults, a connection that dies silently is
// replaced after 45 seconds where New takes 4, and throttling is reported only
// after ten retries. Reads also wait for the client's rate limiter: at its default
// of 5 a second, 120 Secrets take 22 seconds to load. Each is served as it arrives.
// A watch that is cut and then resumes is not reported.
func NewForClient[C Client](core interface{ Secrets(namespace string) C }, opts Options) (provider.CertificateProvider, error) {
	value := reflect.ValueOf(core)
	isNilPointer := value.Kind() == reflect.Pointer && value.IsNil()
	if core == nil || isNilPointer {
		return nil, errors.New("secret: the client is nil")
	}
	opts, err := opts.complete()
	if err != nil {
		return nil, err
	}
	return newProvider(core.Secrets(opts.Namespace), func() {}, opts)
}

func newProvider(client Client, disconnect func(), opts Options) (provider.CertificateProvider, error) {
	p, err := provider.New(newSource(client, disconnect, opts), provider.Options{Logger: opts.Logger, OnError: opts.OnError})
	if err != nil {
		return nil, err
	}
	return p, nil
}
