// Package provider keeps TLS certificates current and chooses among them.
//
// Make a [CertificateProvider] with one of the packages file, poll, secret or
// rotator, put it in a [tls.Config] with [ServerTLS], and run its Start method:
//
//	certs, err := file.New(file.Options{Pairs: []file.Pair{{Cert: "tls.crt", Key: "tls.key"}}})
//	if err != nil {
//		return err
//	}
//	go certs.Start(ctx)
//	config := &tls.Config{}
//	provider.ServerTLS(certs)(config)
//
// [Chain] falls back from one provider to another, [Select] tunes the choice
// among several certificates, and [WithClientCAs] and [ClientConfig] add mutual
// TLS. To read certificates from somewhere new, give a [Source] to [New].
//
// This package imports neither Kubernetes clients nor Prometheus.
package provider

import (
	"context"
	"crypto/tls"
	"net/http"

	"github.com/livecert/livecert/internal/engine"
)

// A CertificateProvider supplies certificates that may change while it runs.
// Its methods are safe for concurrent use.
type CertificateProvider interface {
	// GetCertificate is for [tls.Config.GetCertificate]. It takes no lock and
	// does no I/O. The hello may be nil.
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
	ErrNoCertificate = engine.ErrNoCertificate
	// ErrOverflow is wrapped by errors that say a watch lost events. The
	// source is read again, so no change is lost with them.
	ErrOverflow = engine.ErrOverflow
	// ErrWatchClosed is wrapped by errors that say a watch ended unexpectedly.
	// It is started again, and the source is then read again.
	ErrWatchClosed = engine.ErrWatchClosed
)
