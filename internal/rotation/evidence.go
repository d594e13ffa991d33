package rotation

import (
	"bytes"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"unicode/utf8"

	"github.com/livecert/livecert/internal/pki/pemread"
	"github.com/livecert/livecert/internal/pki/trust"
)

// evidence is what shows, besides a configured name, that a Secret's content is this server's.
type evidence struct {
	// cas are known to have signed for this Secret.
	cas []*x509.Certificate
	// before is what the Secret held when it was last seen to be ours.
	before map[string][]byte
}

// checkContent fails if a write could destroy what is someone else's.
func (c *Config) checkContent(s *Stored, known evidence) error {
	if s.Object.Annotations[takeOverAnnotation] == "true" {
		return nil
	}
	content := c.foreignContent(s, known)
	if content == "" {
		return nil
	}
	return fmt.Errorf("it holds %s, which nothing shows to be this server's: check the Secret's name, "+
		"or hand it over, at the loss of what it holds, with: kubectl -n %s annotate secret %s --overwrite %s=true",
		content, s.Object.Namespace, s.Object.Name, takeOverAnnotation)
}

// foreignContent describes the first thing in s that is not known to be ours, or is empty.
func (c *Config) foreignContent(s *Stored, known evidence) string {
	data := s.Object.Data
	isNew := func(key string) bool { return len(data[key]) > 0 && !bytes.Equal(data[key], known.before[key]) }
	isOurCA := func(ca *x509.Certificate) bool { return c.owns(ca) || contains(known.cas, ca) }

	chain := pemread.Salvage(data[keyCert])
	if s.Leaf != nil {
		chain = s.Leaf.Chain
	}
	ourCert := slices.ContainsFunc(chain, c.isForUs) || slices.ContainsFunc(known.cas, func(ca *x509.Certificate) bool { return anchors(ca, chain) })
	// Where a rotator has written, a key without its certificate is damage.
	written := len(data[keyRecord]) > 0 || slices.ContainsFunc(s.CAs, isOurCA) || len(chain) > 0 && c.generationOf(chain[0].Issuer) > 0

	keyInChain := len(chain) > 0 && bytes.Contains(data[keyCert], []byte("PRIVATE KEY"))
	if !ourCert && (isNew(keyKey) && mayBeKey(data[keyKey]) || keyInChain) {
		_, unreadable := pemread.PrivateKey(pemread.Input{Data: data[keyKey]})
		switch mismatched := s.Leaf == nil && unreadable == nil; {
		case len(chain) > 0 && (!mismatched || !written):
			return describe(chain[0]) + " and a key"
		case !written:
			return "a key in " + keyKey
		}
	}
	if isNew(keyCAKey) && mayBeKey(data[keyCAKey]) {
		recordDamaged := len(data[keyRecord]) > 0 && !json.Valid(data[keyRecord])
		switch ca := caFor(data[keyCAKey], s.CAs); {
		case ca == nil && !written:
			return "a key in " + keyCAKey
		case ca != nil && !isOurCA(ca.Cert()) && !recordDamaged && !c.signsForUs(ca.Cert(), data):
			return describe(ca.Cert()) + " and its key"
		}
	}
	if certs := slices.Concat(chain, s.CAs); len(certs) > 0 && !ourCert && !written && !mayBeKey(data[keyCAKey]) && (isNew(keyCert) || isNew(keyCAs)) {
		return describe(certs[0])
	}
	return ""
}

// isForUs says whether cert is from a CA made for this Secret, or has a configured
// name. A wildcard does not count, because it serves others too. Nor does a loopback
// name, which any server may have, unless we have no other.
func (c *Config) isForUs(cert *x509.Certificate) bool {
	hosts := hostsOf(cert)
	return c.generationOf(cert.Issuer) > 0 || slices.ContainsFunc(append([]Subject{c.Main}, c.Extras...), func(s Subject) bool {
		onlyLoopback := !slices.ContainsFunc(s.Hosts, func(host string) bool { return !trust.IsLoopback(host) })
		counts := func(name string) bool { return name != "" && (onlyLoopback || !trust.IsLoopback(name)) }
		return counts(s.CommonName) && s.CommonName == cert.Subject.CommonName ||
			slices.ContainsFunc(s.Hosts, func(host string) bool { return counts(host) && slices.Contains(hosts, host) })
	})
}

// signsForUs looks under every key, since cert-controller can be told to use another.
func (c *Config) signsForUs(ca *x509.Certificate, data map[string][]byte) bool {
	for _, value := range data {
		if chain := pemread.Salvage(value); len(chain) > 0 && c.isForUs(chain[0]) && anchors(ca, chain) {
			return true
		}
	}
	return false
}

var encodedKey = regexp.MustCompile(`[A-Za-z0-9+/]{40}`)

// mayBeKey tells a placeholder from a key in any form, encrypted or damaged too.
// The shortest key has 32 bytes, which are either binary or one long word.
func mayBeKey(data []byte) bool {
	return len(data) >= 32 && !utf8.Valid(data) || encodedKey.Match(data)
}

func describe(cert *x509.Certificate) string {
	if names := trust.AltNames(cert); len(names) > 0 && !cert.IsCA {
		return "a certificate for " + trust.List(names, trust.Quote)
	}
	if cert.IsCA {
		return "the CA " + trust.Name(cert)
	}
	return "the certificate " + trust.Name(cert)
}
