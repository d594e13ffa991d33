package reconcile

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/livecert/livecert/internal/kube/kubewatch"
	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/rotation"
)

const (
	// batchWait is how much longer than usual one round waits for its reads. A
	// later round takes the rest.
	batchWait = 250 * time.Millisecond
	// skewRecheck is how often a wrong clock is compared with the server's again.
	skewRecheck = 2 * time.Second
)

var errLate = errors.New("the API server has not answered yet")

// An observer does the reading. Everything in the View was read live, or follows
// in a selector's watch on what was, so it never goes back in time, and its order is known.
type observer struct {
	config *rotation.Config
	api    *api

	watches kubewatch.Group
	// wake receives a value when there is news.
	wake    chan struct{}
	reading sync.WaitGroup

	main    *secretObject
	extras  []*secretObject
	targets []*targetObject
	// targetNamed has the targets by their String.
	targetNamed map[string]*targetObject
	// others are the objects of extras and targets.
	others          []*object
	skew            time.Duration
	namespaceLabels map[string]string
	// refreshed is when the reads of this round ended.
	refreshed time.Time
}

type secretObject struct {
	*object
	name   types.NamespacedName
	stored *rotation.Stored
	writer *secretWriter
}

func (s *secretObject) String() string { return "secret " + s.name.String() }

type targetObject struct {
	*object
	spec    target.Spec
	watcher *kubewatch.Watcher[*target.Revision]
	// members are made of revisions, which a read under way may look at.
	revisions atomic.Pointer[[]*target.Revision]
	members   []target.Member

	// A selector's objects are too many to read at each event. moved is set when
	// the watch may have more than followed, which is what it had at the last look.
	moved    atomic.Bool
	followed []*target.Revision
}

func newObserver(config *rotation.Config, api *api) *observer {
	o := &observer{config: config, api: api, wake: make(chan struct{}, 1), targetNamed: map[string]*targetObject{}}
	o.main = o.watchSecret(config.Main.Secret, config.ReadMain)
	for _, subject := range config.Extras {
		extra := o.watchSecret(subject.Secret, config.ReadExtra)
		o.extras, o.others = append(o.extras, extra), append(o.others, extra.object)
	}
	for _, spec := range config.Targets {
		t := o.watchTarget(spec)
		o.targets, o.others = append(o.targets, t), append(o.others, t.object)
		o.targetNamed[spec.String()] = t
	}
	return o
}

func (o *observer) watchSecret(name types.NamespacedName, parse func(*corev1.Secret) *rotation.Stored) *secretObject {
	s := &secretObject{name: name, stored: parse(nil), writer: newSecretWriter(o.config, o.api)}
	s.object = newObject(func(ctx context.Context) reading {
		secret, err := o.api.getSecret(ctx, name)
		if secret == nil {
			return reading{err: err, keep: func() { s.stored = parse(nil) }}
		}
		return reading{version: secret.ResourceVersion, keep: func() {
			if s.stored.Object == nil || s.stored.Object.ResourceVersion != secret.ResourceVersion {
				s.stored = parse(secret)
			}
		}}
	})
	watch(o, o.api.secretWatch(name), s.object, &s.announced)
	return s
}

func (o *observer) watchTarget(spec target.Spec) *targetObject {
	t := &targetObject{spec: spec}
	t.hold(nil)
	t.object = newObject(func(ctx context.Context) reading {
		revisions, err := o.api.targets.Read(ctx, spec, *t.revisions.Load()...)
		return reading{version: versionOf(revisions), err: err, keep: func() {
			t.hold(revisions)
			t.moved.Store(spec.HasSelector())
		}}
	})
	news := &t.announced
	if spec.HasSelector() {
		news = &t.moved
	}
	t.watcher, t.optional = watch(o, o.api.targets.WatchConfig(spec), t.object, news), spec.Optional()
	return t
}

func (t *targetObject) hold(revisions []*target.Revision) {
	t.revisions.Store(&revisions)
	t.members = t.spec.Members(revisions)
}

// follow takes a selector's news from its watch, and says whether there was any.
func (t *targetObject) follow() bool {
	if t.pending != nil || t.stale || !t.moved.Swap(false) {
		return false
	}
	watched, read := t.watcher.All()
	if !read {
		return false
	}
	held := *t.revisions.Load()
	next, ok := target.Advance(held, t.followed, watched)
	// Without news, the watch is only behind the last read, and another would not help.
	t.followed, t.stale = watched, !ok && !slices.Equal(watched, t.followed)
	t.hold(next)
	return !slices.Equal(next, held)
}

