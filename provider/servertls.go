package provider

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
)

// A ServerOption adds to what [ServerTLS] sets up.
type ServerOption func(*tls.Config)

// ServerTLS returns a function that makes a [tls.Config] serve the certificates
// of p. It fits the TLSOpts of controller-runtime's webhook and metrics servers.
// It does not start p.
func ServerTLS(p CertificateProvider, opts ...ServerOption) func(*tls.Config) {
	return func(config *tls.Config) {
		if p != nil {
			config.GetCertificate = p.GetCertificate
		} else {
			config.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
				return nil, fmt.Errorf("%w: ServerTLS was given a nil provider", ErrNoCertificate)
			}
		}
		// crypto/tls would serve these instead to clients that send no name.
		config.Certificates = nil
		for _, opt := range opts {
			opt(config)
		}
	}
}

// WithClientCAs requires a client certificate that the current CAs of cas
// verify, on resumed connections too. Every handshake fails until cas has
// loaded some. It does not start cas, which may be the serving provider itself.
//
// Other changes to the config, before or after, stay in force. Setting
// ClientAuth to [tls.VerifyClientCertIfGiven] also admits clients that send no
// certificate. Code that later sets GetConfigForClient must call the function
// that it replaces. A clone of the config verifies clients in the same way, but
// its handshakes use the original's settings, so make every change there.
func WithClientCAs(cas CertificateProvider) ServerOption {
	return func(base *tls.Config) {
		// Fail closed, should our callback be replaced.
		requireClientCertificates(base, x509.NewCertPool())
		earlier := base.GetConfigForClient
		base.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			if cas == nil {
				return nil, errors.New("WithClientCAs was given a nil provider")
			}
			trust, err := cas.Snapshot().trusted()
			if err != nil {
				return nil, err
			}
			config, err := configFor(hello, base, earlier)
			if err != nil {
				return nil, err
			}
			requireClientCertificates(config, trust.pool)
			recheckResumedClients(config)
			return config, nil
		}
	}
}

// configFor clones at handshake time, so that later changes to base count.
func configFor(hello *tls.ClientHelloInfo, base *tls.Config, earlier func(*tls.ClientHelloInfo) (*tls.Config, error)) (*tls.Config, error) {
	if earlier == nil {
		return base.Clone(), nil
	}
	config, err := earlier(hello)
	if err != nil {
		return nil, err
	}
	if config == nil {
		return base.Clone(), nil
	}
	config = config.Clone()
	if config.GetCertificate == nil && len(config.Certificates) == 0 {
		config.GetCertificate = base.GetCertificate
	}
	return config, nil
}

func requireClientCertificates(config *tls.Config, pool *x509.CertPool) {
	config.ClientCAs = pool
	if config.ClientAuth != tls.VerifyClientCertIfGiven {
		config.ClientAuth = tls.RequireAndVerifyClientCert
	}
}

// recheckResumedClients covers Go before 1.25.7, which resumes a session
// without asking whether its CA is still trusted.
func recheckResumedClients(config *tls.Config) {
	earlier := config.VerifyConnection
	config.VerifyConnection = func(state tls.ConnectionState) error {
		if state.DidResume && len(state.PeerCertificates) > 0 {
			opts := x509.VerifyOptions{Roots: config.ClientCAs, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
			if _, err := verifyPeer(config, state.PeerCertificates, opts); err != nil {
				return fmt.Errorf("resumed session: %w", err)
			}
		}
		if earlier != nil {
			return earlier(state)
		}
		return nil
	}
}

func verifyPeer(config *tls.Config, certs []*x509.Certificate, opts x509.VerifyOptions) ([][]*x509.Certificate, error) {
	if len(certs) == 0 {
		return nil, errors.New("the peer sent no certificate")
	}
	opts.Intermediates = newPool(certs[1:])
	if config.Time != nil {
		opts.CurrentTime = config.Time()
	}
	chains, err := certs[0].Verify(opts)
	if err != nil {
		return nil, &tls.CertificateVerificationError{UnverifiedCertificates: certs, Err: err}
	}
	return chains, nil
}
