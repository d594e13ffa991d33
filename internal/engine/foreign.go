package engine

import (
	"bytes"
	"crypto/x509"
	"slices"
	"time"
)

// ForeignInterval is how often a provider is asked for its snapshot if no engine
// published that, so that a newer one may come unannounced.
const ForeignInterval = time.Second

// adopt checks a snapshot that the program made, or copied from one of ours and
// perhaps edited. If it says nothing new, adopt returns previous, its own last
// result, which may be nil.
func adopt(s *Snapshot, previous *state) *state {
	if s == nil {
		s = &Snapshot{}
	}
	original, known := s.state, previous
	if original == nil {
		original = &state{}
	}
	if known == nil {
		known = &state{}
	}
	next := &state{
		Result: Result{
			Trust: known.Trust, CAOnly: len(s.Certificates) == 0 && (s.CAOnly || len(s.CAs) > 0),
			NotReady: original.NotReady, Rotations: s.Rotations, Verdicts: s.Verdicts,
		},
		clock: original.clock, reviewed: original.reviewed, needsStart: original.needsStart,
		snapshot: Snapshot{ChangedAt: s.ChangedAt, Counts: s.Counts, LastWatchErr: s.LastWatchErr},
	}
	if slices.Equal(s.CAs, original.Trust.CAs) {
		next.Trust = original.Trust
	} else if !slices.EqualFunc(s.CAs, known.Trust.CAs, (*x509.Certificate).Equal) {
		next.Trust = NewTrust(s.CAs)
	}
	next.Trust = next.Trust.WithCRLs(original.Trust.CRLs)
	next.adoptReports(s, original)
	next.adoptCertificates(s.Certificates, original.Certs, known.Certs)
	if contentChange(previous, next) == unchanged && sameReport(previous, next) {
		return previous
	}
	return next
}

// adoptReports keeps the original's conditions behind each field that is as it was.
func (s *state) adoptReports(foreign *Snapshot, original *state) {
	was := &original.snapshot
	intact := [...]bool{
		warning:    slices.Equal(foreign.Warnings, was.Warnings),
		loadError:  sameText(foreign.LoadErr, was.LoadErr),
		watchError: sameText(foreign.WatchErr, was.WatchErr),
	}
	s.Conditions = slices.DeleteFunc(slices.Clone(original.Conditions), func(c Condition) bool { return !intact[c.level] })
	if !intact[warning] {
		s.unreported = Unnamed(foreign.Warnings)
	}
	if !intact[loadError] && foreign.LoadErr != nil {
		s.unreported = append(s.unreported, Failure(SourceProblem, WholeSource, foreign.LoadErr))
	}
	if !intact[watchError] && foreign.WatchErr != nil {
		s.unreported = append(s.unreported, watchFailure(foreign.WatchErr))
	}
}

// adoptCertificates keeps the known version of each that is unchanged, or that
// has turned bad.
func (s *state) adoptCertificates(certs []Certificate, originals, known []Cert) {
	bySource := make(map[string]Cert, len(known))
	for _, cert := range known {
		bySource[cert.Source] = cert
	}
	names := make(UniqueNames, len(certs))
	for i, cert := range certs {
		name := names.Take(cert.Source, "certificate", i)
		good := bySource[name]
		if ours := slices.IndexFunc(originals, func(c Cert) bool { return c.TLS == cert.TLS }); ours >= 0 {
			good = originals[ours]
			good.Source = name
		} else if cert.TLS != nil && (good.TLS == nil || !sameServed(good, cert)) {
			if checked, err := CheckedCert(*cert.TLS, name); err != nil {
				s.unreported = append(s.unreported, Failure(InvalidContent, name, err))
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

func sameServed(a Cert, b Certificate) bool {
	return slices.EqualFunc(a.TLS.Certificate, b.TLS.Certificate, bytes.Equal) && bytes.Equal(a.TLS.OCSPStaple, b.TLS.OCSPStaple)
}
