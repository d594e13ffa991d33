package provider

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"slices"

	"github.com/livecert/livecert/internal/engine/serving"
)

// stateOf returns the state behind a child's snapshot. previous is what it
// returned for that child last time, or nil.
//
// A foreign provider is one that the program implements. It makes its own snapshots,
// or copies ours and perhaps edits them, so those are checked. If one says nothing
// new, stateOf returns previous.
func stateOf(s *Snapshot, previous *state) *state {
	if s.isPublished() {
		return s.state
	}
	s = cmp.Or(s, &Snapshot{})
	// original is the state of the snapshot that s is a copy of.
	original := cmp.Or(s.state, &state{})
	known := cmp.Or(previous, &state{})

	next := &state{
		result:        result{rotations: s.Rotations, verdicts: s.Verdicts},
		clock:         original.clock,
		datesReported: original.datesReported,
		needsStart:    original.needsStart,
		snapshot:      Snapshot{ChangedAt: s.ChangedAt, Counts: s.Counts, LastWatchErr: s.LastWatchErr},
	}
	next.CAOnly = len(s.Certificates) == 0 && (s.CAOnly || len(s.CAs) > 0)
	next.NotReady = original.NotReady
	next.Trust = foreignTrust(s.CAs, original.Trust, known.Trust)
	next.addForeignConditions(s, original)
	next.addForeignCertificates(s.Certificates, original.Certs, known.Certs)
	if compareStates(previous, next) == noChange {
		return previous
	}
	return next
}

// foreignTrust prepares cas, unless they are those of original or known. The CRLs
// of original stay in force, whatever has happened to its CAs.
func foreignTrust(cas []*x509.Certificate, original, known serving.Trust) serving.Trust {
	switch {
	case slices.Equal(cas, original.CAs):
		return original
	case slices.EqualFunc(cas, known.CAs, (*x509.Certificate).Equal):
		return known.WithCRLs(original.CRLs)
	default:
		return serving.NewTrust(cas).WithCRLs(original.CRLs)
	}
}

// addForeignConditions keeps the conditions of original behind each of Warnings,
// LoadErr and WatchErr that is unedited, and makes new ones from the others.
func (s *state) addForeignConditions(foreign *Snapshot, original *state) {
	unedited := map[conditionKind]bool{
		kindWarning:    slices.Equal(foreign.Warnings, original.snapshot.Warnings),
		kindLoadError:  sameText(foreign.LoadErr, original.snapshot.LoadErr),
		kindWatchError: sameText(foreign.WatchErr, original.snapshot.WatchErr),
	}
	for _, c := range original.conditions {
		if unedited[c.kind()] {
			s.conditions = append(s.conditions, c)
		}
	}
	if !unedited[kindWarning] {
		s.unreported = textWarnings(foreign.Warnings)
	}
	if !unedited[kindLoadError] && foreign.LoadErr != nil {
		s.unreported = append(s.unreported, loadError(ReasonSourceProblem, serving.WholeSource, foreign.LoadErr))
	}
	if !unedited[kindWatchError] && foreign.WatchErr != nil {
		s.unreported = append(s.unreported, watchError(foreign.WatchErr))
	}
}

// addForeignCertificates checks each of certs that is neither among originals nor
// known. If one has turned bad, its known version stays in service.
func (s *state) addForeignCertificates(certs []Certificate, originals, known []serving.Cert) {
	knownBySource := make(map[string]serving.Cert, len(known))
	for _, cert := range known {
		knownBySource[cert.Source] = cert
	}
	names := make(serving.UniqueNames, len(certs))
	for i, cert := range certs {
		name := names.Take(cert.Source, "certificate", i)
		good := knownBySource[name]
		original := slices.IndexFunc(originals, func(c serving.Cert) bool { return c.TLS == cert.TLS })
		switch {
		case original >= 0:
			good = originals[original]
			good.Source = name
		case cert.TLS != nil && !sameOnTheWire(good.TLS, cert.TLS):
			checked, err := serving.CheckedCert(*cert.TLS, name)
			if err != nil {
				s.unreported = append(s.unreported, loadError(ReasonInvalidContent, name, err))
			} else {
				good = checked
			}
		}
		if good.TLS != nil {
			good.Path = good.Path.To(s.Trust.CAs)
			s.Certs = append(s.Certs, good)
		}
	}
}

// sameOnTheWire says whether a peer is sent the same for both. known may be nil.
func sameOnTheWire(known, cert *tls.Certificate) bool {
	return known != nil &&
		slices.EqualFunc(known.Certificate, cert.Certificate, bytes.Equal) &&
		bytes.Equal(known.OCSPStaple, cert.OCSPStaple)
}