// watch has each event set news.
func watch[T kubewatch.Object](o *observer, cfg kubewatch.Config[T], obj *object, news *atomic.Bool) *kubewatch.Watcher[T] {
	healthy := true
	cfg.OnChange = func() {
		news.Store(true)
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
		objects, _ := watcher.All()
		return versionOf(objects)
	}
	return watcher
}

func versionOf[T kubewatch.Object](objects []T) string {
	versions := make([]string, len(objects))
	for i, object := range objects {
		versions[i] = object.GetResourceVersion()
	}
	slices.Sort(versions)
	return strings.Join(versions, ",")
}

func (o *observer) wakeUp() {
	select {
	case o.wake <- struct{}{}:
	default:
	}
}

// refresh reads what may have changed, the CA's Secret last. Only that read can
// hold it up for long.
func (o *observer) refresh(ctx context.Context) {
	defer func() { o.refreshed = time.Now() }()
	now := time.Now()
	if now.Before(o.main.retryAt) {
		return
	}
	if o.skew.Abs() > rotation.Backdate && now.Sub(o.main.last.began) > skewRecheck {
		o.main.stale = true
	}
	var followed bool
	for _, t := range o.targets {
		followed = t.follow() || followed
	}
	if o.readOthers(ctx, now) || followed {
		o.main.stale = true
		o.readNamespace(ctx)
		o.wakeUp() // They may have changed again while they were read.
	}
	if o.main.due(now) {
		o.main.take(o.main.read(ctx))
		o.skew = time.Duration(o.api.skew.Load())
	}
}

// readOthers starts the reads that are due, and says whether it took any result.
func (o *observer) readOthers(ctx context.Context, now time.Time) (took bool) {
	var started []chan struct{}
	for _, obj := range o.others {
		if obj.due(now) {
			result, done := make(chan reading, 1), make(chan struct{})
			obj.pending, obj.pendingSince, started = result, now, append(started, done)
			o.reading.Go(func() {
				result <- obj.read(ctx)
				close(done)
				o.wakeUp()
			})
		}
	}
	batch, cancel := context.WithTimeout(ctx, batchWait+o.main.last.took)
	defer cancel()
	for _, done := range started {
		select {
		case <-done:
		case <-batch.Done():
		}
	}
	for _, obj := range o.others {
		if len(obj.pending) > 0 {
			obj.take(<-obj.pending)
			took = true
		}
	}
	return took
}

func (o *observer) readNamespace(ctx context.Context) {
	guardsSecrets := func(m target.Member) bool {
		return m.Object != nil && slices.ContainsFunc(m.Object.Slots, target.Slot.GuardsSecrets)
	}
	if slices.ContainsFunc(o.members(), guardsSecrets) {
		if labels := o.api.namespaceLabels(ctx, o.main.name.Namespace); labels != nil {
			o.namespaceLabels = labels
		}
	}
}

// readSince says whether obj has been read since then, or is known to be
// unreadable. If not, it arranges for that.
func (o *observer) readSince(then time.Time, obj *object) bool {
	if obj.last.err != nil || !obj.last.began.Before(then) {
		return true
	}
	if obj.stale = true; obj.pending == nil {
		o.wakeUp()
	}
	return false
}

// othersReadSince is readSince for all targets and extra Secrets. So that one
// cannot hold up the rest, a late read counts as failed until its answer comes,
// unless it is of a required object and awaitRequired is set.
func (o *observer) othersReadSince(then time.Time, awaitRequired bool) bool {
	all := true
	for _, obj := range o.others {
		if o.readSince(then, obj) {
			continue
		}
		if all = false; obj.isLate(o.lateAfter()) && (obj.optional || !awaitRequired) {
			obj.last.err = errLate
			o.wakeUp()
		}
	}
	return all
}

// lateAfter is how long a request gets before we go on without its answer.
func (o *observer) lateAfter() time.Duration { return max(2*time.Second, 3*o.main.last.took) }

func (o *observer) members() []target.Member {
	targets := make([][]target.Member, len(o.targets))
	for i, t := range o.targets {
		targets[i] = t.members
		if t.last.err != nil {
			targets[i] = nil
			for _, m := range t.members {
				targets[i] = append(targets[i], target.Member{Spec: m.Spec, ReadErr: t.last.err})
			}
		}
	}
	return target.Join(targets...)
}
