package format

import (
	"crypto/x509"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/provider"
)

// ErrDamaged is for a Secret whose record and keys disagree.
var ErrDamaged = errors.New("its record and its keys disagree; a running replica restores it")

// An Inspection is the CA's Secret as a replica reads it, for a reader who lacks the
// replicas' options.
type Inspection struct {
	*State
	// Since is when the phase began. It is zero if the Secret does not tell.
	Since time.Time
	// Settle and Overlap are those of the replica that wrote last. During an
	// emergency, Settle is the length of each of its waits.
	Settle, Overlap time.Duration
	// Assumed is set if that replica did not note them, so that they are the defaults.
	Assumed bool
	// Pending are the annotations whose requests no replica has taken up.
	Pending []string
	// Rotation is the CA's next step.
	Rotation Due
	// Renewal is the leaf's. It is zero if there is no signer or no leaf.
	Renewal Due

	naming Naming
}

// Due says when a step comes if nothing holds it up, and when it is overdue.
type Due struct{ At, Overdue time.Time }

// Inspect fails, with the cause, unless a rotator keeps its CA in object.
func Inspect(object *corev1.Secret, now time.Time) (*Inspection, error) {
	secret := Read(object)
	if err := secret.checkManaged(); err != nil {
		return nil, err
	}
	s := secret.State
	naming := NamingOf(object)

	note, isNoted := readScheduleNote(object)
	durations := note.durations()
	if own := trust.Filter(s.Published(), naming.IsOwn); !isNoted && len(own) > 0 {
		durations.CALifetime = Lifetime(own[0])
	}
	schedule := Schedule{Durations: durations.WithDefaults()}

	in := &Inspection{
		State:   s,
		Since:   phaseBegan(s, note),
		Settle:  schedule.Settle,
		Overlap: schedule.Overlap,
		Assumed: !isNoted,
		naming:  naming,
	}
	for _, key := range RequestAnnotations() {
		if s.IsPending(object.Annotations, key) {
			in.Pending = append(in.Pending, key)
		}
	}
	if s.Phase() == provider.PhaseSteady {
		in.Rotation = dueAt(s, schedule.StagingTime(s))
	} else {
		in.Rotation = Due{At: in.Since.Add(schedule.Wait(s, now)), Overdue: schedule.OverdueTime(s, now)}
	}
	if s.Leaf != nil && s.Signer != nil {
		in.Renewal = dueAt(s, schedule.LeafRenewalTime(s.Leaf.Cert(), s.Signer.Cert()))
	}
	return in, nil
}

// checkManaged says why no rotator keeps its CA in s, or returns nil.
func (s *Secret) checkManaged() error {
	if s.VersionErr != nil {
		return s.VersionErr
	}
	if err := CheckWritable(s.Object, s.HasForeignLeaf(), nil); err != nil {
		return err
	}
	data := s.Object.Data
	switch {
	case s.Recorded:
		return nil
	case len(data[KeyRecord]) > 0:
		return ErrDamaged
	case len(data) == 0:
		return errors.New("it is empty: no replica has filled it")
	case s.Leaf != nil && !s.HasForeignLeaf() && len(data[KeyCAKey]) == 0:
		return fmt.Errorf("it holds an extra certificate, whose CA is in secret %s", trust.List(s.Leaf.Cert().Issuer.OrganizationalUnit, trust.Quote))
	default:
		return fmt.Errorf("it has no %s", KeyRecord)
	}
}

// phaseBegan goes by the note, or else by the certificate that the last step made.
func phaseBegan(s *State, note scheduleNote) time.Time {
	switch {
	case note.describes(s) && !note.Since.IsZero():
		return note.Since
	case s.Phase() == provider.PhaseSteady && len(s.Retired) > 0:
		return time.Time{} // A prune makes no certificate.
	case s.Phase() == provider.PhasePromoted && s.Cross != nil:
		return IssuedAt(s.Cross)
	case s.Phase() == provider.PhasePromoted && s.Leaf != nil:
		return IssuedAt(s.Leaf.Cert())
	default:
		return s.Began()
	}
}

// dueAt rounds up to a whole second. A step that was due before the adoption was not
// the rotator's to take, so it is not late.
func dueAt(s *State, at time.Time) Due {
	at = at.Add(time.Second - time.Nanosecond).Truncate(time.Second)
	at = Later(at, s.AdoptedAt)
	return Due{At: at, Overdue: at.Add(OverdueAfter)}
}

// Issued says whether ca was made for this Secret, as an adopted CA was not.
func (in *Inspection) Issued(ca *x509.Certificate) bool { return in.naming.IsOwn(ca) }

// Knows says whether the Secret publishes ca or has retired it. Another cluster's
// CA may have the same subject.
func (in *Inspection) Knows(ca *x509.Certificate) bool {
	return trust.Contains(in.Published(), ca) || in.IsRetired(ca)
}

// MustGo says whether the rotator is to remove ca from one bundle of a target.
func (in *Inspection) MustGo(ca *x509.Certificate, spec target.Spec, bundle target.Bundle) bool {
	if !in.IsRetired(ca) || trust.Contains(in.Published(), ca) {
		return false
	}
	return in.Issued(ca) || in.CallsServer(bundle) || in.Ledger.MayRemove(ca, BundleID(spec, bundle))
}

// OtherCAs returns the CAs that an entry which calls this server trusts, and that
// the rotator neither publishes nor is about to remove. It is nil for any other entry.
func (in *Inspection) OtherCAs(bundle target.Bundle) []*x509.Certificate {
	if !in.CallsServer(bundle) {
		return nil
	}
	return trust.Filter(bundle.Trusted, func(ca *x509.Certificate) bool { return !in.Knows(ca) })
}

// CallsServer says whether bundle belongs to an entry whose host the Secret's certificate covers.
func (in *Inspection) CallsServer(bundle target.Bundle) bool {
	return bundle.Host != "" && in.Leaf != nil && trust.Covers(in.Leaf.Cert(), bundle.Host)
}
