package format

import (
	"cmp"
	"time"
)

const (
	// Backdate is how long before their issuance certificates become valid, and so
	// how wrong a replica's clock may be.
	Backdate = time.Hour
	// OverdueAfter is how late a step may be before that is reported.
	OverdueAfter = time.Minute
	// CertControllerLeafLifetime keeps a cert-controller that still runs from replacing
	// our certificate, as it does any with under 90 days left.
	CertControllerLeafLifetime = 365 * day

	// adoptionQuiet is how long an adopted CA is left in place. The replicas of its
	// old issuer need time to go, and cert-controller's replace any CA but their own.
	adoptionQuiet = day
	// kubeletSync is how long the kubelet may take to update a mounted Secret, with a margin.
	kubeletSync = 2 * time.Minute

	day = 24 * time.Hour
)

// Durations are the rotator's options of the same names.
type Durations struct {
	CALifetime, LeafLifetime time.Duration
	// Settle is how long an API server gets to notice a new bundle.
	Settle time.Duration
	// Overlap is how far a replica or a mount may lag.
	Overlap time.Duration
}

// WithDefaults fills in the durations that are zero.
func (d Durations) WithDefaults() Durations {
	d.CALifetime = cmp.Or(d.CALifetime, 365*day)
	d.LeafLifetime = cmp.Or(d.LeafLifetime, min(30*day, max(d.CALifetime/12, 3*time.Second)))
	d.Settle = cmp.Or(d.Settle, min(10*time.Second, d.CALifetime/30))
	d.Overlap = cmp.Or(d.Overlap, min(time.Hour, d.CALifetime/6))
	return d
}

// A Schedule says how long the waits of a rotation are, and when its steps are due.
type Schedule struct {
	Durations
	// HasExtras is set if there are extra certificates, which exist to be mounted.
	HasExtras bool
}

// PromotionWait is how long the staged CA is published before it signs.
func (c Schedule) PromotionWait(s *State, now time.Time) time.Duration {
	switch {
	case s.Emergency:
		return c.emergencyWait()
	case s.WillCrossSign(now):
		return c.Settle
	default:
		// Clients that mount ca.crt get it late, and no cross-certificate bridges the gap.
		return max(c.Settle, c.Overlap)
	}
}

// PruneWait is how long the previous CAs stay published after their last certificate was replaced.
func (c Schedule) PruneWait(s *State) time.Duration {
	if s.Emergency {
		return c.emergencyWait()
	}
	return c.Overlap
}

// Wait is that of the phase which s is in, if that is not steady.
func (c Schedule) Wait(s *State, now time.Time) time.Duration {
	if s.Next != nil {
		return c.PromotionWait(s, now)
	}
	return c.PruneWait(s)
}

// emergencyWait is as short as the clients allow. A pod that mounts an extra Secret
// would fail its calls if it were not given the time to get the new content.
func (c Schedule) emergencyWait() time.Duration {
	if !c.HasExtras {
		return c.Settle
	}
	return max(c.Settle, min(kubeletSync, c.Overlap))
}

// StagingTime is when the signer of s is due for a successor.
func (c Schedule) StagingTime(s *State) time.Time {
	signer := s.Signer.Cert()
	due := c.CARenewalTime(signer)
	quietUntil := s.AdoptedAt.Add(adoptionQuiet)
	canWait := signer.NotAfter.After(quietUntil.Add(day + c.Settle + c.Overlap))
	if s.AdoptedAt.IsZero() || !canWait {
		return due
	}
	return Later(due, quietUntil)
}

// Began returns when the newest CA of s was staged or adopted.
func (s *State) Began() time.Time {
	newest := cmp.Or(s.Next, s.Signer)
	return Later(IssuedAt(newest.Cert()), s.AdoptedAt)
}

// OverdueTime is when the phase of s should long be over. It goes by dates and not
// by a stopwatch, so that a replica that has just started can tell.
func (c Schedule) OverdueTime(s *State, now time.Time) time.Time {
	waits := c.Settle
	isBridged := s.Cross != nil
	if s.Next != nil {
		isBridged = s.WillCrossSign(now)
	}
	if s.Emergency {
		waits = c.emergencyWait()
	} else if !isBridged {
		waits += c.Overlap
	}
	if s.Next == nil {
		waits += c.PruneWait(s)
	}
	// A restart or a repaired bundle begins a wait again, which is no cause for alarm.
	return s.Began().Add(3*waits + OverdueAfter)
}
