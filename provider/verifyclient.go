package provider

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"

	"github.com/livecert/livecert/internal/engine/serving"
	"github.com/livecert/livecert/provider/internal/tlspeek"
)

// followClientCAs returns an option that gives each handshake a config of its own,
// with the CAs that are current then. mode turns the ClientAuth that the user has
// configured into the one to use. optionName is for errors.
func followClientCAs(optionName string, cas CertificateProvider, mode func(configured tls.ClientAuthType) tls.ClientAuthType) ServerOption {
	return func(base *tls.Config) {
		// If other code replaces our callback, this empty pool refuses every client.
		// A nil one would stand for the system's roots.
		base.ClientAuth = mode(base.ClientAuth)
		base.ClientCAs = x509.NewCertPool()

		earlier := base.GetConfigForClient
		base.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			if cas == nil {
				return nil, fmt.Errorf("%s was given a nil provider", optionName)
			}
			h, err := newServerHandshake(hello, base, earlier)
			if err != nil {
				return nil, err
			}
			h.config.ClientAuth = mode(h.config.ClientAuth)
			if err := h.setClientCAs(cas.Snapshot()); err != nil {
				return nil, err
			}
			return h.config, nil
		}
	}
}

// A serverHandshake prepares the config for one handshake with a client.
type serverHandshake struct {
	// config is a clone of origin, and is used for this handshake only.
	config, origin *tls.Config
	roots          serving.Trust
}

// newServerHandshake clones the config that would have been used without us. That
// is the one from the earlier GetConfigForClient, if any, or else base. Cloning at
// this time lets changes count that were made after the option was applied.
func newServerHandshake(hello *tls.ClientHelloInfo, base *tls.Config, earlier func(*tls.ClientHelloInfo) (*tls.Config, error)) (*serverHandshake, error) {
	if earlier != nil {
		origin, err := earlier(hello)
		if err != nil {
			return nil, err
		}
		if origin != nil {
			config := origin.Clone()
			if config.GetCertificate == nil && len(config.Certificates) == 0 {
				config.GetCertificate = base.GetCertificate
			}
			return &serverHandshake{config: config, origin: origin}, nil
		}
	}
	config := base.Clone()
	// net/http and gRPC listen with a clone of base, and add their protocols only to that.
	if protos, ok := tlspeek.NextProtos(hello, base.ClientCAs); ok {
		config.NextProtos = protos
	}
	return &serverHandshake{config: config, origin: base}, nil
}

// setClientCAs makes the handshake check the client against the CAs and CRLs of s.
// It returns an error if the client must be verified, and s has no CA.
func (h *serverHandshake) setClientCAs(s *Snapshot) error {
	roots, noCAs := trustOf(s)
	h.roots = roots
	h.config.ClientCAs = roots.Pool
	if noCAs != nil || roots.TooManyToList {
		h.config.ClientCAs = x509.NewCertPool()
	}

	switch {
	case h.config.ClientAuth < tls.VerifyClientCertIfGiven:
		h.refuseOnlyRevoked()
	case noCAs != nil:
		return noCAs
	case roots.TooManyToList:
		h.verifyWithoutListing()
	default:
		h.addToVerification()
	}
	return nil
}

// addToVerification leaves verifying to crypto/tls, and adds what that leaves out.
func (h *serverHandshake) addToVerification() {
	if h.roots.CRLs != nil {
		h.declineSessions(func(session *tls.SessionState) bool {
			_, err := h.roots.CRLs.Filter(tlspeek.VerifiedChains(session))
			return err != nil
		})
	}
	prependVerifier(h.config, func(state tls.ConnectionState) ([][]*x509.Certificate, error) {
		if state.DidResume {
			// Go before 1.25.7 resumes a session without asking whether its CA is still trusted.
			return h.verifyClient(state)
		}
		return unrevokedChains(state, h.roots.CRLs)
	})
}

// verifyWithoutListing takes verifying over from crypto/tls, which would list every
// CA for the client, and fail the handshake because they do not fit.
func (h *serverHandshake) verifyWithoutListing() {
	config := h.config
	if config.ClientAuth == tls.VerifyClientCertIfGiven {
		config.ClientAuth = tls.RequestClientCert
	} else {
		config.ClientAuth = tls.RequireAnyClientCert
	}
	// crypto/tls would now resume a session whose CA has gone. We could only fail
	// that handshake, although the client may have a new certificate by now.
	config.SessionTicketsDisabled = true

	// The user's VerifyPeerCertificate expects verified chains, so it must run after us.
	usersCallback := config.VerifyPeerCertificate
	config.VerifyPeerCertificate = nil
	prependVerifier(config, func(state tls.ConnectionState) ([][]*x509.Certificate, error) {
		chains, err := h.verifyClient(state)
		if err == nil && usersCallback != nil && !state.DidResume {
			err = usersCallback(rawCertificates(state.PeerCertificates), chains)
		}
		return chains, err
	})
}

func (h *serverHandshake) verifyClient(state tls.ConnectionState) ([][]*x509.Certificate, error) {
	if len(state.PeerCertificates) == 0 {
		return nil, nil // If a certificate is required, crypto/tls has refused this client already.
	}
	return verifyPeer(h.config, state.PeerCertificates, h.roots, x509.VerifyOptions{KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})
}

// refuseOnlyRevoked is for the modes in which the user's handler verifies clients.
// That handler has the CAs from the snapshot, but not their CRLs.
func (h *serverHandshake) refuseOnlyRevoked() {
	if h.roots.CRLs == nil {
		return
	}
	checkRevocation := func(certs []*x509.Certificate) error {
		// A certificate that does not verify has no chains, and is the handler's to refuse.
		chains, _ := verifyPeer(h.config, certs, h.roots.WithCRLs(nil), x509.VerifyOptions{KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}})
		_, err := h.roots.CRLs.Filter(chains)
		return verificationError(certs, err)
	}
	h.declineSessions(func(session *tls.SessionState) bool {
		return checkRevocation(tlspeek.PeerCertificates(session)) != nil
	})
	prependVerifier(h.config, func(state tls.ConnectionState) ([][]*x509.Certificate, error) {
		return nil, checkRevocation(state.PeerCertificates)
	})
}

// declineSessions makes the server decline the session of a revoked client, which
// then makes a full handshake. Failing the handshake instead would shut out a client
// that has been given a new certificate, for as long as it kept its old ticket.
func (h *serverHandshake) declineSessions(isRevoked func(*tls.SessionState) bool) {
	unwrap := h.config.UnwrapSession
	if unwrap == nil {
		// To be sure of opening a ticket we must seal it too. The keys are those of
		// origin, because any that config made would end with this handshake.
		unwrap = h.origin.DecryptTicket
		if h.config.WrapSession == nil {
			h.config.WrapSession = h.origin.EncryptTicket
		}
	}
	h.config.UnwrapSession = func(ticket []byte, state tls.ConnectionState) (*tls.SessionState, error) {
		session, err := unwrap(ticket, state)
		if session != nil && isRevoked(session) {
			return nil, err
		}
		return session, err
	}
}
