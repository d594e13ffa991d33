// Package certpath judges whether any client could accept a chain. That one
// judgement is behind holding back, ranking, readiness and warnings.
package certpath

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/rsa"
	"crypto/x509"
	"fmt"
	"slices"
	"time"

	"github.com/livecert/livecert/internal/engine/selector"
	"github.com/livecert/livecert/internal/pki/trust"
)

// The limits of crypto/tls and crypto/rsa.
const (
	minRSABits, maxRSABits = 1024, 8192
	maxCertificateMessage  = 256 << 10
)

// A Path is the way from a leaf to its CA, as far as that is known. It is immutable.
type Path struct {
	// Issuers are those that the leaf depends on. They end with CA if that is
	// set, and are otherwise the intermediates as they are served.
	Issuers []*x509.Certificate
	// CA verifies the chain, dates aside. It is the leaf if that is trusted as it is.
	CA *x509.Certificate
	// Defect says why no handshake can use the chain, whatever the date.
	Defect error
	Dates  selector.Validity
	// Usages are those that the leaf and all its issuers permit.
	Usages selector.Usage

	chain []*x509.Certificate
	// bundleName names the bundle that has CA, unless that is the source's own.
	bundleName string
	// cas are all that CA was looked for among, and relevant those that could be it.
	cas, relevant []*x509.Certificate
}

// New returns the path of a chain whose CA is not known.
func New(chain []*x509.Certificate) *Path {
	p := &Path{chain: chain, Defect: defectOf(chain)}
	p.find()
	return p
}

// To returns the path to one of cas. It checks signatures again only if a CA
// that could end it has come or gone.
func (p *Path) To(cas []*x509.Certificate) *Path {
	if slices.Equal(p.cas, cas) {
		return p
	}
	next := *p
	next.cas = cas
	next.relevant = nil
	next.bundleName = ""
	for _, ca := range cas {
		issued := func(cert *x509.Certificate) bool { return bytes.Equal(cert.RawIssuer, ca.RawSubject) }
		if ca.Equal(p.chain[0]) || slices.ContainsFunc(p.chain, issued) {
			next.relevant = append(next.relevant, ca)
		}
	}
	if !slices.EqualFunc(p.relevant, next.relevant, (*x509.Certificate).Equal) {
		next.find()
	}
	return &next
}

func (p *Path) find() {
	var paths trust.Paths
	if len(p.relevant) > 0 {
		paths = trust.PathsAtAnyTime(p.chain, "", p.relevant)
	}
	p.take(paths)
}

// Along returns the best of paths, by which the bundle called bundleName verifies the chain.
func (p *Path) Along(paths trust.Paths, bundleName string) *Path {
	next := &Path{Defect: p.Defect, chain: p.chain, bundleName: bundleName}
	next.take(paths)
	next.cas = []*x509.Certificate{next.CA}
	next.relevant = next.cas
	return next
}

// take chooses the path whose issuers last longest, so that an expired
// cross-certificate counts for nothing where the CAs do not need it.
func (p *Path) take(paths trust.Paths) {
	verified := len(paths) > 0
	if !verified {
		paths = trust.Paths{slices.Concat(p.chain[:1], withoutSuperseded(p.chain[1:]))}
	}
	best := slices.MaxFunc(paths, func(a, b []*x509.Certificate) int { return issuersEnd(a).Compare(issuersEnd(b)) })
	p.Issuers = best[1:]
	p.CA = nil
	if verified {
		p.CA = best[len(best)-1]
	}
	p.Usages = selector.UsagesOf(best[0])
	for _, issuer := range p.Issuers {
		p.Usages &= selector.UsagesOf(issuer)
	}
	p.Dates = selector.Validity{Leaf: periodOf(best[:1]), Chain: periodOf(best)}
	// A renewed CA may be published ahead of its time, beside the present one.
	for _, path := range paths {
		if from := periodOf(path).NotBefore; from.Before(p.Dates.Chain.NotBefore) {
			p.Dates.Chain.NotBefore = from
		}
	}
}

// issuersEnd returns when the first issuer of path expires, or the leaf if it has none.
func issuersEnd(path []*x509.Certificate) time.Time {
	if len(path) == 1 {
		return path[0].NotAfter
	}
	return periodOf(path[1:]).NotAfter
}

// Validity is Dates, unless there is a Defect.
func (p *Path) Validity() selector.Validity {
	if p.Defect != nil {
		return selector.Validity{}
	}
	return p.Dates
}

// StatusAt says how likely a peer is to accept the chain at now.
func (p *Path) StatusAt(now time.Time) selector.Status {
	validity := p.Validity()
	return validity.At(now)
}

