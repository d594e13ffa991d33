package rotation

import (
	"crypto/x509"
	"slices"
	"time"

	"github.com/livecert/livecert/internal/pki/trust"
)

// longestSleep bounds the time between decisions, because timers stop while a
// machine is suspended and do not follow a wall clock that is stepped.
const longestSleep = time.Minute

// requeueAfter returns how soon the passing of time alone could change the plan.
func (d *decision) requeueAfter() time.Duration {
	after := longestSleep
	consider := func(remaining time.Duration) {
		if remaining > 0 {
			after = min(after, remaining)
		}
	}
	if !d.memory.blind {
		for f, held := range d.memory.held {
			for _, wait := range d.waitsOn(f.kind) {
				consider(wait - held)
			}
		}
		consider(d.memory.opensIn)
	}
	for _, date := range d.dates() {
		consider(date.Sub(d.now.Wall))
	}
	return after
}

func (d *decision) waitsOn(kind factKind) []time.Duration {
	switch kind {
	case secretLost:
		return []time.Duration{deletionPause, adoptedRestoreWait, restoreWait}
	case extraAbsent:
		return []time.Duration{deletionPause}
	case secretUnchanged:
		return []time.Duration{ledgerPause}
	case targetsVerify:
		return []time.Duration{d.Settle}
	case nameMissing:
		return []time.Duration{min(d.Settle, d.Overlap/2)}
	case caDropped:
		return []time.Duration{trust.Grace}
	case orphanSuperseded:
		return []time.Duration{d.Overlap + d.Settle}
	default:
		return []time.Duration{d.Settle, d.emergencyWait(), d.Overlap, d.Settle + overdue, d.emergencyWait() + overdue, d.Overlap + overdue}
	}
}

func (d *decision) dates() []time.Time {
	certs := slices.Concat(d.targetCAs, certOf(d.memory.served.Leaf), certOf(d.view.Main.Leaf), d.view.Main.CAs)
	leaves := certOf(d.view.Main.Leaf)
	for _, extra := range d.view.Extras {
		leaves = append(leaves, certOf(extra.Leaf)...)
	}
	dates := []time.Time{trust.NextChange(slices.Concat(certs, leaves), d.now.Wall), d.memory.verdicts.Again()}
	s := d.knownState()
	if s == nil {
		return dates
	}
	_, due := d.schedule(s)
	old := s.expiring()
	lastChance := max(time.Second, min(d.Settle+d.Overlap, life(old)/10))
	dates = append(dates, due.Add(time.Nanosecond), s.AdoptedAt.Add(adoptionQuiet),
		old.NotAfter.Add(-lastChance), old.NotAfter.Add(-lastChance/2), old.NotAfter.Add(time.Nanosecond-2*d.Settle))
	for _, ca := range slices.Concat[[]*x509.Certificate](certOf(s.Signer), certOf(s.Next)) {
		dates = append(dates, renewalTime(ca, d.CALifetime))
		for _, leaf := range leaves {
			dates = append(dates, renewalTime(leaf, d.leafLifetime(ca)))
		}
	}
	return dates
}
