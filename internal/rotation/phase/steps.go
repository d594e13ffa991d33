package phase

import (
	"cmp"
	"crypto/x509"
	"time"

	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/internal/rotation/format"
	"github.com/livecert/livecert/internal/rotation/issue"
)

// A Step changes the CAs of the Secret.
type Step int

// The steps.
const (
	None Step = iota
	// Stage publishes a new CA because the signer is due, or cannot issue.
	Stage
	// StageOnRequest does so because of an annotation, or a deletion of the Secret.
	StageOnRequest
	// StageForEmergency also discards a CA that was staged, whose key was stolen too.
	StageForEmergency
	// Restage replaces the staged CA, within the same rotation.
	Restage
	// Promote makes the staged CA the signer, and issues a certificate from it.
	Promote
	// Prune retires the previous CAs, and drops the cross-certificate.
	Prune
)

// Staged returns from with a new CA of that generation staged. step says why.
func Staged(from *format.State, step Step, issuer issue.Issuer, generation int, annotations map[string]string) (*format.State, error) {
	s := *from
	switch step {
	case Stage:
		s.Requested = false
		s.Emergency = false
	case StageOnRequest:
		// A deletion asks for new keys, but not for fewer names.
		s.Requested = s.IsPending(annotations, format.RotateAnnotation)
		s.Emergency = false
		s.Deleted = false
		s.MarkHandled(annotations)
	case StageForEmergency:
		s.Retire(s.Next.Certs())
		s.Requested = true
		s.Emergency = true
		s.Deleted = false
		s.MarkHandled(annotations)
	}

	// The new CA inherits the lineage, an ID in its subject that marks it as a successor.
	last := cmp.Or(from.Signer, from.Next)
	next, err := issuer.NewCA(generation, issuer.Naming.LineageAfter(last.Cert()), last.Certs())
	if err != nil {
		return nil, err
	}
	s.Next = next
	s.Generation = generation
	s.StoredBundle = nil
	return &s, nil
}

// Promoted returns from with the staged CA as its signer, and a new certificate for subject.
func Promoted(from *format.State, issuer issue.Issuer, subject issue.Subject) (*format.State, error) {
	s := *from
	s.Signer = from.Next
	s.SignerErr = nil
	s.Next = nil
	s.Cross = nil
	s.StoredBundle = nil
	s.Epoch = format.RandomID()
	s.AdoptedAt = time.Time{}

	if from.Signer != nil {
		// What an earlier rotation left goes now, if it is useless or may be stolen.
		dropped := trust.Filter(from.Previous, func(ca *x509.Certificate) bool { return s.Emergency || format.IsOutOfDate(ca, issuer.Now) })
		s.Retire(dropped)
		s.Previous = trust.Union(from.Signer.Certs(), trust.Without(from.Previous, dropped))
	}

	var err error
	if from.WillCrossSign(issuer.Now) {
		s.Cross, err = issuer.CrossSign(from.Signer, s.Signer.Cert())
		if err != nil {
			return nil, err
		}
	}
	if !s.Requested {
		// Keep the old certificate's names, which other replicas of a rollout may need.
		subject = subject.Extending(from.Leaf)
	}
	s.Leaf, err = issuer.NewLeaf(subject, s.Signer, s.Cross)
	if err != nil {
		return nil, err
	}
	return &s, nil
}

// Pruned returns from with its previous CAs retired, and others along with them.
func Pruned(from *format.State, others []*x509.Certificate) *format.State {
	s := *from
	s.Retire(others)
	s.Retire(s.Previous)
	s.Unrelated = trust.Without(s.Unrelated, others)
	s.Previous = nil
	s.StoredBundle = nil
	if s.Cross != nil && s.Leaf != nil {
		s.Leaf = s.Leaf.WithCross(nil)
	}
	s.Cross = nil
	if s.Next == nil {
		s.Requested = false
		s.Emergency = false
	}
	return &s
}
