package provider

import (
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
)

// trust is a set of CAs, prepared for handshakes.
type trust struct {
	pool   *x509.CertPool
	digest string
}

func newTrust(cas []*x509.Certificate) trust {
	hash := sha256.New()
	for _, ca := range cas {
		hash.Write(ca.Raw)
	}
	return trust{pool: newPool(cas), digest: hex.EncodeToString(hash.Sum(nil))}
}

// newPool never returns nil, which crypto/x509 would take for the system roots.
func newPool(cas []*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, ca := range cas {
		pool.AddCert(ca)
	}
	return pool
}

// trusted returns the snapshot's CAs, or the reason why there are none.
func (s *Snapshot) trusted() (trust, error) {
	switch {
	case s == nil:
		return trust{}, fmt.Errorf("no CA to verify the peer with: %w", errNotRead)
	case len(s.CAs) == 0:
		why := s.whyEmpty()
		if errors.Is(why, errSourceHasNone) {
			why = fmt.Errorf("%w; give the provider a CA file, or put ca.crt in its Secret", why)
		}
		return trust{}, fmt.Errorf("no CA to verify the peer with: %w", why)
	case s.published():
		return s.trust, nil
	default:
		return newTrust(s.CAs), nil
	}
}

// resumeOnlyUnder makes a client start afresh once its roots have changed. A
// resumed session still has the server's old certificate, so refusing it would
// fail one connection to a server that has long since renewed.
func resumeOnlyUnder(config *tls.Config, roots func() *Snapshot) {
	if config.ClientSessionCache != nil {
		config.ClientSessionCache = sessionsByRoots{config.ClientSessionCache, roots}
	}
}

type sessionsByRoots struct {
	cache tls.ClientSessionCache
	roots func() *Snapshot
}

func (c sessionsByRoots) Get(key string) (*tls.ClientSessionState, bool) {
	return c.cache.Get(c.qualified(key))
}

func (c sessionsByRoots) Put(key string, session *tls.ClientSessionState) {
	c.cache.Put(c.qualified(key), session)
}

func (c sessionsByRoots) qualified(key string) string {
	trust, _ := c.roots().trusted() // Without roots the handshake fails, whatever the key.
	return key + " " + trust.digest
}
