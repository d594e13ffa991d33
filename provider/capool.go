package provider

import (
	"crypto/x509"
	"errors"
	"fmt"

	"github.com/livecert/livecert/internal/trust"
)

// maxCANames is the room for the names of CAs in a CertificateRequest, which
// holds 64 KiB with its signature algorithms.
const maxCANames = 1<<16 - 256

// A caPool is a set of CAs, prepared for handshakes.
type caPool struct {
	pool *x509.CertPool
	// tooManyToList is set if their names overflow a CertificateRequest.
	tooManyToList bool
}

func newCAPool(cas []*x509.Certificate) caPool {
	size := 0
	for _, ca := range cas {
		size += 2 + len(ca.RawSubject)
	}
	return caPool{pool: trust.NewPool(cas), tooManyToList: size > maxCANames}
}

// trusted returns the snapshot's CAs, or the reason why there are none.
func (s *Snapshot) trusted() (caPool, error) {
	switch {
	case s == nil:
		return caPool{}, fmt.Errorf("no CA to verify the peer with: %w", errNotRead)
	case len(s.CAs) == 0:
		why := s.whyEmpty()
		if errors.Is(why, errSourceHasNone) {
			why = fmt.Errorf("%w; give the provider a CA file, or put ca.crt in its Secret", why)
		}
		return caPool{}, fmt.Errorf("no CA to verify the peer with: %w", why)
	case s.published():
		return s.pool, nil
	default:
		return newCAPool(s.CAs), nil
	}
}
