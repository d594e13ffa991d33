package provider

import (
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/livecert/livecert/internal/engine/selector"
	"github.com/livecert/livecert/internal/engine/serving"
)

var (
	errNotRead       = errors.New("the source has not been read yet")
	errSourceHasNone = errors.New("the source holds none")
)

// Ready fails if nothing that can work is in service. A source of CAs alone is
// ready once it has some.
func (e *engine) Ready(*http.Request) error {
	s := e.current.Load()
	if s.CAOnly && len(s.Trust.CAs) > 0 {
		return s.notReadyError()
	}
	if len(s.Certs) == 0 {
		return s.noCertificateError()
	}
	now := s.clock.Now()
	someWork := false
	for i := range s.Certs {
		cert := &s.Certs[i]
		// A replaced certificate is kept for one usage, which the program may not need.
		if cert.Replaced() || cert.Path.StatusAt(now) == selector.Unusable {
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
	first := &s.Certs[0]
	err := fmt.Errorf("%w that can work: %s", ErrNoCertificate, first.About(first.Path.Problem(now)))
	return serving.Join(err, s.snapshot.LoadErr, s.snapshot.WatchErr)
}

func (s *state) notReadyError() error {
	if s.NotReady == nil {
		return nil
	}
	return fmt.Errorf("not ready: %w", s.NotReady)
}

func (s *state) noCertificateError() error {
	return fmt.Errorf("%w: %w", ErrNoCertificate, s.snapshot.whyEmpty())
}

// trustOf returns the CAs of s, prepared for handshakes, or the reason why there are none.
func trustOf(s *Snapshot) (serving.Trust, error) {
	switch {
	case s == nil:
		return serving.Trust{}, fmt.Errorf("no CA to verify the peer with: %w", errNotRead)
	case len(s.CAs) == 0:
		why := s.whyEmpty()
		if errors.Is(why, errSourceHasNone) {
			why = fmt.Errorf("%w; give the provider a CA file, or put ca.crt in its Secret", why)
		}
		return serving.Trust{}, fmt.Errorf("no CA to verify the peer with: %w", why)
	case s.state == nil:
		return serving.NewTrust(s.CAs), nil
	case s.isPublished(), slices.Equal(s.CAs, s.state.Trust.CAs):
		return s.state.Trust, nil
	default:
		// The program has edited the CAs of a copy. That must not lift a revocation.
		return serving.NewTrust(s.CAs).WithCRLs(s.state.Trust.CRLs), nil
	}
}

// whyEmpty explains why certificates or CAs that a caller needs are not there.
func (s *Snapshot) whyEmpty() error {
	switch {
	case s.LoadErr != nil && (s.WatchErr == nil || errors.Is(s.LoadErr, s.WatchErr)):
		return s.LoadErr
	case s.WatchErr != nil:
		return serving.Join(s.LoadErr, s.WatchErr)
	case s.ChangedAt.IsZero():
		return errNotRead
	default:
		return errSourceHasNone
	}
}
