package serving

import (
	"crypto/x509"

	"github.com/livecert/livecert/internal/pki/revocation"
	"github.com/livecert/livecert/internal/pki/trust"
)

// maxCANames is the room for the names of CAs in a CertificateRequest, which
// holds 64 KiB with its signature algorithms.
const maxCANames = 1<<16 - 256

// Trust is whom a provider trusts, prepared for handshakes. It is immutable, and
// a provider that keeps its child's passes it on whole. The zero value trusts nobody.
type Trust struct {
	CAs  []*x509.Certificate
	Pool *x509.CertPool
	// TooManyToList is set if their names overflow a CertificateRequest.
	TooManyToList bool
	// CRLs is nil if there are none.
	CRLs *revocation.Set
}

// NewTrust prepares cas. The engine takes each new Trust for a change, even if the CAs are the same.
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

// Same says whether both come from one call of NewTrust, and have the same CRLs.
func (t Trust) Same(other Trust) bool { return t.Pool == other.Pool && t.CRLs == other.CRLs }
