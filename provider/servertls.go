package provider

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"

	"github.com/livecert/livecert/internal/engine/serving"
	"github.com/livecert/livecert/provider/internal/tlspeek"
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
// verify and its CRLs do not revoke, on resumed connections too. Every handshake
// fails until cas has loaded some CAs. It does not start cas, which may be the
// serving provider itself.
//
// Other changes to the config, before or after, stay in force. Setting
// ClientAuth to [tls.VerifyClientCertIfGiven] also admits clients that send no
// certificate; for the other modes, use [WithClientAuth]. Code that later sets
// GetConfigForClient must call the function that it replaces. A clone of the
// config verifies clients in the same way and has its own NextProtos, but its
// handshakes take all else from the original, so make other changes there.
//
// The names of about 1,000 CAs fill a CertificateRequest. Beyond that, clients
// are verified as before, but are sent no list and do not resume sessions, and
// only the verification callbacks get VerifiedChains, not the connection.
func WithClientCAs(cas CertificateProvider) ServerOption {
	return followClientCAs("WithClientCAs", cas, func(set tls.ClientAuthType) tls.ClientAuthType {
		if set == tls.VerifyClientCertIfGiven {
			return set
		}
		return tls.RequireAndVerifyClientCert
	})
}

// WithClientAuth is like [WithClientCAs], but asks for client certificates in
// the given mode, whatever the config's ClientAuth says.
//
// In [tls.RequestClientCert] and [tls.RequireAnyClientCert] nothing is verified:
// the current CAs only tell clients which certificate to send, and your handler
// must verify it. Handshakes then go ahead before any CA has loaded. A revoked
// certificate is still refused, since the handler cannot tell.
func WithClientAuth(mode tls.ClientAuthType, cas CertificateProvider) ServerOption {
	return followClientCAs("WithClientAuth", cas, func(tls.ClientAuthType) tls.ClientAuthType { return mode })
}

func followClientCAs(option string, cas CertificateProvider, mode func(set tls.ClientAuthType) tls.ClientAuthType) ServerOption {
	return func(base *tls.Config) {
		// Fail closed, should our callback be replaced.
		base.ClientAuth, base.ClientCAs = mode(base.ClientAuth), x509.NewCertPool()
		earlier := base.GetConfigForClient
		base.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			if cas == nil {
				return nil, fmt.Errorf("%s was given a nil provider", option)
			}
			config, origin, err := configFor(hello, base, earlier)
			if err != nil {
				return nil, err
			}
			config.ClientAuth = mode(config.ClientAuth)
			if err := setClientCAs(config, origin, cas.Snapshot()); err != nil {
				return nil, err
			}
			return config, nil
		}
	}
}

// configFor clones origin at handshake time, so that later changes to it count.
func configFor(hello *tls.ClientHelloInfo, base *tls.Config, earlier func(*tls.ClientHelloInfo) (*tls.Config, error)) (config, origin *tls.Config, err error) {
	if earlier != nil {
		if origin, err = earlier(hello); err != nil {
			return nil, nil, err
		}
	}
	if origin != nil {
		config = origin.Clone()
		if config.GetCertificate == nil && len(config.Certificates) == 0 {
			config.GetCertificate = base.GetCertificate
		}
		return config, origin, nil
	}
	config = base.Clone()
	// net/http and gRPC listen with a clone of base, whose ALPN says what they speak.
	if protos, ok := tlspeek.NextProtos(hello, base.ClientCAs); ok {
		config.NextProtos = protos
	}
	return config, base, nil
}

func setClientCAs(config, origin *tls.Config, cas *Snapshot) error {
	trust, err := trustOf(cas)
	config.ClientCAs = trust.Pool
	if err != nil || trust.TooManyToList {
		config.ClientCAs = x509.NewCertPool()
	}
	if config.ClientAuth < tls.VerifyClientCertIfGiven {
		if trust.CRLs != nil {
			refuseOnlyRevoked(config, origin, trust)
		}
		return nil
	}
	if err != nil {
		return err
	}
	verify := func(state tls.ConnectionState) ([][]*x509.Certificate, error) {
		if len(state.PeerCertificates) == 0 {
			return nil, nil // crypto/tls has refused this, if it is to be refused.
		}
		return verifyPeer(config, state.PeerCertificates, trust, x509.VerifyOptions{KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})
	}
	if trust.TooManyToList {
		takeOverVerifying(config, verify)
		return nil
	}
	if trust.CRLs != nil {
		declineSessions(config, origin, func(session *tls.SessionState) bool {
			_, err := trust.CRLs.Filter(tlspeek.VerifiedChains(session))
			return err != nil
		})
	}
	checkFirst(config, func(state tls.ConnectionState) ([][]*x509.Certificate, error) {
		if state.DidResume {
			// Go before 1.25.7 resumes a session without asking whether its CA is still trusted.
			return verify(state)
		}
		return unrevoked(state, trust.CRLs)
	})
	return nil
}

// refuseOnlyRevoked is for a handler that verifies clients itself. It has the
// CAs from the snapshot, but not their CRLs.
func refuseOnlyRevoked(config, origin *tls.Config, trust serving.Trust) {
	check := func(certs []*x509.Certificate) error {
		// What does not verify has no chains, and is the handler's to refuse.
		chains, _ := verifyPeer(config, certs, trust.WithCRLs(nil), x509.VerifyOptions{KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}})
		_, err := trust.CRLs.Filter(chains)
		return unverified(certs, err)
	}
	declineSessions(config, origin, func(session *tls.SessionState) bool { return check(tlspeek.PeerCertificates(session)) != nil })
	checkFirst(config, func(state tls.ConnectionState) ([][]*x509.Certificate, error) {
		return nil, check(state.PeerCertificates)
	})
}

// takeOverVerifying is needed because crypto/tls lists every CA that it
// verifies with, and fails the handshake if they do not fit.
func takeOverVerifying(config *tls.Config, verify peerVerifier) {
	if config.ClientAuth == tls.VerifyClientCertIfGiven {
		config.ClientAuth = tls.RequestClientCert
	} else {
		config.ClientAuth = tls.RequireAnyClientCert
	}
	// A session under a removed CA could only be failed, not declined.
	config.SessionTicketsDisabled = true
	verifyInCallback(config, verify)
}
