package provider

import (
	"bytes"
	"crypto/x509"
	"slices"
	"time"
)

// foreignInterval is how often a provider is asked for its snapshot if that
// was made outside this package, and so cannot announce a newer one.
const foreignInterval = time.Second

func (s *Snapshot) published() bool { return s != nil && s.self == s }

// adopt returns s if this package published it, and otherwise a checked copy.
// If that says nothing new, adopt returns previous, its own last result, which
// may be nil.
func adopt(s, previous *Snapshot) *Snapshot {
	if s.published() {
		return s
	}
	if s == nil {
		s = &Snapshot{}
	}
	if previous == nil {
		previous = &Snapshot{}
	}
	next := &Snapshot{
		CAs: previous.CAs, ChangedAt: s.ChangedAt, Counts: s.Counts,
		LoadErr: s.LoadErr, WatchErr: s.WatchErr, LastWatchErr: s.LastWatchErr,
		Warnings: s.Warnings, Rotations: s.Rotations, Verdicts: s.Verdicts,
		CAOnly: len(s.Certificates) == 0 && (s.CAOnly || len(s.CAs) > 0), notReady: s.notReady, clock: s.clock, publisher: s.publisher,
	}
	if !slices.EqualFunc(s.CAs, previous.CAs, (*x509.Certificate).Equal) {
		next.CAs = s.CAs
	}
	next.adoptCertificates(s.Certificates, previous.Certificates)
	if changeBetween(previous, next) == unchanged && previous.publisher == next.publisher {
		return previous
	}
	return next
}

// adoptCertificates keeps the known version of each that is unchanged, or that
// has turned bad.
func (s *Snapshot) adoptCertificates(certs, known []Certificate) {
	bySource := make(map[string]Certificate, len(known))
	for _, cert := range known {
		bySource[cert.Source] = cert
	}
	names := make(uniqueNames, len(certs))
	for i, cert := range certs {
		name := names.take(cert.Source, "certificate", i)
		good := bySource[name]
		if cert.TLS != nil && (good.TLS == nil || !sameServed(good, cert)) {
			if checked, err := checkedCertificate(*cert.TLS, name); err != nil {
				s.LoadErr = joinErrors(s.LoadErr, err)
			} else {
				good = checked
			}
		}
		if good.TLS != nil {
			good.standing, good.log = cert.standing, cert.log // These are set if cert came from one of our providers.
			s.Certificates = append(s.Certificates, good.verifiedBy(s.CAs))
		}
	}
}

func sameServed(a, b Certificate) bool {
	return slices.EqualFunc(a.TLS.Certificate, b.TLS.Certificate, bytes.Equal) && bytes.Equal(a.TLS.OCSPStaple, b.TLS.OCSPStaple)
}
