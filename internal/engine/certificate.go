package engine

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

// A Cert is a certificate, with all that steps have decided about it. It travels
// from child to parent by value, so those decisions survive nesting.
type Cert struct {
	TLS    *tls.Certificate
	Source string
	// Chain is TLS.Certificate, parsed.
	Chain    []*x509.Certificate
	Path     *certpath.Path
	Priority selector.Priority
	// KeptFor is zero unless its source has replaced it. It then has the usages
	// that its successor lacks, for which alone it stays in service.
	KeptFor selector.Usage
	// SelfRenewing is set if its source has a schedule of its own, and reports on that.
	SelfRenewing bool
	// CAUnlisted is set if its source vouches for its issuer, but a Chain lists
	// the CAs of another source.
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
		var err error
		if chain[i], err = x509.ParseCertificate(cert.Certificate[i]); err != nil {
			return Cert{}, fmt.Errorf("%s: element %d of the chain is not a DER certificate: %w", source, i+1, err)
		}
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

// About makes a sentence about c, with what it takes to recognise it.
func (c *Cert) About(predicate string) string {
	return c.sentence(predicate, "; expiry: "+trust.Date(c.Chain[0].NotAfter))
}

// HeldBack is the condition of a renewal that waits behind its predecessor.
func (c *Cert) HeldBack(why string, predecessor *Cert) Condition {
	return Failure(HeldBack, c.Source, fmt.Errorf("%s; its predecessor stays in service, until %s at the latest",
		c.About("is held back, because it "+why), trust.Date(predecessor.Chain[0].NotAfter)))
}

func (c *Cert) sentence(predicate, more string) string {
	leaf := c.Chain[0]
	return fmt.Sprintf("%s: certificate %s %s (names: %s; issuer: %s%s)",
		c.Source, trust.Name(leaf), predicate, trust.List(trust.AltNames(leaf), trust.Quote), trust.Quote(leaf.Issuer.String()), more)
}

// Retier folds the ranks that certs have among themselves into tiers from first
// on, and returns the next free tier. A child's issuer preference thus orders
// its own certificates, and leaves Preference free for its parent.
func Retier(certs []Cert, first int) ([]Cert, int) {
	type rank struct{ preference, tier int }
	compare := func(a, b rank) int { return cmp.Or(a.preference-b.preference, a.tier-b.tier) }
	ranks := make([]rank, len(certs))
	for i, cert := range certs {
		ranks[i] = rank{cert.Priority.Preference, cert.Priority.Order}
	}
	slices.SortFunc(ranks, compare)
	ranks = slices.Compact(ranks)

	certs = slices.Clone(certs)
	for i := range certs {
		s := &certs[i].Priority
		position, _ := slices.BinarySearchFunc(ranks, rank{s.Preference, s.Order}, compare)
		s.Preference, s.Order = 0, first+position
	}
	return certs, first + len(ranks)
}

// UniqueNames counts the uses of each name within one list.
type UniqueNames map[string]int

// Take returns name, made unique. An empty one is made of kind and position.
func (u UniqueNames) Take(name, kind string, position int) string {
	if name == "" {
		name = fmt.Sprintf("%s %d", kind, position+1)
	}
	// A numbered name may be in use too.
	for u[name]++; u[name] > 1; u[name]++ {
		name = fmt.Sprintf("%s (%d)", name, u[name])
	}
	return name
}
