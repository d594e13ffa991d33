package rotator

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/livecert/livecert/internal/kubewatch"
	"github.com/livecert/livecert/internal/target"
	"github.com/livecert/livecert/rotator/internal/protocol"
)

const (
	requestTimeout = 15 * time.Second
	// skewRecheck is how often a wrong clock is compared with the server's again.
	skewRecheck = 2 * time.Second
)

// An observer keeps the View. Watches only say when to look: everything in the
// View was read live, so it never goes back in time, and its order is known.
type observer struct {
	config *protocol.Config
	api    *api
	view   protocol.View

	watches kubewatch.Group
	// wake receives a value when a watch has news.
	wake chan struct{}

	main            *object
	extras, targets []*object
	clients         []*target.Client
	mainReadAt      time.Time
}

// An object is one Secret or target.
type object struct {
	// read updates the object's part of the View, and returns its resourceVersion.
	read   func(context.Context) (string, error)
	access *protocol.Access
	pace   *pace

	// watched returns the resourceVersion that the watch saw last.
	watched func() string
	// announced is set by the watch. disturbed means that it failed or recovered.
	announced, disturbed atomic.Bool

	version string
	stale   bool
	retry   retrier
}

func newObserver(config *protocol.Config, api *api) *observer {
	o := &observer{config: config, api: api, wake: make(chan struct{}, 1)}
	o.view.Extras = make([]protocol.SecretView, len(config.Extras))
	o.view.Targets = make([]protocol.TargetView, len(config.Targets))
	o.main = o.addSecret(config.Main.Secret, &o.view.Main, config.ReadMain)
	for i, subject := range config.Extras {
		o.extras = append(o.extras, o.addSecret(subject.Secret, &o.view.Extras[i], protocol.ReadExtra))
	}
	for i, spec := range config.Targets {
		client := target.NewClient(api.dynamic, spec)
		o.clients, o.targets = append(o.clients, client), append(o.targets, o.addTarget(client, &o.view.Targets[i]))
	}
	return o
}

func (o *observer) addSecret(name types.NamespacedName, view *protocol.SecretView, parse func(*corev1.Secret) *protocol.Stored) *object {
	view.Stored = parse(nil)
	return watch(o, o.api.secretWatch(name), &view.Access, func(ctx context.Context) (string, error) {
		secret, err := o.api.getSecret(ctx, name)
		switch {
		case err != nil:
			return "", err
		case secret == nil:
			view.Stored = parse(nil)
			return "", nil
		case view.Object == nil || view.Object.ResourceVersion != secret.ResourceVersion:
			view.Stored = parse(secret)
		}
		return secret.ResourceVersion, nil
	})
}

func (o *observer) addTarget(client *target.Client, view *protocol.TargetView) *object {
	return watch(o, client.WatchConfig(), &view.Access, func(ctx context.Context) (string, error) {
		object, err := client.Get(ctx)
		if view.Object = object; object == nil {
			return "", err
		}
		return object.ResourceVersion, nil
	})
}

func watch[T kubewatch.Object](o *observer, cfg kubewatch.Config[T], access *protocol.Access, read func(context.Context) (string, error)) *object {
	obj := &object{read: read, access: access, pace: newPace(), stale: true}
	signal := func(flag *atomic.Bool) {
		flag.Store(true)
		select {
		case o.wake <- struct{}{}:
		default:
		}
	}
	healthy := true
	cfg.OnChange = func() { signal(&obj.announced) }
	cfg.OnHealth = func(err error) {
		if err != nil || !healthy {
			signal(&obj.disturbed)
		}
		healthy = err == nil
	}
	watcher := kubewatch.Add(&o.watches, cfg)
	obj.watched = func() string {
		if current, presence := watcher.Get(); presence == kubewatch.Present {
			return current.GetResourceVersion()
		}
		return ""
	}
	return obj
}

func (o *observer) others() []*object { return slices.Concat(o.targets, o.extras) }

// refresh reads what may have changed, the CA's Secret last. It says whether it
// read that Secret, and whether it read everything.
func (o *observer) refresh(ctx context.Context) (readMain, readAll bool) {
	now := time.Now()
	others := o.others()
	due := slices.DeleteFunc(slices.Clone(others), func(obj *object) bool { return !obj.due(now) })
	if o.view.Skew.Abs() > protocol.Backdate && now.Sub(o.mainReadAt) > skewRecheck {
		o.main.stale = true
	}
	if !o.main.due(now) && (len(due) == 0 || !o.main.retry.due(now)) {
		return false, false
	}

	ctx, cancel := context.WithTimeout(ctx, 2*requestTimeout)
	defer cancel()
	var reading sync.WaitGroup
	for _, obj := range due {
		reading.Go(func() { obj.refresh(ctx) })
	}
	reading.Wait()
	if len(due) > 0 && o.anyWebhookGuardsSecrets() {
		o.view.NamespaceLabels = o.api.namespaceLabels(ctx, o.config.Main.Secret.Namespace)
	}
	o.main.refresh(ctx)
	o.mainReadAt, o.view.Skew = time.Now(), time.Duration(o.api.skew.Load())
	return true, len(due) == len(others)
}

func (o *observer) anyWebhookGuardsSecrets() bool {
	return slices.ContainsFunc(o.view.Targets, func(t protocol.TargetView) bool {
		return t.Object != nil && slices.ContainsFunc(t.Object.Slots, target.Slot.GuardsSecrets)
	})
}

func (obj *object) due(now time.Time) bool {
	announced, disturbed := obj.announced.Swap(false), obj.disturbed.Swap(false)
	obj.stale = obj.stale || disturbed || announced && obj.watched() != obj.version
	return obj.stale && obj.retry.due(now)
}

func (obj *object) refresh(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	version, err := obj.read(ctx)
	obj.version, obj.stale, obj.access.ReadErr = version, err != nil, err
	obj.retry.record(err)
}
