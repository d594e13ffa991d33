package provider

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/utils/clock"

	"github.com/livecert/livecert/internal/engine/serial"
	"github.com/livecert/livecert/internal/engine/serving"
)

var errStartedTwice = errors.New("provider was already started: start it once, and leave those given to Chain or Select for them to start")

// An engine is what every provider runs on. The provider supplies one function,
// which decides what is in service. The engine calls it after every change, and
// publishes the result through one atomic pointer, which is all that a handshake reads.
type engine struct {
	// current points to an immutable state: the last result, the lookup that finds a
	// certificate in it for a handshake, and the Snapshot that users see.
	current atomic.Pointer[state]
	// handshakes records whether the provider is used by a server or a client, and
	// which unknown names were asked for. Warnings are made from it.
	handshakes   handshakeRecord
	config       engineConfig
	children     []*child
	onErrorQueue serial.Queue

	// mu makes each state build on the one before, and be logged in the same
	// order. It guards the fields below, and whatever config.decide works from.
	mu      sync.Mutex
	timer   clock.Timer
	started bool
	stopped bool
	// reloadedByHand is set if the program calls Reload itself, and so needs no Start.
	reloadedByHand bool
	log            changeLog
	// since has the time at which each of the provider's own conditions began.
	since map[conditionKey]time.Time
	// counts, watchErr and lastWatchErr are the provider's own, without its children's.
	counts       Counts
	watchErr     error
	lastWatchErr error
}

// An engineConfig describes a provider. Only decide is required.
type engineConfig struct {
	decide decideFunc
	// children are the providers that a Chain or Select is built on. A source has none.
	children []childConfig
	// run is what Start does besides running the children. It must return when
	// ctx ends, but may leave goroutines in running.
	run func(ctx context.Context, running *sync.WaitGroup)

	logger  logr.Logger
	onError func(error)
	clock   clock.Clock
}

// A decideFunc says what is in service at now. It also returns when it must be
// asked again although nothing has changed, or zero. Calls do not overlap.
type decideFunc func(children []*result, now time.Time) (_ result, recheck time.Time)

// A result is what a provider has decided. It is not modified afterwards.
type result struct {
	// Set has the certificates in service, and the trusted CAs.
	serving.Set
	conditions []Condition
	rotations  []Rotation
	verdicts   []Verdict
}

func newEngine(config engineConfig) *engine {
	e := &engine{}
	e.init(config)
	return e
}

// init publishes the first state. Its conditions are logged later, since Start
// may bring a logger.
func (e *engine) init(config engineConfig) {
	e.config = config
	e.children = newChildren(config.children)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.sync(false)
	e.log = newChangeLog(config, e.current.Load())
}

// Start follows the source until ctx ends. It then returns nil, and the last
// certificates stay in service. A second call is an error.
func (e *engine) Start(ctx context.Context) error {
	var startedBefore bool
	e.update(func() {
		startedBefore = e.started
		e.started = true
		e.log.useLoggerOf(ctx)
	})
	if startedBefore {
		return errStartedTwice
	}
	// Everything runs on other goroutines, so that a read which is stuck in the
	// kernel cannot keep Start from returning.
	var running sync.WaitGroup
	e.startChildren(ctx, &running)
	if e.config.run != nil {
		running.Go(func() { e.config.run(ctx, &running) })
	}
	<-ctx.Done()
	waitAtMost(&running, stopLimit)
	e.update(func() { e.stopped = true })
	return nil
}

// update runs edit under the lock, and then publishes and logs whatever has changed.
func (e *engine) update(edit func()) { e.editAndSync(edit, false) }

// updateAfterRead is update for the outcome of a read. A failed read is counted
// and goes to OnError each time, although it is logged only once.
func (e *engine) updateAfterRead(edit func()) *Snapshot { return e.editAndSync(edit, true) }

// refresh is update for when only the time or the handshakes have changed.
func (e *engine) refresh() { e.update(func() {}) }

func (e *engine) editAndSync(edit func(), afterRead bool) *Snapshot {
	e.mu.Lock()
	defer e.mu.Unlock()
	edit()
	own := e.sync(afterRead)
	current := e.current.Load()
	e.log.logChanges(current, own)
	return &current.snapshot
}

// sync works out the next state, and publishes it if it differs from the current
// one. It returns the provider's own result, without what its children report.
// afterRead is set if a read of the source is the cause.
func (e *engine) sync(afterRead bool) result {
	previous := e.current.Load()
	next := e.sumOfChildren() // A source has no children, so it starts from an empty state.
	now := next.clock.Now()

	own, recheck := e.config.decide(e.childResults(), now)
	next.Set = own.Set

	// The rest of the state is for people and metrics. It has no say in what is served.
	r := &report{now: now, conditions: slices.Clone(own.conditions), recheck: recheck}
	e.addCommonConditions(next, r) // These come from the watch and from handshakes.
	// Give each condition its Since, and pass a load error to OnError.
	own.conditions = e.recordConditions(r, next.unreported, afterRead)
	next.addReports(own)
	e.addOwnCounts(next)

	if change := compareStates(previous, next); change != noChange {
		e.recordChange(previous, next, change, now) // This sets ChangedAt, and counts a reload.
		e.publish(previous, next, change)
	}
	// Time alone can change the result, as when a renewal becomes valid.
	e.scheduleRefresh(next.clock, r.recheck)
	return own
}

// publish makes next the state that handshakes see, and wakes whoever follows the provider.
func (e *engine) publish(previous, next *state, change stateChange) {
	// A lookup is costly to build, and a new condition or count does not alter it.
	if change == reportChanged {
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
