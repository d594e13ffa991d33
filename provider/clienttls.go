package provider

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"time"
)

// ClientOptions configures [ClientConfig] and [NewDialer]. Neither starts the
// providers, which may be one and the same.
type ClientOptions struct {
	// Base has the other settings, such as ServerName and NextProtos. It is
	// copied. Its verification callbacks still run, with the verified chains.
	// With RootCAs, sessions are resumed only from a cache that is set here.
	Base *tls.Config
	// Certificates supplies the client certificate. Nil leaves that to Base.
	Certificates CertificateProvider
	// RootCAs supplies the CAs and CRLs that servers are verified against, on
	// resumed connections too. Every handshake fails until it has loaded some.
	RootCAs CertificateProvider
	// SystemRoots verifies servers against the system's CAs instead. Exactly
	// one of RootCAs, Base.RootCAs and SystemRoots must be set.
	SystemRoots bool
}

// ClientConfig returns a config whose client certificate and roots follow
// their providers.
//
// crypto/tls cannot reload roots, so with RootCAs the config has
// InsecureSkipVerify set, and makes the same checks in VerifyPeerCertificate and
// in VerifyConnection. You may replace either, here or on a clone, but not both.
//
// Only VerifyConnection is told which host was dialled, so set ServerName if you
// replace it. A ServerName that is set here binds clones too. Neither callback
// is told which IP address was dialled, so such a server is refused unless
// ServerName is set, and neither can fill in the connection's VerifiedChains.
// A [Dialer] has none of these limits.
func ClientConfig(opts ClientOptions) (*tls.Config, error) {
	if err := opts.validate(); err != nil {
		return nil, err
	}
	config := opts.config()
	if opts.RootCAs != nil {
		verifyServers(config, opts.RootCAs)
	}
	return config, nil
}

// A Dialer makes each TLS connection with the current client certificate and
// roots. It leaves verification to crypto/tls, so servers may be dialled by
// name or by IP address.
type Dialer struct {
	opts  ClientOptions
	limit time.Duration
}

// dialLimit bounds a connection and its handshake together. It is what
// http.DefaultTransport allows for connecting.
const dialLimit = 30 * time.Second

// NewDialer returns a dialer for opts.
func NewDialer(opts ClientOptions) (*Dialer, error) {
	if err := opts.validate(); err != nil {
		return nil, err
	}
	opts.Base = opts.Base.Clone()
	return &Dialer{opts: opts, limit: dialLimit}, nil
}

// DialContext connects and completes the handshake. It fits
// [net/http.Transport.DialTLSContext].
//
// It gives up at the deadline of ctx, or after 30 seconds if ctx has none.
// net/http passes on neither a request's deadline nor its TLSHandshakeTimeout, so
// a server that accepts and never answers would otherwise hold a socket for ever.
func (d *Dialer) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	config := d.opts.config()
	if config.ServerName == "" {
		var err error
		if config.ServerName, _, err = net.SplitHostPort(address); err != nil {
			return nil, fmt.Errorf("cannot tell which server name to expect: %w", err)
		}
	}
	if d.opts.RootCAs != nil {
		s := d.opts.RootCAs.Snapshot()
		trust, err := trustOf(s)
		if err != nil {
			return nil, err
		}
		config.RootCAs = trust.Pool
		checkFirst(config, func(state tls.ConnectionState) ([][]*x509.Certificate, error) { return unrevoked(state, trust.CRLs) })
		// Go before 1.25.7 resumes a session without looking at the roots.
		resumeOnlyUnder(config, func() *Snapshot { return s })
	}
	return d.dial(ctx, config, network, address)
}

func (d *Dialer) dial(ctx context.Context, config *tls.Config, network, address string) (net.Conn, error) {
	dialer := &tls.Dialer{Config: config}
	if _, hasDeadline := ctx.Deadline(); hasDeadline {
		return dialer.DialContext(ctx, network, address)
	}
	ctx, cancel := context.WithTimeout(ctx, d.limit)
	defer cancel()
	conn, err := dialer.DialContext(ctx, network, address)
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, fmt.Errorf("no TLS connection to %s within %s: %w", address, d.limit, err)
	}
	return conn, err
}

func (o ClientOptions) validate() error {
	choices := 0
	for _, set := range []bool{o.RootCAs != nil, o.Base != nil && o.Base.RootCAs != nil, o.SystemRoots} {
		if set {
			choices++
		}
	}
	if choices != 1 {
		return errors.New("provider: set exactly one of RootCAs, Base.RootCAs and SystemRoots")
	}
	if o.Base != nil && o.Base.InsecureSkipVerify {
		return errors.New("provider: Base.InsecureSkipVerify is set, which would trust any server")
	}
	return nil
}

func (o ClientOptions) config() *tls.Config {
	config := o.Base.Clone()
	if config == nil {
		config = &tls.Config{}
	}
	if o.Certificates != nil {
		config.GetClientCertificate = o.Certificates.GetClientCertificate
		config.Certificates = nil
	}
	return config
}
