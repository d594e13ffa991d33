package provider

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/utils/clock"

	"github.com/livecert/livecert/internal/engine"
	"github.com/livecert/livecert/provider/internal/service"
)

// Options configures [New]. The zero value is ready to use.
//
// A panic in a hook, a logger or a [Source] is not recovered. It ends the
// program, or reaches the caller of Reload.
type Options struct {
	// Logger gets each change, and each condition when it appears and when it
	// clears. If it is unset, the logger in Start's context is used, or else slog's default.
	// logr.Discard() counts as unset; for silence, wrap [log/slog.DiscardHandler].
	Logger logr.Logger
	// OnError, if set, gets every load and watch error, in order. It runs
	// outside every lock and cannot delay a reload. If it falls more than 1,024
	// errors behind, it misses the oldest.
	OnError func(error)
	// OnRead, if set, runs after every read, changed or not, with the error
	// that the read reported. The next read waits for it, so it must be quick
	// and must not call Reload.
	OnRead func(error)
	// WriteGrace is for sources that are written in steps, as files are.
	// Content that newly fails to load, or whose chain or bundle got shorter,
	// may be half written, and is not believed until this long has passed.
	// Zero believes it at once.
	WriteGrace time.Duration
	// MaxRetry is for sources whose reads are costly, as when each one issues a
	// certificate. While there is something good to serve, the pause after a failed
	// read then doubles from 10 seconds up to this. Zero retries within 10 seconds.
	MaxRetry time.Duration
	// Clock decides what is in date and times the retries. Nil means real time.
	Clock clock.Clock
}

// A Reloader is the [CertificateProvider] for a [Source].
type Reloader struct {
	*serving
	engine *engine.Engine
	source Source
	opts   Options
	// look holds a pending request for a read.
	look chan struct{}
	// reloads counts the calls of Reload. With more than one, the program itself
	// keeps the provider current.
	reloads atomic.Int64

	// reading is a lock that allows one read at a time, so that an old read
	// cannot land last. It guards heldSince and failing, and is needed to write parsed.
	reading   chan struct{}
	heldSince heldSince
	// failing is set if the last read failed as a whole.
	failing bool

	// The engine's lock guards the rest.
	parsed *service.Parsed
	// notes is what the source said besides its pairs and CAs.
	notes engine.Result
	// readErr fails the whole of the last read.
	readErr error
	service service.Service
}

// serving lets Reloader embed the type without exporting a field.
type serving = engine.Serving

var (
	errEmptyContent = engine.Because(ReasonInvalidContent, errors.New("the source returned no certificate and no CA"))
	errPairsGone    = engine.Because(ReasonInvalidContent, errors.New("the source returned CAs but no certificate, although it had one before"))
)

// New returns a provider for source. It has nothing to serve until Start or
// Reload has read the source.
func New(source Source, opts Options) (*Reloader, error) {
	switch {
	case source == nil:
		return nil, errors.New("provider: source is nil")
	case opts.WriteGrace < 0:
		return nil, fmt.Errorf("provider: WriteGrace is negative (%s)", opts.WriteGrace)
	case opts.MaxRetry < 0:
		return nil, fmt.Errorf("provider: MaxRetry is negative (%s)", opts.MaxRetry)
	}
	if opts.Clock == nil {
		opts.Clock = clock.RealClock{}
	}
	r := &Reloader{source: source, opts: opts, look: make(chan struct{}, 1), reading: make(chan struct{}, 1), parsed: &service.Parsed{}}
	r.engine = engine.New(engine.Config{Step: r.step, Run: r.run, Logger: opts.Logger, OnError: opts.OnError, Clock: opts.Clock})
	r.serving = &r.engine.Serving
	return r, nil
}

// Start watches the source and reads it after every change, until ctx ends.
// It then returns nil, and the last certificates stay in service.
func (r *Reloader) Start(ctx context.Context) error { return r.engine.Start(ctx) }

// Reload reads the source once, now, and returns what became the snapshot's
// LoadErr. It works with or without Start, and ignores WriteGrace.
func (r *Reloader) Reload(ctx context.Context) error {
	if r.reloads.Add(1) == 2 {
		r.engine.KeptByHand()
	}
	result := r.read(ctx, 0)
	if result.retry {
		engine.Signal(r.look) // A running loop takes over the retries.
	}
	return result.err
}

type readResult struct {
	err error
	// retry is not set for a renewal that is held back. It enters by itself, and
	// a source that issues on every read would replace it before it could.
	retry bool
	// heldFor is what remains of the grace, if the content was not believed.
	heldFor time.Duration
}

