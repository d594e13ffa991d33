package provider

import (
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/livecert/livecert/internal/trust"
)

// maxNames bounds the names that one message lists.
const maxNames = 8

// about makes a sentence about c, with what it takes to recognise it.
func (c *Certificate) about(predicate string) string {
	return c.sentence(predicate, "; expiry: "+date(c.chain[0].NotAfter))
}

// aboutIssuer leaves out the leaf's expiry, so that a renewal is no new cause.
func (c *Certificate) aboutIssuer(issuer *x509.Certificate, predicate string) string {
	return c.sentence(c.dependsOn(issuer)+predicate, "")
}

func (c *Certificate) sentence(predicate, more string) string {
	leaf := c.chain[0]
	return fmt.Sprintf("%s: certificate %s %s (names: %s; issuer: %s%s)",
		c.Source, nameOf(leaf), predicate, quoted(hostsOf(leaf)), trust.Quote(leaf.Issuer.String()), more)
}

// problem says why c is not fit, or is empty if it is.
func (c *Certificate) problem(now time.Time) string {
	switch {
	case c.flaw != nil:
		return "cannot complete a handshake: " + c.flaw.Error()
	case !inDate(c.chain[0], now):
		return outOfDate(c.chain[0], now)
	case c.path.validity.Chain.Contains(now):
		return ""
	}
	issuer := c.path.issuers[slices.IndexFunc(c.path.issuers, func(issuer *x509.Certificate) bool { return !inDate(issuer, now) })]
	return c.dependsOn(issuer) + outOfDate(issuer, now)
}

func (c *Certificate) dependsOn(issuer *x509.Certificate) string {
	role := "intermediate"
	if issuer == c.ca() {
		role = "CA"
	}
	return fmt.Sprintf("depends on the %s %s, which ", role, nameOf(issuer))
}

func outOfDate(cert *x509.Certificate, now time.Time) string {
	if now.Before(cert.NotBefore) {
		return "is not valid until " + date(cert.NotBefore)
	}
	return "expired at " + date(cert.NotAfter)
}

// nameOf falls back on a host, because cert-manager leaves the subject empty.
func nameOf(cert *x509.Certificate) string {
	if subject := cert.Subject.String(); subject != "" {
		return trust.Quote(subject)
	}
	if hosts := hostsOf(cert); len(hosts) > 0 {
		return trust.Quote(hosts[0])
	}
	return "with no name"
}

// hostsOf returns every kind of subject alternative name.
func hostsOf(cert *x509.Certificate) []string {
	hosts := slices.Clone(cert.DNSNames)
	for _, ip := range cert.IPAddresses {
		hosts = append(hosts, ip.String())
	}
	for _, uri := range cert.URIs {
		hosts = append(hosts, uri.String())
	}
	return append(hosts, cert.EmailAddresses...)
}

// unquoted is for the values of a log line, which the logger quotes.
func unquoted(quotedText string) string { return strings.ReplaceAll(quotedText, `"`, "") }

func quoted(texts []string) string {
	if len(texts) == 0 {
		return "none"
	}
	var list []string
	for _, text := range texts[:min(len(texts), maxNames)] {
		list = append(list, trust.Quote(text))
	}
	if len(texts) > maxNames {
		list = append(list, fmt.Sprintf("and %d more", len(texts)-maxNames))
	}
	return strings.Join(list, ", ")
}

func date(t time.Time) string { return t.UTC().Format(time.RFC3339) }
