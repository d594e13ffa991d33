package provider

import (
	"crypto/tls"
	"fmt"
	"slices"

	"github.com/livecert/livecert/internal/engine/selector"
	"github.com/livecert/livecert/internal/pki/trust"
)

// nameSlots is the size of the table of a sole certificate's names.
const nameSlots = 32

// A lookup is the part of a state that finds the certificate for a handshake.
type lookup struct {
	// sole is set if every hello gets the same certificate. It is returned at once
	// for soleNames, which it covers. Each of those is filed under its length, so
	// that one comparison is enough. A name that finds its slot taken uses the index.
	sole      *tls.Certificate
	soleNames [nameSlots]string
	// index chooses among several certificates, in the order that [Select] documents.
	index *selector.Index
}

func newLookup(s *state) lookup {
	candidates := make([]selector.Candidate, len(s.Certs))
	for i := range s.Certs {
		candidates[i] = s.Certs[i].Candidate()
	}
	l := lookup{index: selector.New(candidates, s.clock)}
	// The first handshake takes the long way, so that it is noted.
	if sole := l.index.Sole(); sole != nil && s.usedAsServer {
		l.sole = sole
		for _, name := range slices.Backward(sole.Leaf.DNSNames) {
			l.soleNames[len(name)%nameSlots] = name
		}
	}
	return l
}

// GetCertificate returns the certificate that best suits hello, which may be nil.
func (e *engine) GetCertificate(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	s := e.current.Load()
	if hello != nil && s.sole != nil && hello.ServerName == s.soleNames[len(hello.ServerName)%nameSlots] {
		return s.sole, nil
	}
	return e.chooseCertificate(hello)
}

func (e *engine) chooseCertificate(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	if hello != nil {
		e.noteHandshake(&e.handshakes.firstAsServer)
	}
	s := e.current.Load()
	if len(s.Certs) == 0 {
		return nil, s.noCertificateError()
	}
	cert, uncovered := s.index.ForClientHello(hello)
	if uncovered {
		e.noteUncoveredName(hello.ServerName)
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
func (e *engine) GetClientCertificate(request *tls.CertificateRequestInfo) (*tls.Certificate, error) {
	if request != nil {
		e.noteHandshake(&e.handshakes.firstAsClient)
	}
	s := e.current.Load()
	switch {
	case len(s.Certs) > 0:
		return s.index.ForCertificateRequest(request), nil
	case s.CAOnly:
		// crypto/tls panics on nil. An empty certificate means that the client has none.
		return &tls.Certificate{}, nil
	default:
		return nil, s.noCertificateError()
	}
}

// Snapshot returns the current state.
func (e *engine) Snapshot() *Snapshot { return &e.current.Load().snapshot }

// NeedLeaderElection is false, because every replica serves.
func (*engine) NeedLeaderElection() bool { return false }
