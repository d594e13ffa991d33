package adopt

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
	"github.com/livecert/livecert/internal/rotation/format"
	"github.com/livecert/livecert/internal/rotation/issue"
)

// evidence is what shows, besides a configured name, that a Secret's content is this server's.
type evidence struct {
	// cas are known to have signed for this Secret.
	cas []*x509.Certificate
	// before is the Secret's data when it was last seen to be ours.
	before map[string][]byte
}

func isHandedOver(secret *corev1.Secret) bool {
	return secret.Annotations[format.TakeOverAnnotation] == "true"
}

func handOverCommand(secret *corev1.Secret) string {
	return fmt.Sprintf("kubectl -n %s annotate secret %s --overwrite %s=true", secret.Namespace, secret.Name, format.TakeOverAnnotation)
}

// checkContent fails if a write could destroy what is someone else's, or put a private
// key where someone else's readers get it.
func (j Judge) checkContent(s *format.Secret, known evidence) error {
	if isHandedOver(s.Object) {
		return nil
	}
	c := j.newContent(s, known)
	for _, findForeign := range []func() string{c.foreignKey, c.foreignCAKey, c.foreignCertificate, c.foreignData} {
		if found := findForeign(); found != "" {
			return fmt.Errorf("it holds %s, which nothing shows to be this server's: check the Secret's name, "+
				"or hand it over, at the loss of any certificate and key that the rotator replaces, with: %s", found, handOverCommand(s.Object))
		}
	}
	return nil
}

// content is a Secret's data under examination. Each of its foreign methods describes
// one kind of thing that is not known to be ours, or returns "" if there is none.
type content struct {
	judge  Judge
	secret *format.Secret
	data   map[string][]byte
	known  evidence
	// chain is what tls.crt holds, with or without its key.
	chain []*x509.Certificate
	// chainIsOurs is set if chain is known to be for this server.
	chainIsOurs bool
	// wasWritten is set if a rotator has left traces. A key without its certificate is
	// then damage, and not somebody's only copy.
	wasWritten bool
}

func (j Judge) newContent(s *format.Secret, known evidence) content {
	c := content{judge: j, secret: s, data: s.Object.Data, known: known}
	if s.Leaf != nil {
		c.chain = s.Leaf.Chain
	} else {
		c.chain = pemread.Salvage(c.data[format.KeyCert])
	}
	anchorsChain := func(ca *x509.Certificate) bool { return trust.Anchors(ca, c.chain) }
	c.chainIsOurs = slices.ContainsFunc(c.chain, j.IsForServer) || slices.ContainsFunc(known.cas, anchorsChain)

	isFromOwnCA := len(c.chain) > 0 && j.Naming.Generation(c.chain[0].Issuer) > 0
	c.wasWritten = c.hasRecord() || isFromOwnCA || slices.ContainsFunc(s.CAs, c.isOurCA)
	return c
}

func (c content) hasRecord() bool { return len(c.data[format.KeyRecord]) > 0 }

func (c content) isOurCA(ca *x509.Certificate) bool {
	return c.judge.Naming.IsOwn(ca) || trust.Contains(c.known.cas, ca)
}

// isNew says whether key has a value that it did not have when the Secret was ours.
func (c content) isNew(key string) bool {
	return len(c.data[key]) > 0 && !bytes.Equal(c.data[key], c.known.before[key])
}

func (c content) hasNewKey(key string) bool { return c.isNew(key) && mayBeKey(c.data[key]) }

// foreignKey looks at tls.key, and for a key inside tls.crt.
func (c content) foreignKey() string {
	if c.chainIsOurs {
		return ""
	}
	keyIsInChain := len(c.chain) > 0 && bytes.Contains(c.data[format.KeyCert], []byte("PRIVATE KEY"))
	if !keyIsInChain && !c.hasNewKey(format.KeyKey) {
		return ""
	}
	_, parseErr := pemread.PrivateKey(pemread.Input{Data: c.data[format.KeyKey]})
	isMismatched := c.secret.Leaf == nil && parseErr == nil
	hasNoCertificate := len(c.chain) == 0 || isMismatched
	switch {
	case c.wasWritten && hasNoCertificate:
		return ""
	case len(c.chain) == 0:
		return "a key in " + format.KeyKey
	default:
		return describe(c.chain[0]) + " and a key"
	}
}

