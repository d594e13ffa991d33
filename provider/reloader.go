package provider

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/utils/clock"
)

// Options configures [New]. The zero value is ready to use.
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
	serving
	source Source
	opts   Options
	report *reporter

	started atomic.Bool
	// look holds a pending request for a read, so that bursts coalesce.
	look chan struct{}

	// reading is a lock that allows one read at a time, so that an old read
	// cannot land last. It guards the fields below it.
	reading   chan struct{}
	parsed    *parsed
	heldSince heldSince

	// publishing makes each change to the snapshot build on the one before,
	// and be reported in the same order.
	publishing sync.Mutex
}

var errEmptyContent = errors.New("the source returned no certificate and no CA")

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
		report:  newReporter(opts.Logger, opts.OnError),
		look:    make(chan struct{}, 1),
		reading: make(chan struct{}, 1),
		parsed:  &parsed{},
	}
	r.publish(Snapshot{clock: opts.Clock})
	return r, nil
}

// Reload reads the source once, now, and returns what became
// [Snapshot.LoadErr]. It works with or without Start, and ignores WriteGrace.
func (r *Reloader) Reload(ctx context.Context) error {
	err := r.read(ctx, 0).err
	if err != nil {
		r.lookAgain() // A running loop takes over the retries.
	}
	return err
}

type readResult struct {
	err error
	// heldFor is what remains of the grace, if the content was not believed.
	heldFor time.Duration
}

func (r *Reloader) read(ctx context.Context, grace time.Duration) (result readResult) {
	select {
	case r.reading <- struct{}{}:
		defer func() { <-r.reading }()
	case <-ctx.Done():
		return readResult{err: ctx.Err()}
	}
	began := r.opts.Clock.Now()
	content, err := r.source.Load(ctx)
	if ctx.Err() != nil {
		// Being told to stop is not the source's failure.
		return readResult{err: ctx.Err()}
	}
	if r.opts.OnRead != nil {
		defer func() { r.opts.OnRead(result.err) }()
	}

	listsSomething := len(content.Pairs)+len(content.CAs) > 0
	if err == nil && !listsSomething && content.Problem == nil {
		if content.NotReady == nil && content.Rotation == nil {
			err = errEmptyContent
		} else {
			content.Problem = errEmptyContent // The source's news is still published.
		}
	}
	next, loadErr := r.parsed, err
	var newlyFailed, shrank bool
	switch {
	case err != nil:
		newlyFailed = failsAnew(r.Snapshot().LoadErr, err)
	case listsSomething:
		next = r.parsed.next(content)
		loadErr = joinErrors(append(next.errors(), content.Problem)...)
		newlyFailed, shrank = next.newlyFailed, next.shrank
	default:
		loadErr = content.Problem
	}

	if wait := r.hold(newlyFailed, shrank, began, grace); wait > 0 {
		return readResult{heldFor: wait}
	}
	r.parsed = next
	if err != nil {
		r.failRead(err)
	} else {
		r.publishContent(content, loadErr)
	}
	return readResult{err: loadErr}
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

func (r *Reloader) publishContent(content Content, loadErr error) {
	now := r.opts.Clock.Now()
	r.update(r.report.read, func(s *Snapshot) bool {
		old := *s
		s.Certificates, s.notReady = r.parsed.certificates(content.NotReady != nil), content.NotReady
		s.CAs = r.parsed.cas
		s.caOnly = len(r.parsed.pairs) == 0 && len(r.parsed.bundles) > 0
		s.Warnings = append(r.parsed.warnings(now), content.Warnings...)
		s.Rotations, s.Verdicts = nil, slices.Clone(content.Verdicts)
		if content.Rotation != nil {
			s.Rotations = []Rotation{*content.Rotation}
			s.Rotations[0].Targets = slices.Clone(content.Rotation.Targets)
		}
		if s.LoadErr = loadErr; loadErr != nil {
			s.Counts.LoadErrors++
		}
		if !sameContent(&old, s) {
			s.ChangedAt = now
			s.Counts.Reloads++
		}
		return s.Counts != old.Counts || old.LoadErr != nil || old.caOnly != s.caOnly ||
			errorText(old.notReady) != errorText(s.notReady) ||
			!sameCertificates(old.Certificates, s.Certificates) ||
			!slices.Equal(old.Warnings, s.Warnings) || !slices.Equal(old.Verdicts, s.Verdicts) ||
			!slices.EqualFunc(old.Rotations, s.Rotations, sameRotation)
	})
}

func (r *Reloader) failRead(err error) {
	r.update(r.report.read, func(s *Snapshot) bool {
		s.LoadErr = err
		s.Counts.LoadErrors++
		return true
	})
}

// update publishes and reports an edited copy of the snapshot, if edit says
// that it differs.
func (r *Reloader) update(report func(before, after *Snapshot), edit func(*Snapshot) bool) {
	r.publishing.Lock()
	defer r.publishing.Unlock()
	before := r.Snapshot()
	if next := *before; edit(&next) {
		r.publish(next)
		report(before, r.Snapshot())
	}
}

func (r *Reloader) lookAgain() {
	select {
	case r.look <- struct{}{}:
	default:
	}
}

func sameRotation(a, b Rotation) bool {
	return a.Secret == b.Secret && a.Phase == b.Phase && a.Overdue == b.Overdue && a.CANotAfter.Equal(b.CANotAfter) && slices.Equal(a.Targets, b.Targets)
}
