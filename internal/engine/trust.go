package engine

import (
	"crypto/x509"
	"errors"
	"fmt"
	"slices"

	"github.com/livecert/livecert/internal/pki/revocation"
	"github.com/livecert/livecert/internal/pki/trust"
)

// maxCANames is the room for the names of CAs in a CertificateRequest, which
// holds 64 KiB with its signature algorithms.
const maxCANames = 1<<16 - 256

// Trust is whom a provider trusts, prepared for handshakes. It is immutable, and
// a step that keeps its child's passes it on whole. The zero value trusts nobody.
type Trust struct {
	CAs  []*x509.Certificate
	Pool *x509.CertPool
	// TooManyToList is set if their names overflow a CertificateRequest.
	TooManyToList bool
	// CRLs is nil if there are none.
	CRLs *revocation.Set
}

// NewTrust prepares cas. That is a change to the engine, even if they are the same.
func NewTrust(cas []*x509.Certificate) Trust {
	if len(cas) == 0 {
		return Trust{}
	}
	size := 0
	for _, ca := range cas {
		size += 2 + len(ca.RawSubject)
	}
	return Trust{CAs: cas, Pool: trust.NewPool(cas), TooManyToList: size > maxCANames}
}

// WithCRLs returns t with crls in force.
func (t Trust) WithCRLs(crls *revocation.Set) Trust {
	if t.Pool != nil {
		t.CRLs = crls
	}
	return t
}

// Same says whether both are one prepared value.
func (t Trust) Same(other Trust) bool { return t.Pool == other.Pool && t.CRLs == other.CRLs }

// TrustOf returns the CAs of s, or the reason why there are none.
func TrustOf(s *Snapshot) (Trust, error) {
	switch {
	case s == nil:
		return Trust{}, fmt.Errorf("no CA to verify the peer with: %w", errNotRead)
	case len(s.CAs) == 0:
		why := s.whyEmpty()
		if errors.Is(why, errSourceHasNone) {
			why = fmt.Errorf("%w; give the provider a CA file, or put ca.crt in its Secret", why)
		}
		return Trust{}, fmt.Errorf("no CA to verify the peer with: %w", why)
	case s.state == nil:
		return NewTrust(s.CAs), nil
	case s.published(), slices.Equal(s.CAs, s.state.Trust.CAs):
		return s.state.Trust, nil
	default:
		// Editing the CAs of a copy un-revokes nobody.
		return NewTrust(s.CAs).WithCRLs(s.state.Trust.CRLs), nil
	}
}
