package engine

import "slices"

// A change is how much two states differ to a handshake. Each includes those before it.
type change int

const (
	unchanged change = iota
	// changedRanking may alter the choice among the same certificates, or how it is made.
	changedRanking
	// changedContent has other certificates or CAs.
	changedContent
)

// contentChange compares certificates by pointer, since equal ones are never
// parsed twice. a may be nil.
func contentChange(a, b *state) change {
	if a == nil || !a.Trust.Same(b.Trust) || !slices.EqualFunc(a.Certs, b.Certs, sameTLS) {
		return changedContent
	}
	sameRank := func(x, y Cert) bool {
		return x.TLS == y.TLS && x.Priority == y.Priority && x.Usages() == y.Usages() && (x.Path == y.Path || x.Path.Dates == y.Path.Dates)
	}
	// The first handshake matters only to a sole certificate, and an index is costly.
	if a.sole != nil && a.asked != b.asked || !slices.EqualFunc(a.Certs, b.Certs, sameRank) {
		return changedRanking
	}
	return unchanged
}

func sameTLS(a, b Cert) bool { return a.TLS == b.TLS }

// sameReport compares what no handshake sees.
func sameReport(a, b *state) bool {
	sameCA := func(x, y Cert) bool { return x.Path.CA == y.Path.CA || x.Path.CA.Equal(y.Path.CA) }
	return a.snapshot.Counts == b.snapshot.Counts && a.CAOnly == b.CAOnly && slices.EqualFunc(a.Certs, b.Certs, sameCA) &&
		sameText(a.snapshot.LastWatchErr, b.snapshot.LastWatchErr) && sameText(a.NotReady, b.NotReady) &&
		slices.EqualFunc(a.Conditions, b.Conditions, SameCondition) && slices.EqualFunc(a.unreported, b.unreported, SameCondition) &&
		slices.Equal(a.Verdicts, b.Verdicts) && slices.EqualFunc(a.Rotations, b.Rotations, SameRotation)
}

// SameCondition says whether a and b say the same.
func SameCondition(a, b Condition) bool {
	return a.key() == b.key() && a.Message == b.Message && a.Since.Equal(b.Since)
}

// SameRotation says whether a and b say the same.
func SameRotation(a, b Rotation) bool {
	return a.Secret == b.Secret && a.Phase == b.Phase && a.Overdue == b.Overdue &&
		a.CANotAfter.Equal(b.CANotAfter) && slices.Equal(a.Targets, b.Targets)
}

func sameText(a, b error) bool {
	return (a == nil) == (b == nil) && (a == nil || a.Error() == b.Error())
}
