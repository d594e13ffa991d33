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
// Prefer a [Dialer] where you can, since it has none of the limits below. This is
// for a library that wants a [tls.Config], or for requests through a proxy.
//
// crypto/tls cannot reload the roots of one config. With RootCAs the config
// therefore has InsecureSkipVerify set, and makes the same checks in
// VerifyPeerCertificate and in VerifyConnection. Either is enough alone, so you may
// replace one, on the config or on a clone. Do not replace both.
//
//   - Only VerifyConnection is told which host was dialled. If you replace it, set
//     ServerName, or put your callback in Base instead. Otherwise the chain is
//     verified, but the name is not.
//   - A ServerName on the config holds for its clones too. To dial several hosts,
//     leave it empty.
//   - Neither callback is told which IP address was dialled, so such a server is
//     refused unless ServerName says what to expect.
//   - The finished connection's VerifiedChains is empty.
//   - Set a session cache in Base. One that is added to the finished config is not
//     used. One that replaces it leaves resumed sessions to VerifyConnection alone,
//     which fails a handshake when its session's CA has gone.
//   - It follows GODEBUG=fips140, but cannot see BoringCrypto's crypto/tls/fipsonly.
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
		host, _, err := net.SplitHostPort(address)
		if err != nil {
			return nil, fmt.Errorf("cannot tell which server name to expect: %w", err)
		}
		config.ServerName = host
	}
	if d.opts.RootCAs != nil {
		s := d.opts.RootCAs.Snapshot()
		roots, err := trustOf(s)
		if err != nil {
			return nil, err
		}
		config.RootCAs = roots.Pool
		prependVerifier(config, func(state tls.ConnectionState) ([][]*x509.Certificate, error) {
			return unrevokedChains(state, roots.CRLs)
		})
		// Go before 1.25.7 resumes a session without looking at the roots.
		wrapSessionCache(config, func() *Snapshot { return s })
	}
	return d.dial(ctx, config, network, address)
}

// dial connects within the deadline of ctx, or else within the limit of d.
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

// config returns a copy of Base that sends the current client certificate.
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
