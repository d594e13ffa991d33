package provider

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/livecert/livecert/provider/internal/selector"
)

// serving is the half of every provider that answers from the latest snapshot.
type serving struct {
	current atomic.Pointer[Snapshot]
}

// GetCertificate returns the certificate that best suits hello, which may be nil.
func (p *serving) GetCertificate(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	s := p.current.Load()
	if s.sole != nil {
		return s.sole, nil
	}
	if len(s.Certificates) == 0 {
		return nil, s.emptyError()
	}
	cert, uncovered := s.index.ForClientHello(hello)
	switch {
	case cert != nil:
		return cert, nil
	case uncovered:
		return nil, fmt.Errorf("%w: none covers %.253q, and strict mode is on", ErrNoCertificate, hello.ServerName)
	default:
		return nil, fmt.Errorf("%w: the client sent no server name, no certificate covers the local address, and strict mode has no default", ErrNoCertificate)
	}
}

// GetClientCertificate returns the certificate that best suits the server's request.
func (p *serving) GetClientCertificate(request *tls.CertificateRequestInfo) (*tls.Certificate, error) {
	s := p.current.Load()
	switch {
	case len(s.Certificates) > 0:
		return s.index.ForCertificateRequest(request), nil
	case s.caOnly:
		// crypto/tls panics on nil; an empty certificate means "I have none".
		return &tls.Certificate{}, nil
	default:
		return nil, s.emptyError()
	}
}

// Snapshot returns the current state.
func (p *serving) Snapshot() *Snapshot { return p.current.Load() }

// Ready fails if nothing in date can be served. A source of CAs alone is ready
// once it has some.
func (p *serving) Ready(*http.Request) error {
	s := p.current.Load()
	if s.caOnly && len(s.CAs) > 0 {
		return s.notReadyError()
	}
	if len(s.Certificates) == 0 {
		return s.emptyError()
	}
	now := s.clock.Now()
	someInDate := false
	for _, cert := range s.Certificates {
		if !inDate(cert.TLS.Leaf, now) {
			continue
		}
		if !cert.standing.Unready {
			return nil
		}
		someInDate = true
	}
	if someInDate {
		return s.notReadyError()
	}
	first := s.Certificates[0]
	return fmt.Errorf("%w that is in date: %s", ErrNoCertificate, dateProblem(first.Source, first.TLS.Leaf, now))
}

// NeedLeaderElection is false, because every replica serves.
func (*serving) NeedLeaderElection() bool { return false }

// publish completes next and puts it in service. Calls must not overlap.
func (p *serving) publish(next Snapshot) {
	previous := p.current.Load()
	if previous != nil && sameCertificates(previous.Certificates, next.Certificates) {
		next.index = previous.index
	} else {
		candidates := make([]selector.Candidate, len(next.Certificates))
		for i, cert := range next.Certificates {
			dates := selector.Period{NotBefore: cert.TLS.Leaf.NotBefore, NotAfter: cert.TLS.Leaf.NotAfter}
			candidates[i] = selector.Candidate{TLS: cert.TLS, Chain: cert.chain, Validity: selector.Validity{Leaf: dates, Chain: dates}, Standing: cert.standing}
		}
		next.index = selector.New(candidates, next.clock)
	}
	if previous != nil && slices.Equal(previous.CAs, next.CAs) {
		next.trust = previous.trust
	} else {
		next.trust = newTrust(next.CAs)
	}
	next.sole = next.index.Sole()
	next.changed = make(chan struct{})
	next.self = &next
	p.current.Store(&next)
	if previous != nil {
		close(previous.changed)
	}
}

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
	case s.LoadErr != nil:
		return s.LoadErr
	case s.WatchErr != nil:
		return s.WatchErr
	case s.ChangedAt.IsZero():
		return errNotRead
	default:
		return errSourceHasNone
	}
}

func sameCertificates(a, b []Certificate) bool {
	return slices.EqualFunc(a, b, func(x, y Certificate) bool { return x.TLS == y.TLS && x.standing == y.standing })
}

func sameContent(a, b *Snapshot) bool {
	return slices.Equal(a.CAs, b.CAs) &&
		slices.EqualFunc(a.Certificates, b.Certificates, func(x, y Certificate) bool { return x.TLS == y.TLS })
}

func inDate(cert *x509.Certificate, now time.Time) bool {
	return !now.Before(cert.NotBefore) && !now.After(cert.NotAfter)
}

// dateProblem describes a certificate that is not in date.
func dateProblem(source string, cert *x509.Certificate, now time.Time) string {
	if now.Before(cert.NotBefore) {
		return fmt.Sprintf("%s: certificate %q is not valid until %s", source, cert.Subject, cert.NotBefore.Format(time.RFC3339))
	}
	return fmt.Sprintf("%s: certificate %q expired at %s", source, cert.Subject, cert.NotAfter.Format(time.RFC3339))
}
