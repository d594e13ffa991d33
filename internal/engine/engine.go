// Package engine is what every provider runs on. A provider is one [Step], which
// decides what is in service. The engine calls it after every change and
// whenever time may have changed its answer, publishes the result as one atomic
// [Snapshot], answers handshakes from that, and reports what is new.
package engine

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"
	"weak"

	"github.com/go-logr/logr"
	"k8s.io/utils/clock"

	"github.com/livecert/livecert/internal/engine/serial"
)

// stopLimit is how long Start waits for code that ignores its context.
const stopLimit = 2 * time.Second

var errStartedTwice = errors.New("provider was already started: start it once, and leave those given to Chain or Select for them to start")

// A Step decides what is in service at now. It also returns when it must be
// asked again though nothing has changed, or zero. Calls do not overlap.
type Step func(children []*Result, now time.Time) (result Result, again time.Time)

// A Result is what a [Step] has decided. It is not modified afterwards.
type Result struct {
	// Certs are in service, most preferred first.
	Certs  []Cert
	Trust  Trust
	CAOnly bool
	// NotReady is why some of Certs are Unready, or why a source of CAs alone is.
	NotReady error

	// A step returns only its own of these. The engine adds the children's.
	Conditions []Condition
	Rotations  []Rotation
	Verdicts   []Verdict
}

// Config describes a provider. Only Step is required.
type Config struct {
	Step     Step
	Children []Child
	// Run is what Start does besides running the children. It must return when
	// ctx ends, but may leave goroutines in running.
	Run func(ctx context.Context, running *sync.WaitGroup)

	// Logger, OnError and Clock are as in provider.Options. With no Clock, a
	// child's applies.
	Logger  logr.Logger
	OnError func(error)
	Clock   clock.Clock
}

// An Engine is a provider.
type Engine struct {
	Serving
	config   Config
	children []*child
	hook     serial.Queue

	// mu makes each snapshot build on the one before, and be logged in the same
	// order. It also guards whatever the step works from.
	mu sync.Mutex
	// timer runs with or without Start, until that has returned.
	timer            clock.Timer
	started, stopped bool
	// byHand is set if the program keeps the provider current without Start.
	byHand  bool
	journal journal
	// watchErr, lastWatchErr and counts leave out the children's.
	watchErr, lastWatchErr error
	counts                 Counts
}