func (r *Reloader) read(ctx context.Context, grace time.Duration) (result readResult) {
	select {
	case r.reading <- struct{}{}:
		defer func() { <-r.reading }()
	case <-ctx.Done():
		return readResult{err: ctx.Err(), retry: true}
	}
	began := r.opts.Clock.Now()
	content, err := r.source.Load(ctx)
	if ctx.Err() != nil {
		// Being told to stop is not the source's failure.
		return readResult{err: ctx.Err(), retry: true}
	}
	if r.opts.OnRead != nil {
		defer func() { r.opts.OnRead(result.err) }()
	}

	loaded, next, notes := err == nil, r.parsed, notesOf(content)
	if loaded {
		next, err = r.parse(content)
	}
	explained := slices.ContainsFunc(notes.Conditions, engine.Failed)
	if loaded && explained {
		err = nil // The source says itself why something is missing.
	}
	newlyFailed := err != nil && !r.failing || next != r.parsed && next.NewlyFailed
	if wait := r.hold(newlyFailed, next != r.parsed && next.Shrank, began, grace); wait > 0 {
		return readResult{heldFor: wait}
	}
	r.failing = err != nil
	s := r.engine.Loaded(func() {
		if r.parsed, r.readErr = next, err; loaded {
			r.notes = notes
		}
	})
	return readResult{err: s.LoadErr, retry: err != nil || explained || len(next.Failures()) > 0}
}

// parse keeps what is in service if content would empty it, and then returns an error too.
func (r *Reloader) parse(content Content) (_ *service.Parsed, missing error) {
	switch {
	case len(content.Pairs)+len(content.CAs) == 0:
		return r.parsed, errEmptyContent
	case len(content.Pairs) == 0 && r.parsed.HasCertificate():
		missing = errPairsGone
	}
	pairs, bundles := make([]service.Pair, len(content.Pairs)), make([]service.Bundle, len(content.CAs))
	for i, pair := range content.Pairs {
		pairs[i] = service.Pair{Cert: pair.Cert.plain(), Key: pair.Key.plain()}
	}
	for i, blob := range content.CAs {
		bundles[i] = blob.bundle()
	}
	return r.parsed.Next(pairs, bundles), missing
}

// notesOf copies what the source may go on to modify.
func notesOf(content Content) engine.Result {
	notes := engine.Result{NotReady: content.NotReady, Verdicts: slices.Clone(content.Verdicts)}
	if content.Problem != nil {
		notes.Conditions = []Condition{engine.Failure(ReasonSourceProblem, engine.WholeSource, content.Problem)}
	}
	notes.Conditions = slices.Concat(notes.Conditions, content.Conditions, engine.Unnamed(content.Warnings))
	if content.Rotation != nil {
		notes.Rotations = []Rotation{*content.Rotation}
		notes.Rotations[0].Targets = slices.Clone(content.Rotation.Targets)
	}
	return notes
}

// heldSince times the two signs of a write in progress apart, so that waiting
// for a certificate after its key does not use up the grace of a pause in its chain.
type heldSince struct{ failing, shorter time.Time }

// hold returns how much longer content that looks half written is ignored. The
// content may be as old as began, however long the read then took.
func (r *Reloader) hold(newlyFailed, shrank bool, began time.Time, grace time.Duration) time.Duration {
	if (newlyFailed || shrank) && grace > 0 {
		since := &r.heldSince.shorter
		if newlyFailed {
			since = &r.heldSince.failing
		}
		if since.IsZero() {
			*since = r.opts.Clock.Now()
		}
		if wait := grace - began.Sub(*since); wait > 0 {
			return min(wait, grace)
		}
	}
	r.heldSince = heldSince{}
	return 0
}

func (r *Reloader) step(_ []*engine.Result, now time.Time) (engine.Result, time.Time) {
	next, again := r.service.Step(r.parsed, len(r.notes.Rotations) > 0, now)
	next.NotReady, next.Rotations, next.Verdicts = r.notes.NotReady, r.notes.Rotations, r.notes.Verdicts
	for i := range next.Certs {
		next.Certs[i].Priority.Unready = next.NotReady != nil
	}
	var failure []Condition
	if r.readErr != nil {
		failure = []Condition{engine.Failure(ReasonReadFailed, engine.WholeSource, r.readErr)}
	}
	next.Conditions = slices.Concat(failure, r.notes.Conditions, next.Conditions)
	return next, again
}
