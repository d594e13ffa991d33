package issue

import (
	"bytes"
	"crypto/x509"
	"slices"
	"time"

	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/internal/rotation/format"
)

// Verify says why client would refuse chain, or returns nil.
func Verify(chain []*x509.Certificate, client trust.Entry, now time.Time) error {
	_, err := trust.Verify(chain, client, WhenValid(chain, client, now))
	return err
}

// Verifies says whether cas verify chain, whatever its names and usages.
func Verifies(cas, chain []*x509.Certificate, now time.Time) bool {
	return Verify(chain, trust.Entry{Bundle: trust.NewBundle(cas)}, now) == nil
}

// WhenValid returns now, or the later time at which chain comes into date. This
// replica's clock may be behind the issuer's, so a date that has yet to come is no fault.
func WhenValid(chain []*x509.Certificate, client trust.Entry, now time.Time) time.Time {
	now = format.Later(now, chain[0].NotBefore)
	for _, ca := range slices.Concat(chain[1:], client.Bundle.CAs()) {
		isFromCA := func(cert *x509.Certificate) bool { return bytes.Equal(cert.RawIssuer, ca.RawSubject) }
		if slices.ContainsFunc(chain, isFromCA) && !format.IsOutOfDate(ca, now) {
			now = format.Later(now, ca.NotBefore)
		}
	}
	return now
}
