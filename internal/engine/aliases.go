package engine

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"slices"

	"github.com/livecert/livecert/internal/engine/serving"
	"github.com/livecert/livecert/provider"
)

// These names forward to package serving, which new code should use.
type (
	Cert         = serving.Cert
	Trust        = serving.Trust
	Predecessors = serving.Predecessors
)

const WholeSource = serving.WholeSource

func NewCert(pair *tls.Certificate, chain []*x509.Certificate, source string) Cert {
	return serving.NewCert(pair, chain, source)
}
func NewTrust(cas []*x509.Certificate) Trust          { return serving.NewTrust(cas) }
func Chains(certs []Cert) [][]*x509.Certificate       { return serving.Chains(certs) }
func Join(errs ...error) error                        { return serving.Join(errs...) }
func Signal(requests chan<- struct{})                 { serving.Signal(requests) }
func Because(reason provider.Reason, err error) error { return serving.Because(reason, err) }

func WatchReason(err error) provider.Reason {
	switch {
	case errors.Is(err, provider.ErrOverflow):
		return serving.ReasonOf(err, provider.ReasonWatchOverflow)
	case errors.Is(err, provider.ErrWatchClosed):
		return serving.ReasonOf(err, provider.ReasonWatchClosed)
	default:
		return serving.ReasonOf(err, provider.ReasonWatchFailed)
	}
}

func SameCondition(a, b provider.Condition) bool {
	return a.Reason == b.Reason && a.Subject == b.Subject && a.Message == b.Message && Failed(a) == Failed(b)
}

func SameRotation(a, b provider.Rotation) bool {
	return a.Secret == b.Secret && a.Phase == b.Phase && a.Overdue == b.Overdue &&
		a.CANotAfter.Equal(b.CANotAfter) && slices.Equal(a.Targets, b.Targets)
}
