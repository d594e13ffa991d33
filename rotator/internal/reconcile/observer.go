package reconcile

import (
	"context"
	"slices"
	"sync"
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
	wake         chan struct{}
	readingAside sync.WaitGroup

	main            *object
	extras, targets []*object
	clients         []*target.Client
	mainReadAt      time.Time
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
		o.view.Targets[i].Spec = spec
		client := target.NewClient(api.dynamic, spec)
		o.clients, o.targets = append(o.clients, client), append(o.targets, o.addTarget(client, &o.view.Targets[i]))
	}
	return o
}

func (o *observer) addSecret(name types.NamespacedName, view *protocol.SecretView, parse func(*corev1.Secret) *protocol.Stored) *object {
	view.Stored = parse(nil)
	return watch(o, o.api.secretWatch(name), &view.Access, func(ctx context.Context) reading {
		secret, err := o.api.getSecret(ctx, name)
		r := reading{err: err, keep: func() {
			if err == nil && (secret == nil || view.Object == nil || view.Object.ResourceVersion != secret.ResourceVersion) {
				view.Stored = parse(secret)
			}
		}}
		if secret != nil {
			r.version = secret.ResourceVersion
		}
		return r
	})
}

func (o *observer) addTarget(client *target.Client, view *protocol.TargetView) *object {
	return watch(o, client.WatchConfig(), &view.Access, func(ctx context.Context) reading {
		object, err := client.Get(ctx)
		r := reading{err: err, keep: func() { view.Object = object }}
		if object != nil {
			r.version = object.ResourceVersion
		}
		return r
	})
}

func watch[T kubewatch.Object](o *observer, cfg kubewatch.Config[T], access *protocol.Access, get func(context.Context) reading) *object {
	obj := &object{get: get, access: access, pace: newPace(), stale: true}
	healthy := true
	cfg.OnChange = func() {
		obj.announced.Store(true)
		o.wakeUp()
	}
	cfg.OnHealth = func(err error) {
		if err != nil || !healthy {
			obj.disturbed.Store(true)
			o.wakeUp()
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

func (o *observer) wakeUp() {
	select {
	case o.wake <- struct{}{}:
	default:
	}
}

func (o *observer) others() []*object { return slices.Concat(o.targets, o.extras) }

// refresh reads what may have changed, the CA's Secret last. It says whether it
// read that Secret, and whether it read everything.
func (o *observer) refresh(ctx context.Context) (readMain, readAll bool) {
	now := time.Now()
	others := o.others()
	var due []*object
	for _, obj := range others {
		if obj.hangs {
			o.readAside(ctx, obj, now)
		}
		if !obj.hangs && obj.due(now) {
			due = append(due, obj)
		}
	}
	if o.view.Skew.Abs() > protocol.Backdate && now.Sub(o.mainReadAt) > skewRecheck {
		o.main.stale = true
	}
	if !o.main.due(now) && (len(due) == 0 || !o.main.retry.due(now)) {
		return false, false
	}

	var reads sync.WaitGroup
	for _, obj := range due {
		reads.Go(func() { obj.take(obj.read(ctx)) })
	}
	reads.Wait()
	if len(due) > 0 && o.anyWebhookGuardsSecrets() {
		if labels := o.api.namespaceLabels(ctx, o.config.Main.Secret.Namespace); labels != nil {
			o.view.NamespaceLabels = labels
		}
	}
	o.main.take(o.main.read(ctx))
	o.mainReadAt, o.view.Skew = time.Now(), time.Duration(o.api.skew.Load())
	return true, len(due) == len(others)
}

// readAside keeps an object whose reads time out from holding up the rest.
func (o *observer) readAside(ctx context.Context, obj *object, now time.Time) {
	select {
	case r := <-obj.aside:
		obj.aside, o.main.stale = nil, true
		obj.take(r)
	default:
	}
	if obj.hangs && obj.aside == nil && obj.due(now) {
		aside := make(chan reading, 1)
		obj.aside = aside
		o.readingAside.Go(func() {
			aside <- obj.read(ctx)
			o.wakeUp()
		})
	}
}

func (o *observer) anyWebhookGuardsSecrets() bool {
	return slices.ContainsFunc(o.view.Targets, func(t protocol.TargetView) bool {
		return t.Object != nil && slices.ContainsFunc(t.Object.Slots, target.Slot.GuardsSecrets)
	})
}
