package provider

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
)

// ClientOptions configures [ClientConfig] and [NewDialer]. Neither starts the
// providers, which may be one and the same.
type ClientOptions struct {
	// Base has the other settings, such as ServerName and NextProtos. It is
	// copied. Its verification callbacks still run, with the verified chains.
	Base *tls.Config
	// Certificates supplies the client certificate. Nil leaves that to Base.
	Certificates CertificateProvider
	// RootCAs supplies the CAs that servers are verified against, on resumed
	// connections too. Every handshake fails until it has loaded some.
	RootCAs CertificateProvider
	// SystemRoots verifies servers against the system's CAs instead. Exactly
	// one of RootCAs, Base.RootCAs and SystemRoots must be set.
	SystemRoots bool
}

// ClientConfig returns a config whose client certificate and roots follow
// their providers.
//
// crypto/tls cannot reload roots, so with RootCAs the config has
// InsecureSkipVerify set and does the same checks in VerifyConnection; change
// neither. That callback is not told which IP address was dialled, so it
// refuses such a server unless Base.ServerName is set. A [Dialer] knows.
func ClientConfig(opts ClientOptions) (*tls.Config, error) {
	if err := opts.validate(); err != nil {
		return nil, err
	}
	return opts.config(""), nil
}

// A Dialer makes TLS connections like those of [ClientConfig], and verifies
// servers that are dialled by IP address too.
type Dialer struct {
	opts ClientOptions
}

// NewDialer returns a dialer for opts.
func NewDialer(opts ClientOptions) (*Dialer, error) {
	if err := opts.validate(); err != nil {
		return nil, err
	}
	opts.Base = opts.Base.Clone()
	return &Dialer{opts: opts}, nil
}

// DialContext connects and completes the handshake. It fits
// [net/http.Transport.DialTLSContext].
func (d *Dialer) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	host, _, err := net.SplitHostPort(address)
	if err != nil && (d.opts.Base == nil || d.opts.Base.ServerName == "") {
		return nil, fmt.Errorf("cannot tell which server name to expect: %w", err)
	}
	return (&tls.Dialer{Config: d.opts.config(host)}).DialContext(ctx, network, address)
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

func (o ClientOptions) config(dialledHost string) *tls.Config {
	config := o.Base.Clone()
	if config == nil {
		config = &tls.Config{}
	}
	config.ServerName = cmp.Or(config.ServerName, dialledHost)
	if o.Certificates != nil {
		config.GetClientCertificate = o.Certificates.GetClientCertificate
		config.Certificates = nil
	}
	if o.RootCAs != nil {
		verifyServers(config, o.RootCAs)
	}
	return config
}

func verifyServers(config *tls.Config, roots CertificateProvider) {
	earlierPeer, earlierConnection := config.VerifyPeerCertificate, config.VerifyConnection
	config.InsecureSkipVerify = true
	config.VerifyPeerCertificate = nil
	config.VerifyConnection = func(state tls.ConnectionState) error {
		// state.ServerName is the SNI, which is empty for an IP address.
		name := cmp.Or(state.ServerName, config.ServerName)
		if name == "" {
			return errors.New("cannot tell which server name to expect: set ServerName, or dial IP addresses with a provider.Dialer")
		}
		pool, err := roots.Snapshot().trustedPool()
		if err != nil {
			return err
		}
		state.VerifiedChains, err = verifyPeer(config, state.PeerCertificates, x509.VerifyOptions{Roots: pool, DNSName: name})
		if err != nil {
			return err
		}
		if earlierPeer != nil && !state.DidResume {
			if err := earlierPeer(rawCertificates(state.PeerCertificates), state.VerifiedChains); err != nil {
				return err
			}
		}
		if earlierConnection != nil {
			return earlierConnection(state)
		}
		return nil
	}
}

func rawCertificates(certs []*x509.Certificate) [][]byte {
	raw := make([][]byte, len(certs))
	for i, cert := range certs {
		raw[i] = cert.Raw
	}
	return raw
}
