package provider

import "slices"

// A change is how much two snapshots differ. Each includes those before it.
type change int

const (
	unchanged change = iota
	// changedReport is a difference that no handshake sees.
	changedReport
	// changedRanking may alter the choice among the same certificates.
	changedRanking
	// changedContent has other certificates or CAs.
	changedContent
)

// changeBetween is the one answer to "did it change?". Certificates and CAs
// compare by pointer, since equal ones are never parsed twice. a may be nil.
func changeBetween(a, b *Snapshot) change {
	if a == nil || len(a.Certificates) != len(b.Certificates) || !slices.Equal(a.CAs, b.CAs) {
		return changedContent
	}
	result := unchanged
	for i := range a.Certificates {
		x, y := &a.Certificates[i], &b.Certificates[i]
		if x.TLS != y.TLS {
			return changedContent
		}
		if x.standing != y.standing || x.path != y.path && x.path.Dates != y.path.Dates {
			result = changedRanking
		}
	}
	if a.Counts != b.Counts || a.CAOnly != b.CAOnly ||
		!sameText(a.LoadErr, b.LoadErr) || !sameText(a.WatchErr, b.WatchErr) ||
		!sameText(a.LastWatchErr, b.LastWatchErr) || !sameText(a.notReady, b.notReady) ||
		!slices.Equal(a.Warnings, b.Warnings) || !slices.Equal(a.Verdicts, b.Verdicts) ||
		!slices.EqualFunc(a.Rotations, b.Rotations, sameRotation) {
		return max(result, changedReport)
	}
	return result
}

func sameRotation(a, b Rotation) bool {
	return a.Secret == b.Secret && a.Phase == b.Phase && a.Overdue == b.Overdue &&
		a.CANotAfter.Equal(b.CANotAfter) && slices.Equal(a.Targets, b.Targets)
}

func sameText(a, b error) bool { return errorText(a) == errorText(b) }
