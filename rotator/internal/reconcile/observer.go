package reconcile

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/livecert/livecert/internal/kube/kubeclient"
	"github.com/livecert/livecert/internal/kube/kubewatch"
	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/rotation"
	"github.com/livecert/livecert/internal/rotation/format"
)

const (
	// minLateAfter is the least that a request gets before we go on without its answer.
	minLateAfter = 2 * time.Second
	// skewRecheck is how often a wrong clock is compared with the server's again.
	skewRecheck = 2 * time.Second
)

// An observer does the reading. Watches keep its caches current, and a decision about
// what to serve needs no more. A watch may lag, so a write also needs live reads.
type observer struct {
	api  *api
	wake func()

	watches kubewatch.Group
	main    *secret
	extras  []*secret
	targets *kubeclient.Cache
	// targetReaders are by the String of their target.
	targetReaders map[string]*reader
	// others are the readers of extras and targets.
	others  []*reader
	reading sync.WaitGroup

	// last and lastMain are what the previous round saw.
	last     snapshot
	lastMain *format.Secret
	// needsLabels is set when the labels of the Secret's namespace are to be read again.
	needsLabels     atomic.Bool
	namespaceLabels atomic.Pointer[map[string]string]
}

// A snapshot is everything but the CA's Secret, as the caches had it at one moment.
type snapshot struct {
	targets []*target.Object
	extras  []*format.Secret
}

// newObserver returns an observer that calls wake when a live read has ended.
func newObserver(config *rotation.Config, api *api, wake func()) *observer {
	o := &observer{api: api, wake: wake, targetReaders: map[string]*reader{}}
	o.namespaceLabels.Store(new(map[string]string))

	o.main = newSecret(&o.watches, config, api, config.Main.Secret, config.ReadMain)
	o.main.reader.refresh = func(ctx context.Context) error {
		o.refreshLabels(ctx)
		return o.main.watcher.Refresh(ctx)
	}
	for _, subject := range config.Extras {
		extra := newSecret(&o.watches, config, api, subject.Secret, config.ReadExtra)
		o.extras = append(o.extras, extra)
		o.others = append(o.others, extra.reader)
	}

	o.targets = api.client.NewCache(&o.watches, config.Targets...)
	for _, spec := range config.Targets {
		r := newReader(
			func(ctx context.Context) error { return o.targets.Refresh(ctx, spec) },
			func() bool { return o.targets.HasRead(spec) })
		r.optional = spec.Optional()
		o.targetReaders[spec.String()] = r
		o.others = append(o.others, r)
	}
	// When a watch fails, a live read shows whether we have lost sight of its object.
	o.targets.OnFailure = func(spec target.Spec) { o.targetReaders[spec.String()].request() }
	return o
}

// observe takes the results of live reads, starts those that are due, and returns what
// the caches hold. If that has changed, it requests a live read of the CA's Secret. The
// decision needs one to tell a newer CA of ours in a target from somebody else's.
func (o *observer) observe(ctx context.Context) snapshot {
	now := time.Now()
	o.main.reader.poll(now)
	for _, r := range o.others {
		r.poll(now)
		if r.isDue(now) {
			o.start(ctx, r)
		}
	}

	s := snapshot{targets: o.targets.Objects()}
	for _, extra := range o.extras {
		s.extras = append(s.extras, extra.stored())
	}
	targetsChanged := !slices.Equal(s.targets, o.last.targets)
	if targetsChanged && slices.ContainsFunc(s.targets, guardsSecrets) {
		o.needsLabels.Store(true)
	}
	secretsChanged := !slices.Equal(s.extras, o.last.extras) || o.main.stored() != o.lastMain
	isSkewDue := o.isSkewed() && now.Sub(o.main.reader.began) >= skewRecheck
	if targetsChanged || secretsChanged || isSkewDue {
		o.main.reader.request()
	}
	o.last = s
	o.lastMain = o.main.stored()
	return s
}

func (o *observer) start(ctx context.Context, r *reader) {
	read := r.begin(ctx, time.Now())
	o.reading.Go(func() {
		read()
		o.wake()
	})
}

