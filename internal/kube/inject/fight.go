package inject

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/livecert/livecert/internal/kube/target"
)

const (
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
)

// A fight tracks the signs that another writer keeps undoing our writes to one
// object, or keeps changing it before they land.
type fight struct {
	repairs *rate.Limiter
	// repairedAt has the times of the latest repairs.
	repairedAt  []time.Time
	reportUntil time.Time
	// rivals are the field managers whose fields the last repair overwrote.
	rivals []string

	// lostRaces counts the races lost in a row, and lastWinner won the last of them.
	lostRaces  int
	lastWinner string
}

func newFight() fight {
	return fight{repairs: rate.NewLimiter(rate.Every(repairInterval), repairBurst)}
}

func (f *fight) isThrottled(now time.Time) bool { return f.repairs.TokensAt(now) < 1 }

func (f *fight) isStarved() bool { return f.lostRaces >= maxLostRaces }

// recordLostRace ignores a race lost to livecert. The winner was then another replica,
// or another server that shares the bundle, and neither fights us.
func (f *fight) recordLostRace(winner string) {
	if winner != target.FieldManager {
		f.lostRaces++
		f.lastWinner = winner
	}
}

func (f *fight) recordAccepted(write Write, now time.Time) {
	f.lostRaces = 0
	f.repairs.AllowN(now, 1)
	if write.Routine {
		return
	}
	f.rivals = write.Rivals
	f.repairedAt = append(f.repairedAt, now)
	if len(f.repairedAt) > slowFightRepairs {
		f.repairedAt = f.repairedAt[1:]
	}
	span := now.Sub(f.repairedAt[0])
	if len(f.repairedAt) == slowFightRepairs && span < slowFightWindow {
		// The fight counts as over once about three of its rounds have failed to come.
		round := span / slowFightRepairs
		f.extendReport(now.Add(max(minFightReport, 3*round)))
	}
}

func (f *fight) extendReport(until time.Time) {
	if until.After(f.reportUntil) {
		f.reportUntil = until
	}
}

// err wraps target.ErrFight while there is a fight, and is nil otherwise.
func (f *fight) err(now time.Time) error {
	switch {
	case f.isStarved() && f.lastWinner != "":
		return fmt.Errorf("%w, by changing the object before they land: the last to write it was the field manager %q", target.ErrFight, f.lastWinner)
	case f.isStarved():
		return fmt.Errorf("%w, by changing the object before they land", target.ErrFight)
	case !now.Before(f.reportUntil):
		return nil
	case len(f.rivals) > 0:
		names := slices.Compact(slices.Sorted(slices.Values(f.rivals)))
		return fmt.Errorf("%w: the field manager %s", target.ErrFight, strings.Trim(fmt.Sprintf("%q", names), "[]"))
	default:
		return fmt.Errorf("%w: no other field manager owns the field, as when a writer removes it, so only the audit log has its name", target.ErrFight)
	}
}
