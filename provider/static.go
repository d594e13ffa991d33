package provider

import (
	"crypto/tls"
	"errors"
	"fmt"
	"time"

	"github.com/livecert/livecert/internal/engine/serving"
)

// Static returns a provider of fixed certificates, such as a last resort in a
// [Chain]. It serves without Start.
func Static(certs ...tls.Certificate) (CertificateProvider, error) {
	if len(certs) == 0 {
		return nil, errors.New("provider: Static needs at least one certificate")
	}
	var set serving.Set
	for i, cert := range certs {
		checked, err := serving.CheckedCert(cert, fmt.Sprintf("static certificate %d", i+1))
		if err != nil {
			return nil, fmt.Errorf("provider: %w", err)
		}
		set.Certs = append(set.Certs, checked)
	}
	decide := func(_ []*result, now time.Time) (result, time.Time) {
		r := &report{now: now}
		r.addDates(set.Certs, nil)
		return result{Set: set, conditions: r.conditions}, r.recheck
	}
	return newEngine(engineConfig{decide: decide}), nil
}