// MayOnlyLackCrossCertificate says whether all that is out of date in the chain
// may be a cross-certificate. That is so if the leaf and its own issuer are in
// date, and no known CA shows that the rest of the chain is needed.
func (p *Path) MayOnlyLackCrossCertificate(now time.Time) bool {
	if p.CA != nil || p.StatusAt(now) == selector.Unusable {
		return false
	}
	return slices.ContainsFunc(p.Issuers, func(issuer *x509.Certificate) bool {
		return InDate(issuer, now) && signed(issuer, p.chain[0])
	})
}

// MissingIntermediate returns an intermediate of previous in whose place the
// chain has nothing, as when cert.pem is written in place of fullchain.pem. It
// returns nil if a known CA verifies the chain as it is.
//
// A chain with an intermediate of its own may be short on purpose, to be rid of a
// cross-certificate. So it lacks only what a known CA needs to verify previous.
func (p *Path) MissingIntermediate(previous *Path, now time.Time) *x509.Certificate {
	var needed []*x509.Certificate
	switch {
	case p.CA != nil:
		return nil
	case len(p.chain) == 1:
		needed = previous.chain[1:]
	case previous.CA != nil:
		needed = slices.DeleteFunc(slices.Clone(previous.Issuers), previous.CA.Equal)
	}
	for _, intermediate := range needed {
		if !isRoot(intermediate) && InDate(intermediate, now) && p.lacksIssuerNamed(intermediate.RawSubject) {
			return intermediate
		}
	}
	return nil
}

// lacksIssuerNamed says whether a certificate of the chain names this issuer,
// and the chain has none that signed it. A root in the chain signs itself.
func (p *Path) lacksIssuerNamed(name []byte) bool {
	for _, cert := range p.chain {
		signedIt := func(issuer *x509.Certificate) bool { return signed(issuer, cert) }
		if bytes.Equal(cert.RawIssuer, name) && !slices.ContainsFunc(p.chain, signedIt) {
			return true
		}
	}
	return false
}

func signed(issuer, cert *x509.Certificate) bool {
	return bytes.Equal(cert.RawIssuer, issuer.RawSubject) &&
		issuer.CheckSignature(cert.SignatureAlgorithm, cert.RawTBSCertificate, cert.Signature) == nil
}

// InDate says whether cert is valid at now, going by its dates alone.
func InDate(cert *x509.Certificate, now time.Time) bool {
	return !now.Before(cert.NotBefore) && !now.After(cert.NotAfter)
}

func isRoot(cert *x509.Certificate) bool { return bytes.Equal(cert.RawIssuer, cert.RawSubject) }

func defectOf(chain []*x509.Certificate) error {
	switch key := chain[0].PublicKey.(type) {
	case *rsa.PublicKey:
		if bits := key.N.BitLen(); bits < minRSABits || bits > maxRSABits {
			return fmt.Errorf("its RSA key has %d bits, and Go takes %d to %d", bits, minRSABits, maxRSABits)
		}
	case *ecdsa.PublicKey:
		if key.Params().BitSize < 256 {
			return fmt.Errorf("its key is on %s, and Go takes P-256, P-384 and P-521", key.Params().Name)
		}
	}
	// TLS 1.3 frames the message in 4 bytes, and each certificate in 5.
	size := 4
	for _, cert := range chain {
		size += 5 + len(cert.Raw)
	}
	if size > maxCertificateMessage {
		return fmt.Errorf("its chain of %d certificates has %d bytes, and Go takes %d", len(chain), size, maxCertificateMessage)
	}
	return nil
}

// withoutSuperseded drops each intermediate that is served beside a renewal of itself.
func withoutSuperseded(issuers []*x509.Certificate) []*x509.Certificate {
	return slices.DeleteFunc(slices.Clone(issuers), func(old *x509.Certificate) bool {
		return slices.ContainsFunc(issuers, func(other *x509.Certificate) bool {
			return bytes.Equal(other.RawSubject, old.RawSubject) && other.NotAfter.After(old.NotAfter) &&
				bytes.Equal(other.RawSubjectPublicKeyInfo, old.RawSubjectPublicKeyInfo)
		})
	})
}

// periodOf returns when all of certs are in date.
func periodOf(certs []*x509.Certificate) selector.Period {
	period := selector.Period{NotBefore: certs[0].NotBefore, NotAfter: certs[0].NotAfter}
	for _, cert := range certs[1:] {
		if cert.NotBefore.After(period.NotBefore) {
			period.NotBefore = cert.NotBefore
		}
		if cert.NotAfter.Before(period.NotAfter) {
			period.NotAfter = cert.NotAfter
		}
	}
	return period
}
