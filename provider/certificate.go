package provider

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"slices"
	"time"

	"github.com/go-logr/logr"

	"github.com/livecert/livecert/provider/internal/selector"
)

// The limits of crypto/tls and crypto/rsa.
const (
	minRSABits, maxRSABits = 1024, 8192
	maxCertificateMessage  = 256 << 10
)

// A Certificate is a certificate in service.
type Certificate struct {
	// TLS is the chain and its key. Leaf is always set.
	TLS *tls.Certificate
	// Source says where it came from, such as a path or a Secret's key.
	Source string
	// ChainNotAfter is the earliest expiry of the leaf, the intermediates that
	// it depends on, and its CA if that is known.
	ChainNotAfter time.Time

	// chain is TLS.Certificate, parsed.
	chain []*x509.Certificate
	// flaw says why no handshake can use it, whatever the date.
	flaw     error
	path     *path
	standing selector.Standing
	// log is its source's own logger, if that was given one.
	log logr.Logger
}

// A path is the way from a leaf to its CA. It is not modified once built.
type path struct {
	// cas are all that it was looked for among, and relevant those that could end it.
	cas, relevant []*x509.Certificate
	// issuers ends with the CA if verified is set, and otherwise holds the
	// intermediates as they are served.
	issuers  []*x509.Certificate
	verified bool
	validity selector.Validity
}

func newCertificate(pair *tls.Certificate, chain []*x509.Certificate, source string) Certificate {
	return Certificate{TLS: pair, Source: source, chain: chain, flaw: flawOf(chain)}.verifiedBy(nil)
}

func flawOf(chain []*x509.Certificate) error {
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
	size := 4 // the framing of TLS 1.3, as below
	for _, cert := range chain {
		size += 5 + len(cert.Raw)
	}
	if size > maxCertificateMessage {
		return fmt.Errorf("its chain of %d certificates has %d bytes, and Go takes %d", len(chain), size, maxCertificateMessage)
	}
	return nil
}

// verifiedBy returns c with its path to one of cas, if there is one. It checks
// signatures again only if a CA that could end the path has come or gone.
func (c Certificate) verifiedBy(cas []*x509.Certificate) Certificate {
	if c.path != nil && slices.Equal(c.path.cas, cas) {
		return c
	}
	var relevant []*x509.Certificate
	for _, ca := range cas {
		issued := func(cert *x509.Certificate) bool { return bytes.Equal(cert.RawIssuer, ca.RawSubject) }
		if ca.Equal(c.chain[0]) || slices.ContainsFunc(c.chain, issued) {
			relevant = append(relevant, ca)
		}
	}
	var next path
	if c.path != nil && slices.EqualFunc(c.path.relevant, relevant, (*x509.Certificate).Equal) {
		next = *c.path
	} else {
		next = findPath(c.chain, relevant)
	}
	next.cas, next.relevant = cas, relevant
	c.path, c.ChainNotAfter = &next, next.validity.Chain.NotAfter
	return c
}

// findPath takes the path that lasts longest, so that an expired
// cross-certificate counts for nothing where cas do not need it.
func findPath(chain, cas []*x509.Certificate) path {
	leaf := chain[0]
	ways := pathsAtAnyTime(chain, cas)
	best := path{verified: len(ways) > 0, validity: selector.Validity{Leaf: periodOf(chain[:1])}}
	if !best.verified {
		ways = [][]*x509.Certificate{append([]*x509.Certificate{leaf}, withoutSuperseded(chain[1:])...)}
	}
	// Going by the issuers alone also picks the renewal of a CA that outlives the leaf.
	way := slices.MaxFunc(ways, func(a, b []*x509.Certificate) int {
		return periodOf(a[min(1, len(a)-1):]).NotAfter.Compare(periodOf(b[min(1, len(b)-1):]).NotAfter)
	})
	best.issuers, best.validity.Chain = way[1:], periodOf(way)
	for _, other := range ways {
		if from := periodOf(other).NotBefore; from.Before(best.validity.Chain.NotBefore) {
			best.validity.Chain.NotBefore = from
		}
	}
	return best
}

// pathsAtAnyTime verifies copies that never expire, so that the result holds
// for good and an expired issuer can be named.
func pathsAtAnyTime(chain, cas []*x509.Certificate) [][]*x509.Certificate {
	if len(cas) == 0 {
		return nil
	}
	now := time.Now()
	originals := map[*x509.Certificate]*x509.Certificate{}
	undated := func(certs []*x509.Certificate) (copies []*x509.Certificate) {
		for _, cert := range certs {
			c := *cert
			c.NotBefore, c.NotAfter, originals[&c] = now, now, cert
			copies = append(copies, &c)
		}
		return copies
	}
	chain = undated(chain)
	paths, _ := chain[0].Verify(x509.VerifyOptions{ // An error leaves no path, which the caller reports.
		Roots: newPool(undated(cas)), Intermediates: newPool(chain[1:]),
		CurrentTime: now, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny},
	})
	for _, p := range paths {
		for i, c := range p {
			p[i] = originals[c]
		}
	}
	return paths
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

// validity is the one judgement behind holding back, ranking and readiness.
func (c *Certificate) validity() selector.Validity {
	if c.flaw != nil {
		return selector.Validity{}
	}
	return c.path.validity
}

func (c *Certificate) fitness(now time.Time) selector.Fitness {
	validity := c.validity()
	return validity.At(now)
}

// ca returns the CA that verifies c, or nil if none is known. A leaf that is
// trusted as it is, is its own CA.
func (c *Certificate) ca() *x509.Certificate {
	switch {
	case !c.path.verified:
		return nil
	case len(c.path.issuers) == 0:
		return c.chain[0]
	default:
		return c.path.issuers[len(c.path.issuers)-1]
	}
}

func inDate(cert *x509.Certificate, now time.Time) bool {
	return !now.Before(cert.NotBefore) && !now.After(cert.NotAfter)
}
