package protocol

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"slices"
	"time"

	"github.com/livecert/livecert/internal/target"
	"github.com/livecert/livecert/internal/trust"
	"github.com/livecert/livecert/provider"
)

// verify says why a client would refuse chain, or returns nil. Our clock may be
// behind an issuer's, so a date that has yet to come is no fault.
func verify(chain []*x509.Certificate, client trust.Entry, now time.Time) error {
	now = later(now, chain[0].NotBefore)
	for _, ca := range slices.Concat(chain[1:], client.Bundle.CAs()) {
		issued := func(cert *x509.Certificate) bool { return bytes.Equal(cert.RawIssuer, ca.RawSubject) }
		if slices.ContainsFunc(chain, issued) && !unusable(ca, now) {
			now = later(now, ca.NotBefore)
		}
	}
	_, err := trust.Verify(chain, client, now)
	return err
}

// verifies is about the chain alone, not about names or usages.
func verifies(cas, chain []*x509.Certificate, now time.Time) bool {
	return verify(chain, trust.Entry{Bundle: trust.NewBundle(cas)}, now) == nil
}

// A call is a certificate that is served to whoever reads one bundle.
type call struct{ chain, host, bundle string }

// A verdict holds from one time until another.
type verdict struct {
	err         error
	from, until time.Time
}

// verifyCall remembers its answers, since every tick asks about every bundle.
func (d *decision) verifyCall(leaf *KeyPair, host string, slot target.Slot) error {
	key, now := call{string(leaf.CertPEM), host, string(slot.Data)}, d.now.Wall
	v, ok := d.verdicts[key]
	if !ok {
		v = d.memory.verdicts[key]
	}
	if now.Before(v.from) || !now.Before(v.until) {
		v.err = verify(leaf.Chain, trust.Entry{Host: host, Bundle: trust.ParseBundle(slot.Data)}, now)
		v.from, v.until = now, trust.Sooner(now.Add(time.Hour), trust.NextChange(slices.Concat(leaf.Chain, slot.Trusted), now))
	}
	d.verdicts[key] = v
	return v.err
}

// refusalBy says why the callers of slot would refuse what is served, or is nil.
func (d *decision) refusalBy(slot target.Slot, served Served) error {
	if served.Leaf == nil {
		return provider.ErrNoCertificate
	}
	return d.verifyCall(cmp.Or(served.leafFor(slot.Host), served.Leaf), slot.Host, slot)
}
