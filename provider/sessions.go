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
	// offered holds the roots that last vouched for each leaf.
	offered map[string]offer
}

type offer struct {
	roots serving.Trust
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
	trust, err := trustOf(s.roots())
	if !found || err != nil {
		return nil, false
	}
	_, state, _ := session.ResumptionState() // Without a state there is no chain.
	chain := tlspeek.PeerCertificates(state)
	if _, err := verifyPeer(s.config, chain, trust, x509.VerifyOptions{DNSName: key}); err != nil {
		return nil, false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	leaf := string(chain[0].Raw)
	if _, known := s.offered[leaf]; !known {
		maps.DeleteFunc(s.offered, func(_ string, o offer) bool { return o.stale() })
	}
	s.offered[leaf] = offer{trust, time.Now()}
	return session, true
}

// rootsFor returns the roots to verify a handshake with. Those of a resumed one
// are the roots that it began under, since by now it cannot start afresh.
func (s *trustedSessions) rootsFor(state tls.ConnectionState, current serving.Trust) serving.Trust {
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

// declineSessions makes a server decline the session of a revoked client, which
// then makes a full handshake. Refusing it would shut out a client that has since
// been given a new certificate, for as long as it kept the ticket.
//
// Only by sealing the tickets can we open them. config lasts for one handshake,
// so the keys are those of origin, from which it was cloned.
func declineSessions(config, origin *tls.Config, revoked func(*tls.SessionState) bool) {
	unwrap := config.UnwrapSession
	if unwrap == nil {
		unwrap = origin.DecryptTicket
		if config.WrapSession == nil {
			config.WrapSession = origin.EncryptTicket
		}
	}
	config.UnwrapSession = func(ticket []byte, state tls.ConnectionState) (*tls.SessionState, error) {
		session, err := unwrap(ticket, state)
		if session != nil && revoked(session) {
			session = nil
		}
		return session, err
	}
}
