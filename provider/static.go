package provider

import (
	"crypto/tls"
	"errors"
	"fmt"
	"time"

	"github.com/livecert/livecert/internal/engine"
)

// Static returns a provider of fixed certificates, such as a last resort in a
// [Chain]. It serves without Start.
func Static(certs ...tls.Certificate) (CertificateProvider, error) {
	if len(certs) == 0 {
		return nil, errors.New("provider: Static needs at least one certificate")
	}
	checked := make([]engine.Cert, len(certs))
	for i, cert := range certs {
		var err error
		if checked[i], err = engine.CheckedCert(cert, fmt.Sprintf("static certificate %d", i+1)); err != nil {
			return nil, fmt.Errorf("provider: %w", err)
		}
	}
	return engine.New(engine.Config{Step: func([]*engine.Result, time.Time) (engine.Result, time.Time) {
		return engine.Result{Certs: checked}, time.Time{}
	}}), nil
}
