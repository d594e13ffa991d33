package selector

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"slices"
	"time"
)

// A score is how well a candidate suits one handshake.
type score struct {
	*entry
	// supported is set if the peer can use its key.
	supported bool
	status    Status
	// accepted is set if a server listed one of its issuers.
	accepted bool
	wildcard bool
}

// beats is the order of selection, after names.
func (s score) beats(other score) bool {
	switch {
	case other.entry == nil:
		return true
	case s.supported != other.supported:
		return s.supported
	case s.status != other.status:
		return s.status > other.status
	case s.accepted != other.accepted:
		return s.accepted
	case s.Priority.Preference != other.Priority.Preference:
		return s.Priority.Preference < other.Priority.Preference
	case s.Priority.Order != other.Priority.Order:
		return s.Priority.Order < other.Priority.Order
	case s.wildcard != other.wildcard:
		return other.wildcard
	default:
		return s.position < other.position
	}
}

// byPriority is the order of beats without the peer and the time. An index keeps
// its entries in it, so that a handshake can stop at the first that is valid.
func byPriority(a, b *entry) int {
	switch x, y := (score{entry: a}), (score{entry: b}); {
	case x.beats(y):
		return -1
	case y.beats(x):
		return 1
	default:
		return 0
	}
}

// An entry is a candidate in an index.
type entry struct {
	*Candidate
	key      keyType
	position int
}

// A keyType is equal for keys that a peer can use either all or none of.
type keyType struct {
	algorithm x509.PublicKeyAlgorithm
	bits      int
	// limited is set for a key, in hardware say, that has only some signature schemes.
	limited *tls.Certificate
}

func keyTypeOf(cert *tls.Certificate) keyType {
	t := keyType{algorithm: cert.Leaf.PublicKeyAlgorithm}
	switch key := cert.Leaf.PublicKey.(type) {
	case *rsa.PublicKey:
		t.bits = key.N.BitLen()
	case *ecdsa.PublicKey:
		t.bits = key.Params().BitSize
	}
	if cert.SupportedSignatureAlgorithms != nil {
		t.limited = cert
	}
	return t
}

// A group holds entries of one key type, in order of priority.
type group []*entry

// best returns the first entry of those with the highest status.
func (g group) best(now time.Time) score {
	best := score{entry: g[0]}
	for _, e := range g {
		if status := e.Validity.At(now); status > best.status {
			best.entry = e
			best.status = status
		}
		if best.status == Valid {
			break
		}
	}
	return best
}

// A ranking holds the candidates for one name.
type ranking struct {
	// sole is set if there is nothing to choose.
	sole   *tls.Certificate
	groups []group
	// wildcards also cover the name. They are shared, not copied, so that the
	// index stays linear in size.
	wildcards []group
}

// with adds e to r, which may be nil.
func (r *ranking) with(e *entry) *ranking {
	if r == nil {
		r = &ranking{sole: e.TLS}
	} else if r.sole != e.TLS {
		r.sole = nil
	}
	if i := slices.IndexFunc(r.groups, func(g group) bool { return g[0].key == e.key }); i >= 0 {
		r.groups[i] = append(r.groups[i], e)
	} else {
		r.groups = append(r.groups, group{e})
	}
	return r
}

func (r *ranking) addWildcards(wildcards *ranking) {
	if wildcards == nil {
		return
	}
	r.wildcards = wildcards.groups
	if r.sole != wildcards.sole {
		r.sole = nil
	}
}

// mixed says whether key types differ. Only then is crypto/tls asked which
// ones the peer supports, which allocates.
func (r *ranking) mixed() bool {
	if len(r.groups) > 1 || len(r.wildcards) > 1 {
		return true
	}
	return len(r.wildcards) == 1 && r.wildcards[0][0].key != r.groups[0][0].key
}

func (r *ranking) best(hello *tls.ClientHelloInfo, now time.Time) *tls.Certificate {
	var best score
	for i, groups := range [...][]group{r.groups, r.wildcards} {
		for _, g := range groups {
			s := g.best(now)
			s.wildcard = i == 1
			// Asking crypto/tls is costly, so only a candidate that could win is checked.
			s.supported = true
			if s.beats(best) && hello != nil && r.mixed() {
				s.supported = supportsKey(*hello, s.TLS)
			}
			if s.beats(best) {
				best = s
			}
		}
	}
	return best.TLS
}

// supportsKey takes a copy of the hello, which still knows the server's settings.
func supportsKey(hello tls.ClientHelloInfo, cert *tls.Certificate) bool {
	hello.ServerName = "" // The index has dealt with names.
	return hello.SupportsCertificate(cert) == nil
}

// ForCertificateRequest returns the certificate that a client should send. It
// is empty if strict mode allows none.
func (x *Index) ForCertificateRequest(request *tls.CertificateRequestInfo) *tls.Certificate {
	if len(x.clients) == 1 && !x.clients[0].Priority.Strict {
		return x.clients[0].TLS
	}
	if request == nil {
		request = &tls.CertificateRequestInfo{}
	}
	keys := tls.CertificateRequestInfo{Version: request.Version, SignatureSchemes: request.SignatureSchemes}
	now := x.clock.Now()
	var best score
	for _, e := range x.clients {
		s := score{entry: e, supported: true, status: e.Validity.At(now), accepted: e.issuedByAny(request.AcceptableCAs)}
		refused := e.Priority.Strict && !s.accepted
		if refused || !s.beats(best) {
			continue
		}
		s.supported = !x.mixedClients || keys.SupportsCertificate(e.TLS) == nil
		if s.supported && s.status == Valid && s.accepted {
			return e.TLS // No later entry can beat it, since they are in order of priority.
		}
		if s.beats(best) {
			best = s
		}
	}
	if best.entry == nil {
		return &tls.Certificate{}
	}
	return best.TLS
}

// issuedByAny is true for an empty list too, which accepts every issuer.
func (e *entry) issuedByAny(subjects [][]byte) bool {
	for _, cert := range e.Chain {
		for _, subject := range subjects {
			if bytes.Equal(cert.RawIssuer, subject) {
				return true
			}
		}
	}
	return len(subjects) == 0
}
