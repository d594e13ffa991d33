package rotation

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"slices"
	"time"

	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/provider"
)

// verify says why a client would refuse chain, or returns nil.
func verify(chain []*x509.Certificate, client trust.Entry, now time.Time) error {
	_, err := trust.Verify(chain, client, whenValid(chain, client, now))
	return err
}

// whenValid returns now, or a later time at which chain comes into date. Our
// clock may be behind an issuer's, so a date that has yet to come is no fault.
func whenValid(chain []*x509.Certificate, client trust.Entry, now time.Time) time.Time {
	now = later(now, chain[0].NotBefore)
	for _, ca := range slices.Concat(chain[1:], client.Bundle.CAs()) {
		issued := func(cert *x509.Certificate) bool { return bytes.Equal(cert.RawIssuer, ca.RawSubject) }
		if slices.ContainsFunc(chain, issued) && !unusable(ca, now) {
			now = later(now, ca.NotBefore)
		}
	}
	return now
}

// verifies is about the chain alone, not about names or usages.
func verifies(cas, chain []*x509.Certificate, now time.Time) bool {
	return verify(chain, trust.Entry{Bundle: trust.NewBundle(cas)}, now) == nil
}

// verifyCall remembers its answers, since every tick asks about every bundle.
func (d *decision) verifyCall(leaf *KeyPair, host string, slot target.Bundle) error {
	client := trust.Entry{Host: host, Bundle: d.memory.verdicts.Bundle(slot.Data)}
	_, err := d.memory.verdicts.Verify(leaf.Chain, client, whenValid(leaf.Chain, client, d.now.Wall))
	return err
}

// refusalBy says why the callers of slot would refuse what is served, or is nil.
func (d *decision) refusalBy(slot target.Bundle, served Served) error {
	if served.Leaf == nil {
		return provider.ErrNoCertificate
	}
	return d.verifyCall(cmp.Or(served.leafFor(slot.Host), served.Leaf), slot.Host, slot)
}
