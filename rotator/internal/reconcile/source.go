package reconcile

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/livecert/livecert/internal/engine"
	"github.com/livecert/livecert/internal/engine/logging"
	"github.com/livecert/livecert/internal/pki/pemread"
	"github.com/livecert/livecert/internal/rotation"
	"github.com/livecert/livecert/internal/rotation/format"
	"github.com/livecert/livecert/provider"
)

// source presents the reconciler's results to the provider's reload loop.
type source struct {
	config *rotation.Config
	api    *api
	log    logr.Logger

	content atomic.Pointer[provider.Content]
	// published is closed once there is content.
	published chan struct{}
}

// NewSource returns the source of one replica. It makes no request before Watch.
func NewSource(cfg *rest.Config, config *rotation.Config, log logr.Logger) (provider.Source, error) {
	api, err := newAPI(cfg)
	if err != nil {
		return nil, err
	}
	return &source{config: config, api: api, log: log, published: make(chan struct{})}, nil
}

// Load waits for the first result, so that an orderly start reports no error.
func (s *source) Load(ctx context.Context) (provider.Content, error) {
	select {
	case <-s.published:
		return *s.content.Load(), nil
	case <-ctx.Done():
		return provider.Content{}, ctx.Err()
	}
}

func (s *source) Watch(ctx context.Context, n provider.Notifier) error {
	defer s.api.disconnect()
	log := s.log
	if log.IsZero() {
		log = logging.Default(logr.FromContextOrDiscard(ctx))
	}
	publish := func(served rotation.Served, plan rotation.Plan) {
		if s.update(s.contentOf(served, plan)) {
			n.Changed()
		}
	}
	r := newReconciler(s.config, s.api, newEvents(ctx, s.api, s.config.Main.Secret, log), publish)

	// At high verbosity client-go logs request bodies, and so keys, to ctx's logger.
	ctx = logr.NewContext(ctx, logr.Discard())
	var watching sync.WaitGroup
	watching.Go(func() { r.observer.watches.Run(ctx, watchListener{provider: n, wake: r.writer.Wake}) })
	r.run(ctx)
	watching.Wait()
	return nil
}

// A watchListener wakes the reconciler for all news of the watches. Their health also
// goes straight to the provider, but a change must pass through a decision first.
type watchListener struct {
	provider provider.Notifier
	wake     func()
}

func (l watchListener) Changed() { l.wake() }

func (l watchListener) Watching() {
	l.provider.Watching()
	l.wake()
}

func (l watchListener) Failed(err error) {
	l.provider.Failed(err)
	l.wake()
}

func (s *source) contentOf(served rotation.Served, plan rotation.Plan) provider.Content {
	content := provider.Content{Rotation: &plan.Status, Verdicts: plan.Verdicts, Conditions: plan.Conditions}
	if served.NotReady != nil {
		// The readiness check should also say why the wait lasts.
		content.NotReady = errors.Join(served.NotReady, engine.LoadErr(content.Conditions))
	}
	if served.Leaf == nil {
		return content
	}
	content.Pairs = []provider.Pair{pairOf(s.config.Main.Secret, served.Leaf)}
	for i, extra := range served.Extras {
		if extra != nil {
			content.Pairs = append(content.Pairs, pairOf(s.config.Extras[i].Secret, extra))
		}
	}
	if len(served.CAs) > 0 {
		bundle := blobOf(s.config.Main.Secret, "ca.crt", pemread.EncodeCertificates(served.CAs...))
		for _, key := range slices.Sorted(maps.Keys(served.CRLs)) {
			bundle.CRLs = append(bundle.CRLs, blobOf(s.config.Main.Secret, key, served.CRLs[key]))
		}
		content.CAs = []provider.Blob{bundle}
	}
	return content
}

func pairOf(secret types.NamespacedName, pair *format.KeyPair) provider.Pair {
	return provider.Pair{Cert: blobOf(secret, "tls.crt", pair.CertPEM), Key: blobOf(secret, "tls.key", pair.KeyPEM)}
}

func blobOf(secret types.NamespacedName, key string, data []byte) provider.Blob {
	return provider.Blob{Name: fmt.Sprintf("secret %s[%s]", secret, key), Data: data}
}

// update stores content, and says whether it is news.
func (s *source) update(content provider.Content) bool {
	if len(content.Pairs) == 0 && !slices.ContainsFunc(content.Conditions, engine.Failed) {
		return false // The first certificate is on its way.
	}
	previous := s.content.Swap(&content)
	if previous == nil {
		close(s.published)
		return true
	}
	return !sameContent(previous, &content)
}

func sameContent(a, b *provider.Content) bool {
	samePair := func(x, y provider.Pair) bool { return sameBlob(x.Cert, y.Cert) }
	sameCondition := func(x, y provider.Condition) bool {
		return x.Reason == y.Reason && x.Subject == y.Subject && x.Message == y.Message && engine.Failed(x) == engine.Failed(y)
	}
	return slices.EqualFunc(a.Pairs, b.Pairs, samePair) &&
		slices.EqualFunc(a.CAs, b.CAs, sameBlob) &&
		slices.EqualFunc(a.Conditions, b.Conditions, sameCondition) &&
		slices.Equal(a.Verdicts, b.Verdicts) &&
		fmt.Sprint(a.NotReady) == fmt.Sprint(b.NotReady) &&
		reflect.DeepEqual(a.Rotation, b.Rotation)
}

func sameBlob(a, b provider.Blob) bool {
	return bytes.Equal(a.Data, b.Data) && slices.EqualFunc(a.CRLs, b.CRLs, sameBlob)
}
