package provider

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"time"

	"github.com/go-logr/logr"

	"github.com/livecert/livecert/internal/trust"
	"github.com/livecert/livecert/provider/internal/certpath"
	"github.com/livecert/livecert/provider/internal/selector"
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
	chain    []*x509.Certificate
	path     *certpath.Path
	standing selector.Standing
	// log is its source's own logger, if that was given one.
	log logr.Logger
}

func newCertificate(pair *tls.Certificate, chain []*x509.Certificate, source string) Certificate {
	return Certificate{TLS: pair, Source: source, chain: chain, path: certpath.New(chain)}.verifiedBy(nil)
}

// verifiedBy returns c with its path to one of cas, if there is one.
func (c Certificate) verifiedBy(cas []*x509.Certificate) Certificate {
	c.path = c.path.To(cas)
	c.ChainNotAfter = c.path.Dates.Chain.NotAfter
	return c
}

// about makes a sentence about c, with what it takes to recognise it.
func (c *Certificate) about(predicate string) string {
	return c.sentence(predicate, "; expiry: "+trust.Date(c.chain[0].NotAfter))
}

// aboutIssuer leaves out the leaf's expiry, so that a renewal is no new cause.
func (c *Certificate) aboutIssuer(issuer *x509.Certificate, predicate string) string {
	return c.sentence(c.path.DependsOn(issuer, predicate), "")
}

func (c *Certificate) sentence(predicate, more string) string {
	leaf := c.chain[0]
	return fmt.Sprintf("%s: certificate %s %s (names: %s; issuer: %s%s)",
		c.Source, trust.Name(leaf), predicate, trust.List(trust.AltNames(leaf), trust.Quote), trust.Quote(leaf.Issuer.String()), more)
}