// foreignCAKey looks at ca.key.
func (c content) foreignCAKey() string {
	if !c.hasNewKey(format.KeyCAKey) {
		return ""
	}
	pair := format.CAWithKey(c.secret.CAs, c.data[format.KeyCAKey])
	if pair == nil {
		if c.wasWritten {
			return ""
		}
		return "a key in " + format.KeyCAKey
	}
	ca := pair.Cert()
	recordIsDamaged := c.hasRecord() && !json.Valid(c.data[format.KeyRecord])
	if c.isOurCA(ca) || recordIsDamaged {
		return ""
	}
	// cert-controller can be told to keep its certificate under another key.
	for _, chain := range c.serversChains() {
		if trust.Anchors(ca, chain) {
			return ""
		}
	}
	return describe(ca) + " and its key"
}

// foreignCertificate looks at certificates that come without any key.
func (c content) foreignCertificate() string {
	if c.chainIsOurs || c.wasWritten || mayBeKey(c.data[format.KeyCAKey]) {
		return ""
	}
	certs := slices.Concat(c.chain, c.secret.CAs)
	hasChanged := c.isNew(format.KeyCert) || c.isNew(format.KeyCAs)
	if len(certs) == 0 || !hasChanged {
		return ""
	}
	return describe(certs[0])
}

// foreignData looks at the keys that the rotator does not use, such as a password's.
// A copy of our CA is no evidence here, since any client's Secret may have one.
func (c content) foreignData() string {
	if c.hasRecord() || c.chainIsOurs {
		return ""
	}
	others := format.OtherKeys(c.secret.Object)
	if len(others) == 0 || len(c.serversChains()) > 0 {
		return ""
	}
	return "data under " + trust.List(others, trust.Quote)
}

func (c content) serversChains() [][]*x509.Certificate {
	return c.judge.chainsUnder(c.data, slices.Sorted(maps.Keys(c.data)))
}

// IsForServer says whether cert is from a CA that was made for this Secret, or has a
// configured name. A wildcard does not count, because it serves others too.
func (j Judge) IsForServer(cert *x509.Certificate) bool {
	if j.Naming.Generation(cert.Issuer) > 0 {
		return true
	}
	return slices.ContainsFunc(j.Subjects, func(subject issue.Subject) bool { return sharesName(subject, cert) })
}

// sharesName passes over loopback names, which any server may have, unless subject has no other.
func sharesName(subject issue.Subject, cert *x509.Certificate) bool {
	hasOtherName := slices.ContainsFunc(subject.Hosts, func(host string) bool { return !trust.IsLoopback(host) })
	counts := func(name string) bool { return !hasOtherName || !trust.IsLoopback(name) }

	if name := subject.CommonName; name != "" && name == cert.Subject.CommonName && counts(name) {
		return true
	}
	hosts := issue.Hosts(cert)
	return slices.ContainsFunc(subject.Hosts, func(host string) bool { return counts(host) && slices.Contains(hosts, host) })
}

var encodedKey = regexp.MustCompile(`[A-Za-z0-9+/]{40}`)

// mayBeKey tells a placeholder from a key in any form, even an encrypted or damaged one.
// The shortest key has 32 bytes, which are either binary or one long word.
func mayBeKey(data []byte) bool {
	isBinary := len(data) >= 32 && !utf8.Valid(data)
	return isBinary || encodedKey.Match(data)
}

func describe(cert *x509.Certificate) string {
	if cert.IsCA {
		return "the CA " + trust.Name(cert)
	}
	if names := trust.AltNames(cert); len(names) > 0 {
		return "a certificate for " + trust.List(names, trust.Quote)
	}
	return "the certificate " + trust.Name(cert)
}
