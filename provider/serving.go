package provider

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"

	"github.com/livecert/livecert/internal/trust"
	"github.com/livecert/livecert/provider/internal/selector"
)

// GetCertificate returns the certificate that best suits hello, which may be nil.
func (p *publisher) GetCertificate(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	s := p.current.Load()
	if hello != nil && p.handshaken.Load() {
		if name := hello.ServerName; len(name) < len(s.soleNames) && s.soleNames[len(name)] == name {
			return s.sole, nil
		}
	}
	return p.choose(s, hello)
}

func (p *publisher) choose(s *Snapshot, hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	p.noteUse(hello != nil)
	if len(s.Certificates) == 0 {
		return nil, s.emptyError()
	}
	cert, uncovered := s.index.ForClientHello(hello)
	if uncovered {
		p.uncovered.note(hello.ServerName)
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
func (p *publisher) GetClientCertificate(request *tls.CertificateRequestInfo) (*tls.Certificate, error) {
	p.noteUse(request != nil)
	s := p.current.Load()
	switch {
	case len(s.Certificates) > 0:
		return s.index.ForCertificateRequest(request), nil
	case s.CAOnly:
		// crypto/tls panics on nil; an empty certificate means "I have none".
		return &tls.Certificate{}, nil
	default:
		return nil, s.emptyError()
	}
}

// Snapshot returns the current state.
func (p *publisher) Snapshot() *Snapshot { return p.current.Load() }

// Ready fails if nothing that can work is in service. A source of CAs alone is
// ready once it has some.
func (p *publisher) Ready(*http.Request) error {
	s := p.current.Load()
	if s.CAOnly && len(s.CAs) > 0 {
		return s.notReadyError()
	}
	if len(s.Certificates) == 0 {
		return s.emptyError()
	}
	now := s.clock.Now()
	someWork := false
	for _, cert := range s.Certificates {
		if cert.path.Fitness(now) == selector.Unfit {
			continue
		}
		if !cert.standing.Unready {
			return nil
		}
		someWork = true
	}
	if someWork {
		return s.notReadyError()
	}
	first := s.Certificates[0]
	err := fmt.Errorf("%w that can work: %s", ErrNoCertificate, first.about(first.path.Problem(now)))
	return joinErrors(err, s.LoadErr, s.WatchErr)
}

// NeedLeaderElection is false, because every replica serves.
func (*publisher) NeedLeaderElection() bool { return false }

func (s *Snapshot) notReadyError() error {
	if s.notReady == nil {
		return nil
	}
	return fmt.Errorf("not ready: %w", s.notReady)
}

func (s *Snapshot) emptyError() error {
	return fmt.Errorf("%w: %w", ErrNoCertificate, s.whyEmpty())
}

// whyEmpty explains why certificates or CAs that a caller needs are not there.
func (s *Snapshot) whyEmpty() error {
	switch {
	case s.LoadErr != nil && (s.WatchErr == nil || errors.Is(s.LoadErr, s.WatchErr)):
		return s.LoadErr
	case s.WatchErr != nil:
		return joinErrors(s.LoadErr, s.WatchErr)
	case s.ChangedAt.IsZero():
		return errNotRead
	default:
		return errSourceHasNone
	}
}
