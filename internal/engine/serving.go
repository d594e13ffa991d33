package engine

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/livecert/livecert/internal/engine/selector"
	"github.com/livecert/livecert/internal/pki/trust"
)

// fewNames is how many names are quicker to compare than to look up.
const fewNames = 8

var (
	errNotRead       = errors.New("the source has not been read yet")
	errSourceHasNone = errors.New("the source holds none")
)

// Serving is the part of an [Engine] that users call. It takes no lock.
type Serving struct {
	current atomic.Pointer[state]
	// firstAsked is when the first handshake came, for each of Roles.
	firstAsked [len(Roles)]atomic.Pointer[time.Time]
	uncovered  uncoveredNames
	engine     *Engine
}

// A lookup finds the certificate for a hello.
type lookup struct {
	// sole is the answer for names, if there is nothing to choose or to note.
	sole  *tls.Certificate
	names []string
	index *selector.Index
}

func newLookup(s *state) lookup {
	candidates := make([]selector.Candidate, len(s.Certs))
	for i := range s.Certs {
		c := &s.Certs[i]
		candidates[i] = selector.Candidate{TLS: c.TLS, Chain: c.Chain, Validity: c.Path.Validity(), Priority: c.Priority, Usages: c.Usages(), Replaced: c.Replaced()}
	}
	l := lookup{index: selector.New(candidates, s.clock)}
	if l.sole = l.index.Sole(); l.sole != nil && s.asked && len(l.sole.Leaf.DNSNames) <= fewNames {
		l.names = append(slices.Clone(l.sole.Leaf.DNSNames), "")
	}
	return l
}

// GetCertificate returns the certificate that best suits hello, which may be nil.
func (p *Serving) GetCertificate(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	s := p.current.Load()
	if hello != nil {
		for _, name := range s.names {
			if name == hello.ServerName {
				return s.sole, nil
			}
		}
	}
	return p.choose(hello)
}

func (p *Serving) choose(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	s := p.current.Load()
	if hello != nil {
		p.noteHandshake(server)
	}
	if len(s.Certs) == 0 {
		return nil, s.emptyError()
	}
	cert, uncovered := s.index.ForClientHello(hello)
	if uncovered && p.uncovered.note(hello.ServerName) {
		go p.engine.Refresh()
	}
	switch {
	case cert != nil:
		return cert, nil
	case uncovered:
		return nil, fmt.Errorf("%w: none covers %s, and strict mode is on", ErrNoCertificate, trust.Quote(hello.ServerName))
	default:
		return nil, fmt.Errorf("%w: the client sent no server name, no certificate covers the local address, and strict mode has no default", ErrNoCertificate)
	}
}

// GetClientCertificate returns the certificate that best suits the server's request.
func (p *Serving) GetClientCertificate(request *tls.CertificateRequestInfo) (*tls.Certificate, error) {
	if request != nil {
		p.noteHandshake(client)
	}
	switch s := p.current.Load(); {
	case len(s.Certs) > 0:
		return s.index.ForCertificateRequest(request), nil
	case s.CAOnly:
		// crypto/tls panics on nil; an empty certificate means "I have none".
		return &tls.Certificate{}, nil
	default:
		return nil, s.emptyError()
	}
}

func (p *Serving) noteHandshake(role int) {
	if p.firstAsked[role].Load() != nil {
		return
	}
	if now := p.current.Load().clock.Now(); p.firstAsked[role].CompareAndSwap(nil, &now) {
		go p.engine.Refresh()
	}
}

// Snapshot returns the current state.
func (p *Serving) Snapshot() *Snapshot { return &p.current.Load().snapshot }

// Ready fails if nothing that can work is in service. A source of CAs alone is
// ready once it has some.
func (p *Serving) Ready(*http.Request) error {
	s := p.current.Load()
	if s.CAOnly && len(s.Trust.CAs) > 0 {
		return s.notReadyError()
	}
	if len(s.Certs) == 0 {
		return s.emptyError()
	}
	now := s.clock.Now()
	someWork := false
	for _, cert := range s.Certs {
		if cert.Replaced() || cert.Path.Fitness(now) == selector.Unfit {
			continue
		}
		if !cert.Priority.Unready {
			return nil
		}
		someWork = true
	}
	if someWork {
		return s.notReadyError()
	}
	first := s.Certs[0]
	err := fmt.Errorf("%w that can work: %s", ErrNoCertificate, first.About(first.Path.Problem(now)))
	return Join(err, s.snapshot.LoadErr, s.snapshot.WatchErr)
}

// NeedLeaderElection is false, because every replica serves.
func (*Serving) NeedLeaderElection() bool { return false }

func (s *state) notReadyError() error {
	if s.NotReady == nil {
		return nil
	}
	return fmt.Errorf("not ready: %w", s.NotReady)
}

func (s *state) emptyError() error {
	return fmt.Errorf("%w: %w", ErrNoCertificate, s.snapshot.whyEmpty())
}

// whyEmpty explains why certificates or CAs that a caller needs are not there.
func (s *Snapshot) whyEmpty() error {
	switch {
	case s.LoadErr != nil && (s.WatchErr == nil || errors.Is(s.LoadErr, s.WatchErr)):
		return s.LoadErr
	case s.WatchErr != nil:
		return Join(s.LoadErr, s.WatchErr)
	case s.ChangedAt.IsZero():
		return errNotRead
	default:
		return errSourceHasNone
	}
}
