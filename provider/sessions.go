package provider

import (
	"crypto/tls"
	"crypto/x509"
	"maps"
	"sync"
	"time"

	"github.com/livecert/livecert/internal/engine"
	"github.com/livecert/livecert/provider/internal/tlspeek"
)

// longestHandshake is how long a session that was offered may take to resume.
const longestHandshake = time.Minute

// trustedSessions is a client's session cache that offers a session only while
// its server's chain verifies. A resumed session still has the server's old
// certificate, so refusing it in the handshake would fail a connection to a
// server that has long since renewed.
type trustedSessions struct {
	tls.ClientSessionCache
	config *tls.Config
	roots  func() *Snapshot

	mu sync.Mutex
	// offered holds the roots that last vouched for each leaf.
	offered map[string]offer
}

type offer struct {
	roots *x509.CertPool
	at    time.Time
}

// resumeOnlyUnder wraps the session cache of config. It returns nil if there is none.
func resumeOnlyUnder(config *tls.Config, roots func() *Snapshot) *trustedSessions {
	if config.ClientSessionCache == nil {
		// A cache that is added later could not be wrapped.
		config.SessionTicketsDisabled = true
		return nil
	}
	sessions := &trustedSessions{ClientSessionCache: config.ClientSessionCache, config: config, roots: roots, offered: map[string]offer{}}
	config.ClientSessionCache = sessions
	return sessions
}

// Get checks the name too, which is the key, because a cache may be shared with
// a laxer config, and a caller may have replaced our VerifyConnection.
func (s *trustedSessions) Get(key string) (*tls.ClientSessionState, bool) {
	session, found := s.ClientSessionCache.Get(key)
	trust, err := engine.TrustOf(s.roots())
	if !found || err != nil {
		return nil, false
	}
	chain := tlspeek.PeerCertificates(session)
	if _, err := verifyPeer(s.config, chain, x509.VerifyOptions{Roots: trust.Pool, DNSName: key}); err != nil {
		return nil, false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	leaf := string(chain[0].Raw)
	if _, known := s.offered[leaf]; !known {
		maps.DeleteFunc(s.offered, func(_ string, o offer) bool { return o.stale() })
	}
	s.offered[leaf] = offer{trust.Pool, time.Now()}
	return session, true
}

// rootsFor returns the roots to verify a handshake with. Those of a resumed one
// are the roots that it began under, since by now it cannot start afresh.
func (s *trustedSessions) rootsFor(state tls.ConnectionState, current *x509.CertPool) *x509.CertPool {
	if s == nil || !state.DidResume {
		return current
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if o, found := s.offered[string(state.PeerCertificates[0].Raw)]; found && !o.stale() {
		return o.roots
	}
	return current
}

func (o offer) stale() bool { return time.Since(o.at) > longestHandshake }
