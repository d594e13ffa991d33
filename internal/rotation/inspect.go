package rotation

import (
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"sort"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/provider"
)

// ErrDamaged is for a Secret whose record and keys disagree.
var ErrDamaged = errors.New("its record and its keys disagree; a running replica restores it")

// An Inspection is the CA's Secret as a replica reads it, for a reader who is not one.
type Inspection struct {
	*State
	// Since is when the phase began; zero if the Secret does not tell.
	Since time.Time
	// Settle and Overlap are those of the replica that wrote last. If Assumed is
	// set it left no word of them, and they are the defaults.
	Settle, Overlap time.Duration
	Assumed         bool
	// Pending are the annotations whose requests no replica has taken up.
	Pending []string
	// Rotation is the CA's next step. Renewal is zero if there is no signer or no leaf.
	Rotation, Renewal Due

	config *Config
}

// Due says when a step comes if nothing holds it up, and when it is overdue.
type Due struct{ At, Overdue time.Time }

// Inspect fails, with the cause, unless a rotator keeps its CA in secret.
func Inspect(secret *corev1.Secret, now time.Time) (*Inspection, error) {
	c := &Config{Main: Subject{Secret: types.NamespacedName{Namespace: secret.Namespace, Name: secret.Name}}}
	stored := c.ReadMain(secret)
	if stored.foreign && len(secret.Data[keyRecord]) == 0 {
		// Only a replica knows the names that would make it this server's.
		stored.Refusal = c.refusal(secret, stored.holdsForeignLeaf())
	}
	if !stored.Recorded {
		return nil, stored.whyNotRecorded()
	}
	s := stored.State
	note, noted := readScheduleNote(secret)
	c.CALifetime, c.LeafLifetime, c.Settle, c.Overlap = note.CALifetime.Duration, note.LeafLifetime.Duration, note.Settle.Duration, note.Overlap.Duration
	if ours := filter(s.Published(), c.owns); !noted && len(ours) > 0 {
		c.CALifetime = life(ours[0])
	}
	c.DefaultDurations()

	d := &decision{Config: c, view: &View{Main: SecretView{Stored: stored}}, now: Time{Wall: now}}
	in := &Inspection{State: s, Since: d.phaseBegan(s, note), Settle: c.Settle, Overlap: c.Overlap, Assumed: !noted, config: c}
	in.Pending = slices.DeleteFunc(slices.Clone(requestAnnotations), func(key string) bool { return !s.requests(secret.Annotations, key) })
	_, in.Rotation.Overdue = d.schedule(s)
	switch s.Phase() {
	case provider.PhaseStaged:
		in.Rotation.At = in.Since.Add(d.promotionWait(s))
	case provider.PhasePromoted:
		in.Rotation.At = in.Since.Add(d.pruneWait(s))
	default:
		in.Rotation = d.firstDue(s.Signer.Cert(), func(then *decision) bool { return then.caIsDue(s.Signer.Cert()) && !then.inAdoptionQuiet(s) })
	}
	if s.Leaf != nil && d.canIssue(s) {
		in.Renewal = d.firstDue(s.Leaf.Cert(), func(then *decision) bool {
			return dueForRenewal(s.Leaf.Cert(), then.now.Wall, c.leafExpiry(s.Signer.Cert(), then.now.Wall))
		})
	}
	return in, nil
}

// Issued says whether ca was made for this Secret, as an adopted CA was not.
func (in *Inspection) Issued(ca *x509.Certificate) bool { return in.config.owns(ca) }

// Knows says whether the Secret publishes ca or has retired it. Another cluster's
// CA may have the same subject.
func (in *Inspection) Knows(ca *x509.Certificate) bool {
	return contains(in.Published(), ca) || in.isRetired(ca)
}

// Fingerprint is the name of a certificate in the record.
func Fingerprint(cert *x509.Certificate) string { return fingerprint(cert) }

func (s *Stored) whyNotRecorded() error {
	switch {
	case s.Refusal != nil:
		return s.Refusal
	case len(s.Object.Data[keyRecord]) > 0:
		return ErrDamaged
	case len(s.Object.Data) == 0:
		return errors.New("it is empty: no replica has filled it")
	case s.Leaf != nil && !s.holdsForeignLeaf() && len(s.Object.Data[keyCAKey]) == 0:
		return fmt.Errorf("it holds an extra certificate, whose CA is in secret %s", trust.List(s.Leaf.Cert().Issuer.OrganizationalUnit, trust.Quote))
	default:
		return fmt.Errorf("it has no %s", keyRecord)
	}
}

// phaseBegan falls back on the date of the certificate that the last step made.
func (d *decision) phaseBegan(s *State, note scheduleNote) time.Time {
	began, _ := d.schedule(s)
	switch {
	case note.describes(s) && !note.Since.IsZero():
		return note.Since
	case s.Phase() == provider.PhaseSteady && len(s.Retired) > 0:
		return time.Time{} // A prune makes none.
	case s.Phase() != provider.PhasePromoted:
		return began
	case s.Cross != nil:
		return s.Cross.NotBefore.Add(Backdate)
	case s.Leaf != nil:
		return s.Leaf.Cert().NotBefore.Add(Backdate)
	default:
		return began
	}
}

// firstDue finds the second from which isDue holds, as it does once cert has expired.
func (d *decision) firstDue(cert *x509.Certificate, isDue func(then *decision) bool) Due {
	start := cert.NotBefore.Unix()
	seconds := sort.Search(int(cert.NotAfter.Unix()-start+1), func(i int) bool {
		then := *d
		then.now.Wall = time.Unix(start+int64(i), 0)
		return isDue(&then)
	})
	at := later(time.Unix(start+int64(seconds), 0), d.view.Main.State.AdoptedAt)
	return Due{At: at, Overdue: at.Add(overdue)}
}
