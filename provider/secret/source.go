package secret

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/livecert/livecert/internal/engine/serving"
	"github.com/livecert/livecert/internal/kube/kubewatch"
	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/provider"
)

// source is the provider.Source for a list of Secrets. Load makes no request:
// it takes what the watches have seen.
type source struct {
	watches    kubewatch.Group
	secrets    []watchedSecret
	disconnect func()
	// dropTimer asks for a read when the CAs of a deleted Secret are due to go.
	dropTimer *time.Timer
}

type watchedSecret struct {
	watcher *kubewatch.Watcher[*corev1.Secret]
	reader  *reader
}

func newSource(client Client, disconnect func(), opts Options) *source {
	s := &source{disconnect: disconnect, dropTimer: time.NewTimer(time.Hour)}
	s.dropTimer.Stop()
	for _, name := range opts.Names {
		description := fmt.Sprintf("secret %s/%s", opts.Namespace, name)
		s.secrets = append(s.secrets, watchedSecret{
			reader: newReader(description, opts),
			watcher: kubewatch.Add(&s.watches, kubewatch.Config[*corev1.Secret]{
				Description: description,
				Name:        name,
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

// Watch implements [provider.Source].
func (s *source) Watch(ctx context.Context, n provider.Notifier) error {
	defer s.disconnect()
	var watching sync.WaitGroup
	defer watching.Wait()
	watching.Go(func() { s.watches.Run(ctx, n) })
	for {
		select {
		case <-s.dropTimer.C:
			n.Changed()
		case <-ctx.Done():
			return nil
		}
	}
}

// Load implements [provider.Source].
func (s *source) Load(context.Context) (provider.Content, error) {
	// What becomes of a deleted Secret depends on the others, so look at all first.
	objects := make([]*corev1.Secret, len(s.secrets))
	presences := make([]kubewatch.Presence, len(s.secrets))
	someHaveCAs := false
	for i, secret := range s.secrets {
		objects[i], presences[i] = secret.watcher.Get()
		if presences[i] == kubewatch.Present {
			secret.reader.remember(objects[i].Data)
			someHaveCAs = someHaveCAs || secret.reader.hadCAs
		}
	}

	var content provider.Content
	var unread []watchedSecret
	var nextDrop time.Time
	for i, secret := range s.secrets {
		switch presences[i] {
		case kubewatch.Present:
			secret.reader.addData(&content, objects[i].Data)
		case kubewatch.Absent:
			secret.reader.addAbsence(&content, someHaveCAs, time.Now())
			nextDrop = trust.Sooner(nextDrop, secret.reader.dropAt)
		case kubewatch.Unread:
			unread = append(unread, secret)
		}
	}
	if len(unread) > 0 {
		// Unread Secrets have nothing in service to keep, so one error can stand for all.
		unread[0].reader.addError(&content, s.whyUnread(unread))
	}
	if nextDrop.IsZero() {
		s.dropTimer.Stop()
	} else {
		s.dropTimer.Reset(time.Until(nextDrop))
	}
	return content, nil
}

// whyUnread explains why some Secrets have not been read. It does not count them,
// so that the error stays the same while they arrive one by one.
func (s *source) whyUnread(unread []watchedSecret) error {
	failing := slices.ContainsFunc(unread, func(secret watchedSecret) bool { return secret.watcher.Err() != nil })
	err := s.watches.Err()
	switch {
	case failing && err != nil:
		return err
	case len(unread) == 1:
		return serving.Because(provider.ReasonNotReadYet, fmt.Errorf("waiting for the first read of %s", unread[0].reader.description))
	default:
		return serving.Because(provider.ReasonNotReadYet, errors.New("waiting for the first read of several secrets"))
	}
}
