package secret

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/livecert/livecert/internal/kubewatch"
	"github.com/livecert/livecert/provider"
)

var errAbsent = errors.New("does not exist")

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
	for _, secret := range s.secrets {
		switch object, presence := secret.watcher.Get(); presence {
		case kubewatch.Present:
			secret.reader.read(&content, object.Data)
		case kubewatch.Absent:
			secret.reader.fail(&content, errAbsent)
		case kubewatch.Unread:
			secret.reader.fail(&content, whyUnread(secret.watcher.Err()))
		}
	}
	return content, nil
}

// whyUnread brings the watch's error into the readiness check's message.
func whyUnread(watchErr error) error {
	if watchErr == nil {
		return errors.New("has not been read yet")
	}
	return fmt.Errorf("has not been read yet: %w", watchErr)
}
