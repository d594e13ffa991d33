package serving

import (
	"cmp"
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"slices"

	"github.com/livecert/livecert/internal/engine/certpath"
	"github.com/livecert/livecert/internal/engine/selector"
	"github.com/livecert/livecert/internal/pki/trust"
)

// A Cert is a certificate, with all that providers have decided about it. It
// passes from child to parent by value, so those decisions survive nesting.
type Cert struct {
	TLS *tls.Certificate
	// Source says where it came from, such as a path or a Secret's key.
	Source string
	// Chain is TLS.Certificate, parsed.
	Chain []*x509.Certificate
	// Path is the way from the leaf to its CA, as far as that is known.
	Path     *certpath.Path
	Priority selector.Priority
	// KeptFor is zero unless its source has replaced it. It then has the usages
	// that its successor lacks, for which alone it stays in service.
	KeptFor selector.Usage
	// CAUnlisted is set if its source lists its CA, but a Chain lists the CAs of
	// another source.
	CAUnlisted bool
}

// NewCert returns a certificate whose CA is not known.
func NewCert(pair *tls.Certificate, chain []*x509.Certificate, source string) Cert {
	return Cert{TLS: pair, Source: source, Chain: chain, Path: certpath.New(chain)}
}

// CheckedCert is [NewCert] for a copy of a certificate that the program made,
// if its chain parses and its key matches.
func CheckedCert(cert tls.Certificate, source string) (Cert, error) {
	if len(cert.Certificate) == 0 {
		return Cert{}, fmt.Errorf("%s: the chain is empty", source)
	}
	cert.Certificate = slices.Clone(cert.Certificate)
	chain := make([]*x509.Certificate, len(cert.Certificate))
	for i := range chain {
		cert.Certificate[i] = slices.Clone(cert.Certificate[i])
		parsed, err := x509.ParseCertificate(cert.Certificate[i])
		if err != nil {
			return Cert{}, fmt.Errorf("%s: element %d of the chain is not a DER certificate: %w", source, i+1, err)
		}
		chain[i] = parsed
	}
	cert.Leaf = chain[0]

	signer, ok := cert.PrivateKey.(crypto.Signer)
	if !ok {
		return Cert{}, fmt.Errorf("%s: PrivateKey is %T, not a crypto.Signer", source, cert.PrivateKey)
	}
	public, ok := cert.Leaf.PublicKey.(interface{ Equal(crypto.PublicKey) bool })
	if !ok || !public.Equal(signer.Public()) {
		return Cert{}, fmt.Errorf("%s: the private key does not match the first certificate of the chain", source)
	}
	return NewCert(&cert, chain, source), nil
}

// Replaced says whether its source has a newer certificate.
func (c *Cert) Replaced() bool { return c.KeptFor != 0 }

// Usages returns the ends of a handshake that c is meant for.
func (c *Cert) Usages() selector.Usage {
	if c.Replaced() {
		return c.KeptFor
	}
	return c.Path.Usages
}

// Candidate returns c as the selector takes it.
func (c *Cert) Candidate() selector.Candidate {
	return selector.Candidate{
		TLS:      c.TLS,
		Chain:    c.Chain,
		Validity: c.Path.Validity(),
		Priority: c.Priority,
		Usages:   c.Usages(),
		Replaced: c.Replaced(),
	}
}

// About makes a sentence with c as its subject, and adds what it takes to recognise c.
func (c *Cert) About(predicate string) string {
	return c.sentence(predicate, "; expiry: "+trust.Date(c.Chain[0].NotAfter))
}

// AboutIssuer makes a sentence that says that c depends on issuer, of which predicate holds.
func (c *Cert) AboutIssuer(issuer *x509.Certificate, predicate string) string {
	return c.sentence(c.Path.DependsOn(issuer, predicate), "")
}

func (c *Cert) sentence(predicate, moreDetails string) string {
	leaf := c.Chain[0]
	names := trust.List(trust.AltNames(leaf), trust.Quote)
	return fmt.Sprintf("%s: certificate %s %s (names: %s; issuer: %s%s)",
		c.Source, trust.Name(leaf), predicate, names, trust.Quote(leaf.Issuer.String()), moreDetails)
}

// Chains returns the chain of each of certs.
func Chains(certs []Cert) [][]*x509.Certificate {
	chains := make([][]*x509.Certificate, len(certs))
	for i, cert := range certs {
		chains[i] = cert.Chain
	}
	return chains
}

// Renumber returns a copy of certs that ranks them as before, but by Order alone,
// counting from first. It also returns the next free Order. A child's issuer
// preference thus orders its own certificates, and leaves Preference to its parent.
func Renumber(certs []Cert, first int) ([]Cert, int) {
	compare := func(a, b selector.Priority) int {
		return cmp.Or(cmp.Compare(a.Preference, b.Preference), cmp.Compare(a.Order, b.Order))
	}
	ranks := make([]selector.Priority, len(certs))
	for i, cert := range certs {
		ranks[i] = cert.Priority
	}
	slices.SortFunc(ranks, compare)
	ranks = slices.CompactFunc(ranks, func(a, b selector.Priority) bool { return compare(a, b) == 0 })

	renumbered := slices.Clone(certs)
	for i := range renumbered {
		priority := &renumbered[i].Priority
		position, _ := slices.BinarySearchFunc(ranks, *priority, compare)
		priority.Preference = 0
		priority.Order = first + position
	}
	return renumbered, first + len(ranks)
}

// UniqueNames counts the uses of each name within one list.
type UniqueNames map[string]int

// Take returns name, with a number if it is in use. In place of an empty name it
// takes kind and position.
func (u UniqueNames) Take(name, kind string, position int) string {
	if name == "" {
		name = fmt.Sprintf("%s %d", kind, position+1)
	}
	// The numbered name may be in use too.
	for {
		u[name]++
		if u[name] == 1 {
			return name
		}
		name = fmt.Sprintf("%s (%d)", name, u[name])
	}
}
