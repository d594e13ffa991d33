package provider

import (
	"crypto/tls"
	"fmt"
	"slices"

	"github.com/livecert/livecert/internal/engine/selector"
	"github.com/livecert/livecert/internal/pki/trust"
)

// nameSlots is the size of lookup.soleNames.
const nameSlots = 32

// A lookup is the part of a state that finds the certificate for a handshake.
type lookup struct {
	// sole is the fast path for the usual case, in which every hello gets the same
	// certificate. It is nil otherwise.
	sole *tls.Certificate
	// soleNames is a hash table of the DNS names of sole, with a name's length as its
	// hash. Any other name goes to the index, which tells whether to warn about it.
	// So does a name that lost its slot to an earlier one.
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
	// The fast path stays off until chooseCertificate has recorded a first handshake.
	// Warnings depend on that record, such as the one that Start was never called.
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

// chooseCertificate is the slow path, which asks the index.
func (e *engine) chooseCertificate(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	if hello != nil {
		e.noteHandshake(&e.handshakes.firstAsServer)
	}
	s := e.current.Load()
	if len(s.Certs) == 0 {
		return nil, s.noCertificateError()
	}
	// uncovered is set if no certificate is valid for the name that the client asked for.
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
