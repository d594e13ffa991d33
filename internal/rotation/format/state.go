// Package format is the rotator's Secret: what it holds, how that is stored, and
// when its next step is due. The replicas and the command read it with this same
// code. README.md, beside this file, describes the stored bytes.
package format

import (
	"crypto"
	"crypto/x509"
	"slices"
	"time"

	"github.com/livecert/livecert/internal/pki/pemread"
	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/provider"
)

// maxHistory bounds the lists of retired CAs and of handled requests.
const maxHistory = 32

// A State is the content of the CA's Secret. Each step of a rotation makes a
// changed copy, so nobody modifies a State that has been read.
type State struct {
	// Signer is the CA that issues certificates. It is nil while a certificate that
	// was adopted without its CA's key is served.
	Signer *KeyPair
	// SignerErr is set if an adopted Signer cannot issue this server's certificates,
	// as when its name constraints rule them out. It is not stored: a replica finds
	// it out by trying.
	SignerErr error
	// Next is the staged CA, if there is one.
	Next *KeyPair
	// Previous are the CAs that no longer sign, and stay published until the prune.
	Previous []*x509.Certificate
	// Cross is the Signer's certificate as signed by its predecessor, or nil. With it
	// in the chain, a client that has only the old CA accepts a new certificate.
	Cross *x509.Certificate
	// Leaf is the serving certificate. It is nil if the stored one is missing, or is
	// not from the Signer.
	Leaf *KeyPair

	// Unrelated are the CAs that others have put into ca.crt, such as that of a
	// server's clients. They stay there, but go into no target.
	Unrelated []*x509.Certificate
	// CRLs are the revocation lists that others have put into ca.crt, as PEM.
	CRLs []byte
	// StoredBundle is ca.crt as it was read. A step that changes the CAs clears it.
	StoredBundle []byte

	History
	// Ledger says which CAs may be removed from bundles that others use too.
	Ledger Ledger
}

// History is the part of a State that its certificates do not tell.
type History struct {
	// Generation is the highest that any CA of this Secret has had.
	Generation int `json:"generation"`
	// Epoch is a random string that is new after each promotion and restore. A replica
	// that missed a restore must not count the time before it towards Overlap.
	Epoch string `json:"epoch,omitempty"`
	// AdoptedAt is when a CA that someone else made was taken over.
	AdoptedAt time.Time `json:"adoptedAt,omitzero"`
	// Deleted is set from the restore of a deleted Secret until a new CA is staged,
	// because deleting the Secret is how people ask for new keys.
	Deleted bool `json:"deleted,omitempty"`
	// Requested is set if an annotation asked for the rotation in progress, which
	// then resets the certificates' names to the configured ones.
	Requested bool `json:"requested,omitempty"`
	// Emergency is set if that annotation was [RotateEmergencyAnnotation].
	Emergency bool `json:"emergency,omitempty"`
	// Retired has the fingerprints of the CAs that are to leave the bundles.
	Retired []string `json:"retired,omitempty"`
	// Handled has the digests of the requests that have been acted on.
	Handled []string `json:"handled,omitempty"`
}

// Phase says how far a rotation has come.
func (s *State) Phase() provider.Phase {
	switch {
	case s.Next != nil:
		return provider.PhaseStaged
	case len(s.Previous) > 0:
		return provider.PhasePromoted
	default:
		return provider.PhaseSteady
	}
}

// Published returns the CAs that every target must hold, the signer first.
func (s *State) Published() []*x509.Certificate {
	return trust.Union(s.Signer.Certs(), s.Previous, s.Next.Certs())
}

// Bundle returns the content of ca.crt.
func (s *State) Bundle() []byte {
	if s.StoredBundle != nil {
		return s.StoredBundle
	}
	cas := pemread.EncodeCertificates(trust.Union(s.Published(), s.Unrelated)...)
	return append(cas, s.CRLs...)
}

// CanIssue is false if the CA was adopted without its key, or with one that is of no use.
func (s *State) CanIssue() bool { return s.Signer != nil && s.SignerErr == nil }

// WillCrossSign says whether a promotion now would make a cross-certificate. In an
// emergency it does not, because the stolen CA must vouch for nothing new.
func (s *State) WillCrossSign(now time.Time) bool {
	if s.Emergency || !s.CanIssue() {
		return false
	}
	signer := s.Signer.Cert()
	return !signer.MaxPathLenZero && !IsOutOfDate(signer, now)
}

// Expiring returns the certificate by whose end the staged CA must have taken over.
// That is the signer, unless the leaf was adopted alone and so cannot be renewed.
func (s *State) Expiring() *x509.Certificate {
	if s.Signer != nil {
		return s.Signer.Cert()
	}
	if len(s.Previous) > 0 && s.Previous[0].NotAfter.Before(s.Leaf.Cert().NotAfter) {
		return s.Previous[0]
	}
	return s.Leaf.Cert()
}

// HasSignerOf says whether both states have the same signer, or none.
func (s *State) HasSignerOf(other *State) bool {
	return trust.Equal(s.Signer.Certs(), other.Signer.Certs())
}

// IsRetired says whether ca is to leave the bundles.
func (h *History) IsRetired(ca *x509.Certificate) bool {
	return len(h.Retired) > 0 && slices.Contains(h.Retired, trust.Fingerprint(ca))
}

// Retire has cas removed from the bundles, once they are no longer published.
func (h *History) Retire(cas []*x509.Certificate) {
	for _, ca := range cas {
		h.Retired = withLatest(h.Retired, trust.Fingerprint(ca))
	}
}

// Reinstate takes the published CAs off the list of retired ones, as is needed when
// a CA is adopted for a second time. A Secret that publishes a retired CA would
// look like an old copy of itself.
func (s *State) Reinstate() {
	for _, ca := range trust.Filter(s.Published(), s.IsRetired) {
		s.Retired = without(s.Retired, trust.Fingerprint(ca))
		s.Ledger.Revoked = without(s.Ledger.Revoked, trust.Fingerprint(ca))
	}
}

// withLatest returns a copy of list that ends with item, and has lost its oldest if it was full.
func withLatest(list []string, item string) []string {
	list = append(without(list, item), item)
	return list[max(0, len(list)-maxHistory):]
}

func without(list []string, item string) []string {
	return slices.DeleteFunc(slices.Clone(list), func(other string) bool { return other == item })
}

// A KeyPair is a certificate chain and its key.
type KeyPair struct {
	Chain []*x509.Certificate
	Key   crypto.Signer
	// CertPEM and KeyPEM are the bytes as they are stored, which a write keeps.
	CertPEM, KeyPEM []byte
}

// Cert returns the first certificate of the chain.
func (p *KeyPair) Cert() *x509.Certificate { return p.Chain[0] }

// Certs returns [KeyPair.Cert] as a list, which is empty if p is nil.
func (p *KeyPair) Certs() []*x509.Certificate {
	if p == nil {
		return nil
	}
	return p.Chain[:1:1]
}

// WithCross returns the pair with its certificate followed by cross alone, or by
// nothing if that is nil. It returns p itself if p has that chain already.
func (p *KeyPair) WithCross(cross *x509.Certificate) *KeyPair {
	chain := p.Certs()
	if cross != nil {
		chain = append(chain, cross)
	}
	if trust.Equal(chain, p.Chain) {
		return p
	}
	return &KeyPair{Chain: chain, Key: p.Key, CertPEM: pemread.EncodeCertificates(chain...), KeyPEM: p.KeyPEM}
}