// confirm reads the CA's Secret live, if that has been requested, and says whether the
// read succeeded. Called after observe, it makes the Secret no older than the snapshot.
// In any other order a paused replica could pair an old Secret with a new target, and
// put back a pruned CA.
//
// A slow read must not keep the replica on a certificate that is being withdrawn. So
// confirm calls onChange whenever the watch shows a new Secret meanwhile, and it does
// not wait for long.
func (o *observer) confirm(ctx context.Context, onChange func()) bool {
	r := o.main.reader
	if !r.isDue(time.Now()) {
		return false
	}
	read := r.begin(ctx, time.Now())
	abandoned := make(chan struct{})
	answered := make(chan struct{})
	o.reading.Go(func() {
		read()
		select {
		case <-abandoned:
			o.wake()
		case <-answered:
		}
	})

	late := time.After(o.lateAfter())
	for {
		select {
		case err := <-r.pending:
			close(answered)
			r.finish(err, time.Now())
			o.lastMain = o.main.stored()
			return err == nil
		case <-o.main.changed:
			onChange()
			continue
		case <-late:
		case <-ctx.Done():
		}
		close(abandoned)
		r.request() // Its answer will confirm nothing, since the caches will have moved on.
		return false
	}
}

// awaitFirstAnswers says whether every object has been read, or is known to be
// unreadable. It gives up on an optional target that is late. The first list of a
// selector can take seconds, so a required one has until it is reported as slow.
func (o *observer) awaitFirstAnswers() bool {
	if main := o.main.reader; !main.isCached() && main.err == nil {
		return false
	}
	all := true
	for _, r := range o.others {
		if r.isCached() || r.err != nil {
			continue
		}
		all = false
		if r.optional {
			o.giveUpIfLate(r)
		}
	}
	return all
}

// awaitReadsSince says whether all targets and extra Secrets have been read live since
// then, or are known to be unreadable. If not, it requests the missing reads. It gives
// up on those that are late, but on a required object only if awaitRequired is false.
func (o *observer) awaitReadsSince(then time.Time, awaitRequired bool) bool {
	all := true
	for _, r := range o.others {
		if r.hasAnswerSince(then) {
			continue
		}
		all = false
		if r.pending == nil {
			r.request()
		} else if r.optional || !awaitRequired {
			o.giveUpIfLate(r)
		}
	}
	return all
}

// giveUpIfLate counts a late read as failed until its answer comes, so that one object
// cannot hold up the rest.
func (o *observer) giveUpIfLate(r *reader) {
	if r.isLate(o.lateAfter(), time.Now()) {
		r.err = errLate
		o.wake()
	}
}

// lateAfter is how long a request gets before we go on without its answer.
func (o *observer) lateAfter() time.Duration { return max(minLateAfter, lateFactor*o.main.reader.took) }

// requeueAfter shortens limit to the time until a read is due or late.
func (o *observer) requeueAfter(limit time.Duration) time.Duration {
	now := time.Now()
	for _, r := range append([]*reader{o.main.reader}, o.others...) {
		if at := r.nextEvent(o.lateAfter(), now); !at.IsZero() {
			limit = min(limit, at.Sub(now))
		}
	}
	if o.isSkewed() {
		limit = min(limit, skewRecheck)
	}
	return limit
}

func (o *observer) isSkewed() bool { return o.api.clockSkew().Abs() > format.Backdate }

// refreshLabels reads the labels of the Secret's namespace if they are needed. They
// only sharpen a warning, so a failure is ignored.
func (o *observer) refreshLabels(ctx context.Context) {
	if !o.needsLabels.Swap(false) {
		return
	}
	if labels := o.api.namespaceLabels(ctx, o.main.name.Namespace); labels != nil {
		o.namespaceLabels.Store(&labels)
	}
}

func guardsSecrets(o *target.Object) bool {
	return slices.ContainsFunc(o.Bundles, target.Bundle.GuardsSecrets)
}
