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

	"github.com/livecert/livecert/internal/serial"
)

// Options configures [New]. The zero value is ready to use.
//
// A panic in a hook, a logger or a [Source] is not recovered. It ends the
// program, or reaches the caller of Reload.
type Options struct {
	// Logger gets each change, and each distinct error once. If it is unset,
	// the logger in Start's context is used, or else slog's default.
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
	// Clock decides what is in date and times the retries. Nil means real time.
	Clock clock.Clock
}

// A Reloader is the [CertificateProvider] for a [Source].
type Reloader struct {
	publisher
	source Source
	opts   Options
	hook   serial.Queue
	// watchOnly is set for the targets of a Guard, which hold nothing to serve.
	watchOnly bool
	// look holds a pending request for a read.
	look chan struct{}
	// reloads counts the calls of Reload. With more than one, the program itself
	// keeps the provider current.
	reloads atomic.Int64

	// reading is a lock that allows one read at a time, so that an old read
	// cannot land last. It guards heldSince, and is needed to write parsed.
	reading   chan struct{}
	heldSince heldSince

	// The publisher's lock guards the rest.
	parsed *parsed
	// notes is the last content, without its pairs and CAs.
	notes   Content
	service service
	// readErr fails the whole of the last read, and justRead counts its outcome.
	readErr                error
	justRead               bool
	watchErr, lastWatchErr error
	counts                 Counts
}

var (
	errEmptyContent = errors.New("the source returned no certificate and no CA")
	errPairsGone    = errors.New("the source returned CAs but no certificate, although it had one before")
)

// New returns a provider for source. It has nothing to serve until Start or
// Reload has read the source.
func New(source Source, opts Options) (*Reloader, error) {
	if source == nil {
		return nil, errors.New("provider: source is nil")
	}
	if opts.WriteGrace < 0 {
		return nil, fmt.Errorf("provider: WriteGrace is negative (%s)", opts.WriteGrace)
	}
	if opts.Clock == nil {
		opts.Clock = clock.RealClock{}
	}
	r := &Reloader{
		source:  source,
		opts:    opts,
		look:    make(chan struct{}, 1),
		reading: make(chan struct{}, 1),
		parsed:  &parsed{},
	}
	_, r.watchOnly = source.(interface{ WatchOnly() })
	r.report.log = opts.Logger
	r.init(r)
	return r, nil
}

// Reload reads the source once, now, and returns what became
// [Snapshot.LoadErr]. It works with or without Start, and ignores WriteGrace.
func (r *Reloader) Reload(ctx context.Context) error {
	if r.reloads.Add(1) == 2 {
		r.update(func() {
			if errors.Is(r.watchErr, errNeverStarted) {
				r.watchErr = nil
			}
		})
	}
	result := r.read(ctx, 0)
	if result.retry {
		signal(r.look) // A running loop takes over the retries.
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

	next, newlyFailed, shrank := r.parsed, false, false
	missing := r.missingFrom(content)
	switch {
	case err != nil:
	case missing == nil:
		next = r.parsed.next(content)
		newlyFailed, shrank = next.newlyFailed, next.shrank
	case content.Problem != nil: // The source says why itself.
	case content.NotReady != nil || content.Rotation != nil:
		content.Problem = missing // The source's news is still published.
	default:
		err = missing
	}
	if err != nil {
		newlyFailed = failsAnew(r.Snapshot().LoadErr, err)
	}
	if wait := r.hold(newlyFailed, shrank, began, grace); wait > 0 {
		return readResult{heldFor: wait}
	}
	s := r.update(func() {
		if r.parsed, r.readErr, r.justRead = next, err, true; err == nil {
			r.notes = notesOf(content)
		}
	})
	return readResult{err: s.LoadErr, retry: err != nil || content.Problem != nil || len(next.errors()) > 0}
}

// missingFrom refuses content that would empty the service.
func (r *Reloader) missingFrom(content Content) error {
	switch {
	case len(content.Pairs)+len(content.CAs) == 0 && !r.watchOnly:
		return errEmptyContent
	case len(content.Pairs) == 0 && len(r.Snapshot().Certificates) > 0:
		return errPairsGone
	default:
		return nil
	}
}

// notesOf copies what the source may go on to modify.
func notesOf(content Content) Content {
	notes := Content{Problem: content.Problem, NotReady: content.NotReady, Warnings: slices.Clone(content.Warnings), Verdicts: slices.Clone(content.Verdicts)}
	if content.Rotation != nil {
		rotation := *content.Rotation
		rotation.Targets = slices.Clone(rotation.Targets)
		notes.Rotation = &rotation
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

func (r *Reloader) build(rev *review) (Snapshot, news) {
	rev.now = r.opts.Clock.Now()
	// A source with a Rotation has a schedule of its own, and reports on that.
	selfRenewing := r.notes.Rotation != nil
	held := r.service.admit(r.parsed, selfRenewing, rev)
	r.service.warn(selfRenewing, rev)

	next := Snapshot{
		Certificates: make([]Certificate, 0, len(r.service.slots)),
		CAs:          r.service.published.cas,
		CAOnly:       len(r.parsed.pairs) == 0 && len(r.parsed.bundles) > 0,
		LoadErr:      r.readErr, WatchErr: r.watchErr, LastWatchErr: r.lastWatchErr,
		Warnings: slices.Concat(rev.list(), r.notes.Warnings),
		Verdicts: r.notes.Verdicts, notReady: r.notes.NotReady, clock: r.opts.Clock,
	}
	for _, slot := range r.service.slots {
		if cert := slot.serving; cert.TLS != nil {
			cert.standing.Unready, cert.log = r.notes.NotReady != nil, r.opts.Logger
			next.Certificates = append(next.Certificates, cert)
		}
	}
	if selfRenewing {
		next.Rotations = []Rotation{*r.notes.Rotation}
	}
	if r.readErr == nil {
		next.LoadErr = joinErrors(slices.Concat([]error{r.notes.Problem}, r.parsed.errors(), held)...)
	}
	if r.justRead && next.LoadErr != nil {
		r.counts.LoadErrors++
		r.callHook(next.LoadErr)
	}
	r.justRead = false
	if previous := r.Snapshot(); previous != nil {
		if next.ChangedAt = previous.ChangedAt; changeBetween(previous, &next) == changedContent {
			next.ChangedAt = rev.now
			r.counts.Reloads++
		}
	}
	next.Counts = r.counts
	return next, news{loadErr: next.LoadErr, watchErr: next.WatchErr, warnings: next.Warnings, cas: next.CAs, watchOnly: r.watchOnly}
}

func (r *Reloader) checkStarted() (current bool) {
	r.update(func() {
		if current = r.started.Load() || r.reloads.Load() > 1; !current && r.watchErr == nil {
			r.setWatchErr(errNeverStarted)
		}
	})
	return current
}

// setWatchErr needs the publisher's lock.
func (r *Reloader) setWatchErr(err error) {
	if r.watchErr = err; err != nil {
		r.lastWatchErr = err
		r.counts.addWatchError(err)
		r.callHook(err)
	}
}

func (r *Reloader) callHook(err error) {
	if r.opts.OnError != nil {
		r.hook.Add(func() { r.opts.OnError(err) })
	}
}
