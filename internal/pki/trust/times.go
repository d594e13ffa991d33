package trust

import (
	"crypto/x509"
	"time"
)

// Moment is how long the targets must accept a new replica before it is ready. By
// then another injector that is about to overwrite the bundle has done so, and an
// API server's cache has usually caught up.
const Moment = time.Second

// Grace is how long a CA stays trusted after its source has dropped it, while a
// certificate from the new CA may be on its way. That certificate can be in a
// second volume, which the kubelet refreshes up to 90 seconds later.
const Grace = 3 * time.Minute

// OverdueAt returns when the renewal of cert is clearly late, which is with a tenth
// of its life left. Issuers renew with a half to a sixth left.
func OverdueAt(cert *x509.Certificate) time.Time {
	return cert.NotAfter.Add(-cert.NotAfter.Sub(cert.NotBefore) / 10)
}

// NextChange returns when the first of certs next comes into or goes out of
// date, which is when [Verify] may change its answer. It is zero if none will.
func NextChange(certs []*x509.Certificate, now time.Time) time.Time {
	var next time.Time
	for _, cert := range certs {
		for _, date := range [...]time.Time{cert.NotBefore, cert.NotAfter.Add(time.Nanosecond)} {
			if date.After(now) {
				next = Sooner(next, date)
			}
		}
	}
	return next
}

// Sooner returns the earlier of two times, where zero means never.
func Sooner(a, b time.Time) time.Time {
	switch {
	case a.IsZero():
		return b
	case b.IsZero() || a.Before(b):
		return a
	default:
		return b
	}
}
