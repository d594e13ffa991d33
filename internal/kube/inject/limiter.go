package inject

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/livecert/livecert/internal/backoff"
	"github.com/livecert/livecert/internal/kube/target"
)

// ErrFight is wrapped by the error of an object whose writes do not last.
var ErrFight = errors.New("another writer keeps undoing our writes")

const (
	firstRetry = 100 * time.Millisecond
	maxRetry   = 2 * time.Second
	// maxAttempts bounds the writes to one object per second, whatever their cause.
	maxAttempts = 20

	// Between two steps of a rotation, an object gets repairBurst accepted
	// writes, then one per repairInterval. That still repairs within a second.
	repairBurst    = 5
	repairInterval = 700 * time.Millisecond
	// minFightReport is the least that a fight is reported for after its last sign.
	minFightReport = 5 * time.Second
	// A fight too slow to be throttled, as with a GitOps tool or when the replicas
	// take turns, shows as slowFightRepairs repairs within slowFightWindow.
	slowFightRepairs = 8
	slowFightWindow  = 2 * time.Hour

	// maxLostRaces is how many races in a row may be lost to others unreported.
	maxLostRaces = 10
	// maxCacheLag is how long the cause of a conflict may take to reach a watch.
	maxCacheLag = 5 * time.Second
)

// A limiter spaces out the writes to one object, and says why they fail.
type limiter struct {
	// next waits in queue, if that is set.
	next  Write
	queue *queue

	writing bool
	// began is when the last write did.
	began time.Time

	attempts, repairs *rate.Limiter
	// version is what the last write was conditional on.
	version string
	retry   backoff.Delay
	retryAt time.Time

	failure error
	// conflictSince is when writes on that version began to meet conflicts.
	conflictSince time.Time
	lostRaces     int
	// repairedAt has the times of the latest repairs.
	repairedAt []time.Time
	fightUntil time.Time
	// rivals and lastWriter are those of the last write, from before it took over.
	rivals     []string
	lastWriter string
}

func newLimiter() *limiter {
	l := &limiter{attempts: rate.NewLimiter(maxAttempts, maxAttempts), retry: backoff.Delay{First: firstRetry, Max: maxRetry}}
	l.forgetFight()
	return l
}

func (l *limiter) forgetFight() {
	l.repairs = rate.NewLimiter(rate.Every(repairInterval), repairBurst)
	l.repairedAt, l.fightUntil, l.lostRaces = nil, time.Time{}, 0
}

// wait says how long to hold back a write that is needed. One that repeats the
// last waits, even if that was accepted: the caller has yet to see its result.
func (l *limiter) wait(version string, now time.Time) time.Duration {
	isRetry := l.failure != nil || version == l.version
	switch {
	case l.repairs.TokensAt(now) < 1:
		l.reportFight(now.Add(minFightReport))
		return recheckInterval
	case l.attempts.TokensAt(now) < 1:
		return recheckInterval
	case isRetry && now.Before(l.retryAt):
		return max(recheckInterval, l.retryAt.Sub(now))
	default:
		return 0
	}
}

func (l *limiter) withdraw() { l.next, l.queue = Write{}, nil }

func (l *limiter) begin(write Write, now time.Time) {
	if write.Version != l.version {
		// To lose to another replica, or another server in the same bundle, is no fight.
		if !l.conflictSince.IsZero() && write.LastWriter != target.FieldManager {
			l.lostRaces, l.lastWriter = l.lostRaces+1, write.LastWriter
		}
		l.version, l.conflictSince = write.Version, time.Time{}
		if l.failure == nil {
			l.retry.Reset()
		}
	}
	l.writing, l.began = true, now
	l.attempts.AllowN(now, 1)
}

func (l *limiter) end(write Write, err error, now time.Time) {
	l.writing, l.retryAt = false, now.Add(l.retry.Next())
	if write.BestEffort && err != nil {
		l.failure = nil // Whatever failed before is no longer needed.
		return
	}
	lostRace := errors.Is(err, target.ErrChanged)
	if err == nil || lostRace && l.failure == nil {
		l.retryAt = now.Add(maxCacheLag) // A newer version is on its way.
	}
	isConflict := lostRace || apierrors.IsConflict(err) || apierrors.IsNotFound(err) || apierrors.IsAlreadyExists(err)
	if !isConflict {
		l.conflictSince = time.Time{}
	} else if l.conflictSince.IsZero() {
		l.conflictSince = now
	}
	// A lost race says nothing about whether writes work. But a webhook or a
	// proxy can answer with the same codes, and then no newer version turns up.
	if lostRace || isConflict && now.Sub(l.conflictSince) < maxCacheLag {
		return
	}
	l.failure, l.lostRaces = err, 0
	if err == nil {
		l.repairs.AllowN(now, 1)
		if !write.Routine {
			l.rivals = write.Rivals
			l.countRepair(now)
		}
	}
}

func (l *limiter) countRepair(now time.Time) {
	l.repairedAt = append(l.repairedAt[max(0, len(l.repairedAt)+1-slowFightRepairs):], now)
	if span := now.Sub(l.repairedAt[0]); len(l.repairedAt) == slowFightRepairs && span < slowFightWindow {
		l.reportFight(now.Add(max(minFightReport, 3*span/slowFightRepairs))) // Until a few rounds have failed to come.
	}
}

func (l *limiter) reportFight(until time.Time) {
	if until.After(l.fightUntil) {
		l.fightUntil = until
	}
}

// idle notes that the object needs no write, whatever became of the last one.
func (l *limiter) idle() {
	l.withdraw()
	l.failure, l.lostRaces, l.conflictSince, l.retryAt = nil, 0, time.Time{}, time.Time{}
	l.retry.Reset()
}

func (l *limiter) err(now time.Time) error {
	switch {
	case l.failure != nil:
		return l.failure
	case l.lostRaces >= maxLostRaces && l.lastWriter != "":
		return fmt.Errorf("%w, by changing the object before they land: the last to write it was the field manager %q", ErrFight, l.lastWriter)
	case l.lostRaces >= maxLostRaces:
		return fmt.Errorf("%w, by changing the object before they land", ErrFight)
	case !now.Before(l.fightUntil):
		return nil
	case len(l.rivals) > 0:
		names := slices.Compact(slices.Sorted(slices.Values(l.rivals)))
		return fmt.Errorf("%w: the field manager %s", ErrFight, strings.Trim(fmt.Sprintf("%q", names), "[]"))
	default:
		return fmt.Errorf("%w: no other field manager owns the field, as when a writer removes it, so only the audit log has its name", ErrFight)
	}
}
