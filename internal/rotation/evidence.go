package rotation

import (
	"bytes"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"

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
	if others := otherKeys(s.Object); len(others) > 0 && len(data[keyRecord]) == 0 && !ourCert && len(c.chainsForUs(data)) == 0 {
		return "data under " + trust.List(others, trust.Quote)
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
	return slices.ContainsFunc(c.chainsForUs(data), func(chain []*x509.Certificate) bool { return anchors(ca, chain) })
}

// chainsForUs returns this server's certificates under any key.
func (c *Config) chainsForUs(data map[string][]byte) (chains [][]*x509.Certificate) {
	for _, key := range slices.Sorted(maps.Keys(data)) {
		if chain := pemread.Salvage(data[key]); len(chain) > 0 && c.isForUs(chain[0]) && !c.owns(chain[0]) {
			chains = append(chains, chain)
		}
	}
	return chains
}

// strayPair returns this server's certificate and key from under other names, and the CAs beside it.
func (c *Config) strayPair(secret *corev1.Secret) (*KeyPair, []*x509.Certificate) {
	if secret == nil {
		return nil, nil
	}
	for _, chain := range c.chainsForUs(secret.Data) {
		for _, key := range otherKeys(secret) {
			data := map[string][]byte{keyCert: pemread.EncodeCertificates(chain...), keyKey: secret.Data[key]}
			if pair := readCommon(&corev1.Secret{Data: data}).Leaf; pair != nil {
				return pair, filter(allCertificates(secret), func(ca *x509.Certificate) bool { return !contains(chain, ca) && anchors(ca, chain) })
			}
		}
	}
	return nil, nil
}

func allCertificates(secret *corev1.Secret) (certs []*x509.Certificate) {
	for _, key := range slices.Sorted(maps.Keys(secret.Data)) {
		certs = trust.Union(certs, pemread.Salvage(secret.Data[key]))
	}
	return certs
}

// strayCAs are the unpublished CAs that verify a certificate for this server in the Secret.
func (d *decision) strayCAs(s *State) []*x509.Certificate {
	secret := d.view.Main.Object
	if secret == nil || len(otherKeys(secret)) == 0 {
		return nil
	}
	others := map[string][]byte{}
	for _, key := range otherKeys(secret) {
		others[key] = secret.Data[key]
	}
	chains := d.chainsForUs(others)
	return filter(trust.Union(d.targetCAs, s.Bystanders), func(ca *x509.Certificate) bool {
		return !d.owns(ca) && !contains(s.Published(), ca) && slices.ContainsFunc(chains, func(chain []*x509.Certificate) bool { return anchors(ca, chain) })
	})
}

// casInUse are the CAs that taking over the Secret as it is would publish.
func (c *Config) casInUse(s *Stored) []*x509.Certificate {
	switch {
	case s.State != nil:
		return s.State.Published()
	case s.Leaf == nil:
		return nil
	default:
		return filter(trust.Union(certOf(s.Leaf), s.CAs), func(ca *x509.Certificate) bool { return c.owns(ca) || anchors(ca, s.Leaf.Chain) })
	}
}

// refuseRevoked keeps a CA that an emergency retired from being adopted again.
func (d *decision) refuseRevoked() {
	main := *d.view.Main.Stored
	if main.Object == nil || main.Object.Annotations[takeOverAnnotation] == "true" {
		return
	}
	for _, ca := range d.casInUse(&main) {
		if main.history.isRetired(ca) && slices.Contains(main.ledger.Revoked, fingerprint(ca)) {
			main.refuse(fmt.Errorf("it holds %s, which an emergency rotation retired: delete the Secret to get a new CA, or, if that key is safe, hand it over with: kubectl -n %s annotate secret %s --overwrite %s=true",
				describe(ca), main.Object.Namespace, main.Object.Name, takeOverAnnotation), nil)
			d.view.Main.Stored = &main
			return
		}
	}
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
