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
// A Secret need not exist yet. If one is broken, emptied or deleted, its last
// good content stays in service and [provider.Snapshot.LoadErr] says why.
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
// connection of its own, which it closes when it stops.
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
	List(context.Context, metav1.ListOptions) (*corev1.SecretList, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// NewForClient is [New] for a client that you already have:
//
//	certs, err := secret.NewForClient(clientset.CoreV1(), opts)
//
// The client's settings then apply. It should have no Timeout. With client-go's
// defaults, a connection that dies silently is replaced after 45 seconds where
// New takes 4, and throttling is reported only after ten retries.
func NewForClient[C Client](core interface{ Secrets(namespace string) C }, opts Options) (provider.CertificateProvider, error) {
	if value := reflect.ValueOf(core); !value.IsValid() || value.Kind() == reflect.Pointer && value.IsNil() {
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