// New takes the first step. What it finds is logged later, since Start may
// bring a logger.
func New(config Config) *Engine {
	e := &Engine{config: config, journal: journal{log: config.Logger, composite: len(config.Children) > 0}}
	e.engine = e
	for _, c := range config.Children {
		e.children = append(e.children, newChild(c))
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.step(false)
	e.journal.begin(e.current.Load())
	return e
}

// Refresh takes a step, and publishes the result if it is news.
func (e *Engine) Refresh() { e.update(func() {}, false) }

// Loaded is Refresh after a read, whose outcome edit stores for the step. A
// failed read counts each time, though it is no news.
func (e *Engine) Loaded(edit func()) *Snapshot { return e.update(edit, true) }

// Watched sets why changes may be noticed late, or with nil that they will not be.
func (e *Engine) Watched(err error) { e.update(func() { e.setWatchErr(err) }, false) }

// KeptByHand says that the provider stays current though Start is never called.
func (e *Engine) KeptByHand() { e.update(func() { e.byHand = true }, false) }

func (e *Engine) update(edit func(), read bool) *Snapshot {
	e.mu.Lock()
	defer e.mu.Unlock()
	edit()
	own := e.step(read)
	s := e.current.Load()
	e.journal.tell(s, own)
	return &s.snapshot
}

// step returns the conditions that no child reports.
func (e *Engine) step(read bool) (own []Condition) {
	previous, next := e.current.Load(), e.gather()
	review := &Review{Now: next.clock.Now()}
	e.decide(next, review)

	own = slices.Concat(review.Conditions, next.unreported)
	fresh := e.journal.date(own, review.Now)
	next.Conditions, next.unreported = append(next.Conditions, own...), nil
	if err := LoadErr(review.Conditions); err != nil && (read || slices.ContainsFunc(fresh, Failed)) {
		e.counts.LoadErrors++
		e.callHook(err)
	}
	change := contentChange(previous, next)
	e.account(previous, next, change, review.Now)
	if change > unchanged || !sameReport(previous, next) {
		e.publish(previous, next, change)
	}
	e.schedule(next.clock, review.Again)
	return own
}

// decide asks the provider's step, and adds what holds for any provider.
func (e *Engine) decide(next *state, review *Review) {
	children := make([]*Result, len(e.children))
	for i, ch := range e.children {
		children[i] = &ch.latest.Result
	}
	result, again := e.config.Step(children, review.Now)
	review.Again, review.Conditions = again, slices.Clone(result.Conditions)
	next.Certs, next.Trust, next.CAOnly, next.NotReady = result.Certs, result.Trust, result.CAOnly, result.NotReady
	next.Rotations, next.Verdicts = append(next.Rotations, result.Rotations...), append(next.Verdicts, result.Verdicts...)

	next.ownVerdicts = result.Verdicts
	next.asked = e.firstAsked[server].Load() != nil
	for role, usage := range Roles {
		if e.firstAsked[role].Load() != nil {
			review.usage(next.Certs, usage)
		}
	}
	review.certificates(next.Certs, e.children)
	next.snapshot.Counts.UncoveredNames += e.uncovered.review(next.Certs, review)
	if e.reviewStart(next, review); e.watchErr != nil {
		review.Add(watchFailure(e.watchErr))
	}
}

// account adds the provider's own counts and times to its children's.
func (e *Engine) account(previous, next *state, change change, now time.Time) {
	out, childless := &next.snapshot, len(e.children) == 0
	switch {
	case previous == nil:
		if childless && len(next.Certs) > 0 {
			out.ChangedAt = now
		}
	case change < changedContent:
		out.ChangedAt = previous.snapshot.ChangedAt
	default:
		if out.ChangedAt = now; childless {
			e.counts.Reloads++
		}
	}
	out.Counts.add(e.counts)
	out.LastWatchErr = Join(out.LastWatchErr, e.lastWatchErr)
}

func (e *Engine) publish(previous, next *state, change change) {
	if change == unchanged {
		next.lookup = previous.lookup
	} else {
		next.lookup = newLookup(next)
	}
	next.fillSnapshot()
	e.current.Store(next)
	if previous != nil {
		close(previous.changed)
	}
}

func (e *Engine) schedule(clk clock.Clock, at time.Time) {
	if e.timer != nil {
		e.timer.Stop()
	}
	if at.IsZero() || e.stopped {
		return
	}
	// The timer must not keep a provider that the program has dropped.
	ref := weak.Make(e)
	// Timers stop while a machine is suspended, and certificates age on.
	e.timer = AfterFunc(clk, min(at.Sub(clk.Now()), time.Minute), func() {
		if e := ref.Value(); e != nil {
			e.Refresh()
		}
	})
	if !clk.Now().Before(at) {
		go e.Refresh() // A fake clock fires only on its next step.
	}
}

// AfterFunc runs f after d on a goroutine of its own, because a fake clock calls
// back under its lock. It uses real time if clk cannot call back.
func AfterFunc(clk clock.Clock, d time.Duration, f func()) clock.Timer {
	timers, ok := clk.(clock.WithDelayedExecution)
	if !ok {
		timers = clock.RealClock{}
	}
	return timers.AfterFunc(d, func() { go f() })
}

func (e *Engine) setWatchErr(err error) {
	if e.watchErr = err; err != nil {
		e.lastWatchErr = err
		e.counts.addWatchError(err)
		e.callHook(err)
	}
}

func (e *Engine) callHook(err error) {
	if e.config.OnError != nil {
		e.hook.Add(func() { e.config.OnError(err) })
	}
}

// Start runs the provider and its children until ctx ends. It then returns nil,
// and the last certificates stay in service.
func (e *Engine) Start(ctx context.Context) error {
	var again bool
	e.update(func() {
		again, e.started = e.started, true
		e.journal.useLoggerOf(ctx)
	}, false)
	if again {
		return errStartedTwice
	}
	var running sync.WaitGroup
	for _, ch := range e.children {
		running.Go(func() { e.startChild(ctx, ch) })
		running.Go(func() { e.follow(ctx, ch) })
	}
	if e.config.Run != nil {
		running.Go(func() { e.config.Run(ctx, &running) })
	}
	<-ctx.Done()
	awaitStop(&running)
	e.update(func() { e.stopped = true }, false)
	return nil
}

// awaitStop waits in real time, because nobody steps a fake clock at shutdown.
func awaitStop(running *sync.WaitGroup) {
	stopped := make(chan struct{})
	go func() {
		running.Wait()
		close(stopped)
	}()
	select {
	case <-stopped:
	case <-time.After(stopLimit):
	}
}
