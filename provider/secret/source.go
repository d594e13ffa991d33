package secret

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/livecert/livecert/internal/engine"
	"github.com/livecert/livecert/internal/kube/kubewatch"
	"github.com/livecert/livecert/provider"
)

// source is the provider.Source for a list of Secrets. Load makes no request:
// it takes what the watches have seen.
type source struct {
	watches    kubewatch.Group
	secrets    []watchedSecret
	disconnect func()
}

type watchedSecret struct {
	watcher *kubewatch.Watcher[*corev1.Secret]
	reader  *reader
}

func newSource(client Client, disconnect func(), opts Options) *source {
	s := &source{disconnect: disconnect}
	for _, name := range opts.Names {
		description := fmt.Sprintf("secret %s/%s", opts.Namespace, name)
		s.secrets = append(s.secrets, watchedSecret{
			reader: newReader(description, opts),
			watcher: kubewatch.Add(&s.watches, kubewatch.Config[*corev1.Secret]{
				Description: description,
				Name:        name,
				Example:     &corev1.Secret{},
				BuiltIn:     true,
				List: func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
					return client.List(ctx, opts)
				},
				Watch: client.Watch,
			}),
		})
	}
	return s
}

func (s *source) Watch(ctx context.Context, n provider.Notifier) error {
	defer s.disconnect()
	s.watches.Run(ctx, n)
	return nil
}

func (s *source) Load(context.Context) (provider.Content, error) {
	var content provider.Content
	var unread []watchedSecret
	for _, secret := range s.secrets {
		switch object, presence := secret.watcher.Get(); presence {
		case kubewatch.Present:
			secret.reader.read(&content, object.Data)
		case kubewatch.Absent:
			secret.reader.fail(&content, engine.Because(provider.ReasonNotFound, fmt.Errorf("%s does not exist", secret.reader.description)))
		case kubewatch.Unread:
			unread = append(unread, secret)
		}
	}
	if len(unread) > 0 {
		// They have nothing in service to keep, so one can stand for all.
		unread[0].reader.fail(&content, s.whyUnread(unread))
	}
	return content, nil
}

// whyUnread has the same text while Secrets arrive one by one.
func (s *source) whyUnread(unread []watchedSecret) error {
	failing := slices.ContainsFunc(unread, func(secret watchedSecret) bool { return secret.watcher.Err() != nil })
	switch err := s.watches.Err(); {
	case failing && err != nil:
		return err
	case len(unread) == 1:
		return engine.Because(provider.ReasonNotReadYet, fmt.Errorf("waiting for the first read of %s", unread[0].reader.description))
	default:
		return engine.Because(provider.ReasonNotReadYet, errors.New("waiting for the first read of several secrets"))
	}
}
