package provider

import (
	"context"
	"crypto/tls"
	"errors"
	"net/http"
)

// A CertificateProvider supplies certificates that may change while it runs.
// Its methods are safe for concurrent use.
type CertificateProvider interface {
	// GetCertificate is for [tls.Config.GetCertificate]. It takes no lock and
	// does no I/O. A nil hello gets the newest certificate, whatever its usage.
	GetCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error)
	// GetClientCertificate is for [tls.Config.GetClientCertificate].
	GetClientCertificate(*tls.CertificateRequestInfo) (*tls.Certificate, error)
	// Snapshot returns the current state. It is never nil.
	Snapshot() *Snapshot
	// Ready is a controller-runtime healthz.Checker. It fails only when
	// nothing that can work is in service: a bad update reaches all replicas
	// together, and must not take them all out of service.
	Ready(*http.Request) error
	// Start follows the source until the context ends, then returns nil. No
	// load or watch error ends it, and serving goes on after it returns. A
	// second call is an error.
	Start(context.Context) error
	// NeedLeaderElection is false, because every replica serves.
	NeedLeaderElection() bool
}

var (
	// ErrNoCertificate is wrapped by errors that say there is nothing to serve.
	ErrNoCertificate = errors.New("no certificate to serve")
	// ErrOverflow is wrapped by errors that say a watch lost events. The
	// source is read again, so no change is lost with them.
	ErrOverflow = errors.New("watch lost events")
	// ErrWatchClosed is wrapped by errors that say a watch ended unexpectedly.
	// It is started again, and the source is then read again.
	ErrWatchClosed = errors.New("watch closed unexpectedly")
)
