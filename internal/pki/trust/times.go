package trust

import (
	"crypto/x509"
	"time"
)

// Moment is how long the targets must accept a new replica before it is ready. It
// outlasts a bundle that another injector is about to overwrite, and the usual lag
// of an API server's cache.
const Moment = time.Second

// Grace is how long a dropped CA stays trusted for a pair that is on its way. It
// outlasts the kubelet's refresh of a second volume.
const Grace = 3 * time.Minute

// OverdueAt returns when the renewal of cert is clearly late. Issuers renew with
// a half to a sixth of the life left, so that is when a tenth is.
func OverdueAt(cert *x509.Certificate) time.Time {
	return cert.NotAfter.Add(-cert.NotAfter.Sub(cert.NotBefore) / 10)
}
