package provider

import (
	"crypto/tls"
	"crypto/x509"
	"maps"
	"sync"
	"time"

	"github.com/livecert/livecert/internal/engine/serving"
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
	// offered has the last offer of a session for each server, by the DER of its leaf.
	offered map[string]sessionOffer
}

// A sessionOffer says under which roots a session was offered to a server, and when.
type sessionOffer struct {
	roots serving.Trust
	at    time.Time
}

// wrapSessionCache makes the session cache of config offer only sessions that roots
// still verify. It returns nil if config has no cache.
func wrapSessionCache(config *tls.Config, roots func() *Snapshot) *trustedSessions {
	if config.ClientSessionCache == nil {
		// A cache that is added later would not be wrapped, so it must not be used.
		config.SessionTicketsDisabled = true
		return nil
	}
	sessions := &trustedSessions{ClientSessionCache: config.ClientSessionCache, config: config, roots: roots, offered: map[string]sessionOffer{}}
	config.ClientSessionCache = sessions
	return sessions
}

// Get returns the session for key, which is the server's name, if it still verifies.
// It checks that name too, because the cache may be shared with a laxer config, and
// the user may have replaced our VerifyConnection.
func (s *trustedSessions) Get(key string) (*tls.ClientSessionState, bool) {
	session, found := s.ClientSessionCache.Get(key)
	roots, err := trustOf(s.roots())
	if !found || err != nil {
		return nil, false
	}
	_, state, _ := session.ResumptionState() // After an error there is no chain, which does not verify.
	chain := tlspeek.PeerCertificates(state)
	if _, err := verifyPeer(s.config, chain, roots, x509.VerifyOptions{DNSName: key}); err != nil {
		return nil, false
	}
	s.recordOffer(chain[0], roots)
	return session, true
}

func (s *trustedSessions) recordOffer(server *x509.Certificate, roots serving.Trust) {
	s.mu.Lock()
	defer s.mu.Unlock()
	leaf := string(server.Raw)
	// The map grows only for a new server, so that is the time to clear it out.
	if _, known := s.offered[leaf]; !known {
		maps.DeleteFunc(s.offered, func(_ string, o sessionOffer) bool { return o.stale() })
	}
	s.offered[leaf] = sessionOffer{roots: roots, at: time.Now()}
}

// rootsFor returns the roots to verify a handshake with. For a resumed one, those
// are the roots under which its session was offered. If they have changed since, it
// is too late for a full handshake, and a server that has renewed would be refused.
func (s *trustedSessions) rootsFor(state tls.ConnectionState, current serving.Trust) serving.Trust {
	if s == nil || !state.DidResume {
		return current
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	offer, found := s.offered[string(state.PeerCertificates[0].Raw)]
	if found && !offer.stale() {
		return offer.roots
	}
	return current
}

func (o sessionOffer) stale() bool { return time.Since(o.at) > longestHandshake }
