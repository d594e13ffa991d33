package reconcile

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/livecert/livecert/internal/engine/serving"
	"github.com/livecert/livecert/internal/kube/kubewatch"
	"github.com/livecert/livecert/internal/rotation"
	"github.com/livecert/livecert/internal/rotation/format"
)

// A secret is the CA's Secret or an extra one, with all that reads and writes it.
type secret struct {
	name    types.NamespacedName
	watcher *kubewatch.Watcher[*corev1.Secret]
	reader  *reader
	writer  *secretWriter
	// changed receives a value when the cache has a new version.
	changed chan struct{}

	parse func(*corev1.Secret) *format.Secret
	// parsed is the result of parse for parsedFrom.
	parsed     *format.Secret
	parsedFrom *corev1.Secret
}

func newSecret(watches *kubewatch.Group, config *rotation.Config, api *api, name types.NamespacedName, parse func(*corev1.Secret) *format.Secret) *secret {
	s := &secret{name: name, writer: newSecretWriter(config, api), changed: make(chan struct{}, 1), parse: parse, parsed: parse(nil)}
	cfg := api.secretWatch(name)
	cfg.OnChange = func() { serving.Signal(s.changed) }
	cfg.OnHealth = func(err error) {
		if err != nil {
			s.reader.request() // It shows whether we have lost sight of the Secret.
		}
	}
	s.watcher = kubewatch.Add(watches, cfg)
	s.reader = newReader(s.watcher.Refresh, func() bool {
		_, presence := s.watcher.Get()
		return presence != kubewatch.Unread
	})
	return s
}

func (s *secret) String() string { return "secret " + s.name.String() }

// stored returns the newest version that is known. It keeps its pointer until the
// Secret changes.
func (s *secret) stored() *format.Secret {
	if object, _ := s.watcher.Get(); object != s.parsedFrom {
		s.parsed = s.parse(object)
		s.parsedFrom = object
	}
	return s.parsed
}

// view presents stored to the decision. While the watch is open the Secret counts as
// known, and a live read that fails only stands in the way of writes.
func (s *secret) view(stored *format.Secret, writeErr error) rotation.SecretView {
	v := rotation.SecretView{Secret: stored}
	v.WriteErr = writeErr
	switch err := s.reader.err; {
	case err == nil:
	case s.watcher.IsWatching():
		v.WriteErr = fmt.Errorf("only its watch works, and a write needs a get: %w", err)
	default:
		v.ReadErr = err
	}
	return v
}

// versionOf returns the resource version of a Secret, or "" if it does not exist.
func versionOf(stored *format.Secret) string {
	if stored.Object == nil {
		return ""
	}
	return stored.Object.ResourceVersion
}
