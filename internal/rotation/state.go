package rotation

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"slices"
	"time"

	"github.com/livecert/livecert/internal/pki/pemread"
	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/provider"
)

// maxHistory bounds the lists of retired CAs and handled requests.
const maxHistory = 32

// A State is the content of the CA's Secret. Steps return modified copies.
type State struct {
	// Signer is nil while a certificate that came without its CA key is served.
	Signer *KeyPair
	// Next is the staged CA, if there is one.
	Next *KeyPair
	// Previous are the CAs that stay published until the next prune.
	Previous []*x509.Certificate
	// Bystanders came in an adopted ca.crt and have nothing to do with our
	// leaf. They stay there, but are not injected.
	Bystanders []*x509.Certificate
	// Cross is the signer, certified by its predecessor.
	Cross *x509.Certificate
	// Leaf is nil if the stored one is missing or is not the signer's.
	Leaf *KeyPair

	History
	ledger ledger
	// bundlePEM is ca.crt as stored. It is nil once the CAs have changed.
	bundlePEM []byte
	// crlPEM has the revocation lists that others have put into ca.crt.
	crlPEM []byte
}

// History is the part of a State that its certificates do not tell.
type History struct {
	// Generation is the highest that any CA of this Secret has had.
	Generation int `json:"generation"`
	// Epoch is new after each promotion and restore. A replica that missed a
	// restore must not count the time before it towards Overlap.
	Epoch string `json:"epoch,omitempty"`
	// AdoptedAt is when a CA made by someone else was taken over.
	AdoptedAt time.Time `json:"adoptedAt,omitzero"`
	// Deleted is set from the restore of a deleted Secret until the rotation
	// that the deletion asked for is staged.
	Deleted bool `json:"deleted,omitempty"`
	// Requested is set if an annotation asked for the rotation in progress, which
	// then resets the names. Emergency says which annotation.
	Requested bool `json:"requested,omitempty"`
	Emergency bool `json:"emergency,omitempty"`
	// Retired has the fingerprints of CAs to remove from every bundle.
	Retired []string `json:"retired,omitempty"`
	// Handled has the digests of requests that have been acted on.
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
	return trust.Union(certOf(s.Signer), s.Previous, certOf(s.Next))
}

// Bundle returns the content of ca.crt.
func (s *State) Bundle() []byte {
	if s.bundlePEM != nil {
		return s.bundlePEM
	}
	return append(pemread.EncodeCertificates(trust.Union(s.Published(), s.Bystanders)...), s.crlPEM...)
}

// expiring returns the certificate whose end is the end of what is served now.
func (s *State) expiring() *x509.Certificate {
	if s.Signer != nil {
		return s.Signer.Cert()
	}
	first := s.Leaf.Cert()
	if len(s.Previous) > 0 && s.Previous[0].NotAfter.Before(first.NotAfter) {
		return s.Previous[0]
	}
	return first
}

func (s *State) sameSigner(other *State) bool {
	return slices.EqualFunc(certOf(s.Signer), certOf(other.Signer), (*x509.Certificate).Equal)
}

func certOf(pair *KeyPair) []*x509.Certificate {
	if pair == nil {
		return nil
	}
	return pair.Chain[:1:1]
}

func (h *History) isRetired(ca *x509.Certificate) bool {
	return len(h.Retired) > 0 && slices.Contains(h.Retired, fingerprint(ca))
}

func (h *History) retire(cas []*x509.Certificate) {
	for _, ca := range cas {
		h.Retired = remember(h.Retired, fingerprint(ca))
	}
}

// reinstate takes the published CAs off the list of retired ones.
func (s *State) reinstate() {
	for _, ca := range filter(s.Published(), s.isRetired) {
		isIt := func(id string) bool { return id == fingerprint(ca) }
		s.Retired = slices.DeleteFunc(slices.Clone(s.Retired), isIt)
		s.ledger.Revoked = slices.DeleteFunc(slices.Clone(s.ledger.Revoked), isIt)
	}
}

// requests says whether annotations hold a request under key that is not handled.
func (h *History) requests(annotations map[string]string, key string) bool {
	return annotations[key] != "" && !slices.Contains(h.Handled, requestDigest(annotations, key))
}

// markHandled records the requests that annotations hold now. Handled ones are
// recorded again, so that a standing annotation never drops off the list.
func (h *History) markHandled(annotations map[string]string) {
	for _, key := range requestAnnotations {
		if annotations[key] != "" {
			h.Handled = remember(h.Handled, requestDigest(annotations, key))
		}
	}
}

func requestDigest(annotations map[string]string, key string) string {
	sum := sha256.Sum256([]byte(key + "=" + annotations[key]))
	return hex.EncodeToString(sum[:8])
}

// remember returns a bounded copy of list with item at its end.
func remember(list []string, item string) []string {
	list = slices.DeleteFunc(slices.Clone(list), func(other string) bool { return other == item })
	return append(list[max(0, len(list)+1-maxHistory):], item)
}
