package format

import (
	"crypto/x509"
	"time"
)

// IsOutOfDate is true of a certificate that has expired, or that only a clock far in
// the future can have issued.
func IsOutOfDate(cert *x509.Certificate, now time.Time) bool {
	return now.After(cert.NotAfter) || cert.NotBefore.After(now.Add(Backdate))
}

// IssuedAt returns when a rotator made cert.
func IssuedAt(cert *x509.Certificate) time.Time { return cert.NotBefore.Add(Backdate) }

// Lifetime is measured from the issuance of cert, not from its backdated start.
func Lifetime(cert *x509.Certificate) time.Duration {
	validity := cert.NotAfter.Sub(cert.NotBefore)
	if validity > Backdate {
		return validity - Backdate
	}
	return validity
}

// LeafLifetimeUnder returns the life of a certificate from ca, unless ca ends sooner.
func (d Durations) LeafLifetimeUnder(ca *x509.Certificate) time.Duration {
	if IsCertControllers(ca) {
		return max(d.LeafLifetime, CertControllerLeafLifetime)
	}
	return d.LeafLifetime
}

// CARenewalTime is when ca is old enough to be replaced.
func (d Durations) CARenewalTime(ca *x509.Certificate) time.Time {
	return renewalTime(ca, d.CALifetime)
}

// LeafRenewalTime is when ca is to replace leaf.
func (d Durations) LeafRenewalTime(leaf, ca *x509.Certificate) time.Time {
	if !ca.NotAfter.After(leaf.NotAfter) {
		// No certificate outlives its CA, so a renewal would gain nothing.
		return leaf.NotAfter.Add(time.Nanosecond)
	}
	return renewalTime(leaf, d.LeafLifetimeUnder(ca))
}

// renewalTime is after two thirds of the life of cert, but not before a successor
// with that lifetime would outlast it. X.509 counts whole seconds.
func renewalTime(cert *x509.Certificate, lifetime time.Duration) time.Time {
	twoThirds := cert.NotAfter.Add(-Lifetime(cert) / 3)
	outlasted := cert.NotAfter.Add(time.Second - lifetime.Truncate(time.Second))
	return Later(twoThirds, outlasted)
}

// Later returns the later of two times.
func Later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
