package provider

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/utils/clock"

	"github.com/livecert/livecert/internal/engine/serving"
)

// A Reloader is the [CertificateProvider] for a [Source].
type Reloader struct {
	// engine calls decide after every read, and serves the result.
	engine
	source Source
	opts   Options
	// readRequests holds at most one request, so that a burst of changes is one read.
	readRequests chan struct{}
	reloadCalls  atomic.Int64

	// readLock allows one read at a time, so that an old read cannot land last.
	// It is a channel so that a caller can stop waiting. It guards grace.
	readLock chan struct{}
	grace    writeGrace

	// The engine's lock guards the rest. Only a read writes parsed and status, so the
	// holder of readLock may look at them without that lock.
	parsed *parsedContent
	// readErr is why the last read failed as a whole.
	readErr error
	// status is the rest of the last Content: its conditions, readiness and rotation.
	status    result
	inService inService
}

// New returns a provider for source. It has nothing to serve until Start or
// Reload has read the source.
func New(source Source, opts Options) (*Reloader, error) {
	if source == nil {
		return nil, errors.New("provider: source is nil")
	}
	if err := opts.validate(); err != nil {
		return nil, err
	}
	if opts.Clock == nil {
		opts.Clock = clock.RealClock{}
	}
	r := &Reloader{
		source:       source,
		opts:         opts,
		readRequests: make(chan struct{}, 1),
		readLock:     make(chan struct{}, 1),
		grace:        writeGrace{clock: opts.Clock},
		parsed:       &parsedContent{},
	}
	r.init(engineConfig{decide: r.decide, run: r.run, logger: opts.Logger, onError: opts.OnError, clock: opts.Clock})
	return r, nil
}

// Reload reads the source once, now, and returns what became the snapshot's
// LoadErr. It works with or without Start, and ignores WriteGrace.
func (r *Reloader) Reload(ctx context.Context) error {
	// Constructors call Reload once. A second call shows that the program keeps
	// the provider current itself, so it need not be warned about Start.
	if r.reloadCalls.Add(1) == 2 {
		r.update(func() { r.reloadedByHand = true })
	}
	outcome := r.read(ctx, 0)
	if outcome.retry {
		serving.Signal(r.readRequests) // A running loop takes over the retries.
	}
	return outcome.err
}

// A readOutcome tells the loop when to read again.
type readOutcome struct {
	err error
	// retry is set if something failed to load. A renewal that is held back is not
	// retried, because a source that issues on every read would keep replacing it.
	retry bool
	// graceLeft is set if the content looked half written, and was ignored.
	graceLeft time.Duration
}

// read loads and parses the source, and hands the result to the engine.
func (r *Reloader) read(ctx context.Context, grace time.Duration) readOutcome {
	select {
	case r.readLock <- struct{}{}:
		defer func() { <-r.readLock }()
	case <-ctx.Done():
		return readOutcome{err: ctx.Err(), retry: true}
	}
	began := r.opts.Clock.Now()
	content, loadErr := r.source.Load(ctx)
	if ctx.Err() != nil {
		// Being told to stop is not the source's failure.
		return readOutcome{err: ctx.Err(), retry: true}
	}
	outcome := r.apply(content, loadErr, began, grace)
	if r.opts.OnRead != nil {
		r.opts.OnRead(outcome.err)
	}
	return outcome
}

// apply parses what Load returned, and has the engine decide again. If Load
// failed, the content of the last read stays.
func (r *Reloader) apply(content Content, loadErr error, began time.Time, grace time.Duration) readOutcome {
	parsed := r.parsed
	status := r.status
	readErr := loadErr
	sourceReportsError := false
	if loadErr == nil {
		parsed, readErr = r.parsed.next(content)
		status = statusOf(content)
		sourceReportsError = slices.ContainsFunc(status.conditions, isLoadError)
	}
	if sourceReportsError {
		// The only error of next is that content is missing, and the source's own says why.
		readErr = nil
	}
	// Content that newly fails, or got shorter, may be half written. It is ignored
	// until the grace has passed, when the loop reads again.
	if left := r.grace.check(r.parsed, parsed, readErr, began, grace); left > 0 {
		return readOutcome{graceLeft: left}
	}
	snapshot := r.updateAfterRead(func() {
		r.parsed = parsed
		r.status = status
		r.readErr = readErr
	})
	retry := readErr != nil || sourceReportsError || len(parsed.failures()) > 0
	return readOutcome{err: snapshot.LoadErr, retry: retry}
}

// decide works out what is in service, and what to report, from the last read.
// It is the Reloader's [decideFunc], and ignores the children, since it has none.
func (r *Reloader) decide(_ []*result, now time.Time) (result, time.Time) {
	report := &report{now: now}
	// A source that manages its own CA renews by its own schedule, and reports on that.
	ownSchedule := len(r.status.rotations) > 0
	set := r.inService.update(r.parsed, ownSchedule, report)
	// Warn of the certificates that have expired, or soon will.
	report.addDates(set.Certs, nil)
	if ownSchedule {
		report.dropRenewalWarnings()
	}

	// The result has the certificates, then the source's conditions, and then ours.
	decided := r.status.with(set)
	if r.readErr != nil {
		decided.conditions = slices.Insert(decided.conditions, 0, loadError(ReasonReadFailed, serving.WholeSource, r.readErr))
	}
	decided.conditions = append(decided.conditions, report.conditions...)
	return decided, report.recheck
}
