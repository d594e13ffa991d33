package provider

import (
	"crypto/tls"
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
// verify and its CRLs do not revoke, on resumed connections too. Every handshake
// fails until cas has loaded some CAs. It does not start cas, which may be the
// serving provider itself.
//
// A client certificate is required, unless the config's ClientAuth is
// [tls.VerifyClientCertIfGiven]. For the other modes, use [WithClientAuth]. With
// controller-runtime's webhook server, leave ClientCAName empty.
//
// # Changing the config
//
// Other changes to the config stay in force, whether they come before or after.
// The option works through GetConfigForClient. It keeps an earlier callback, but
// code that sets one later must call the one that it replaces. Otherwise no client
// certificate verifies.
//
// Make every change on the config that the option was applied to, session ticket
// keys included. Of a later clone only NextProtos counts, so that net/http and gRPC
// negotiate the same protocol as they would without client CAs.
//
// # Very many CAs
//
// A server lists the names of its CAs in 64 KiB, which about 1,000 fill, and
// crypto/tls alone then fails every handshake. Beyond that size this option sends
// no list, and makes the same checks itself. That has three effects:
//
//   - The connection's VerifiedChains is empty. Take the client's identity from
//     PeerCertificates[0], which has been verified. Verification callbacks still
//     get the chains.
//   - Sessions are not resumed.
//   - A client with several certificates cannot tell which one to send.
func WithClientCAs(cas CertificateProvider) ServerOption {
	return followClientCAs("WithClientCAs", cas, func(configured tls.ClientAuthType) tls.ClientAuthType {
		if configured == tls.VerifyClientCertIfGiven {
			return configured
		}
		return tls.RequireAndVerifyClientCert
	})
}

// WithClientAuth is like [WithClientCAs], but asks for client certificates in
// the given mode, whatever the config's ClientAuth says.
//
// In [tls.RequestClientCert] and [tls.RequireAnyClientCert] nothing is verified:
// the current CAs only tell clients which certificate to send, and your handler
// must verify it against [Snapshot.CAs]. Handshakes then go ahead before any CA has
// loaded. A revoked certificate is still refused, since the handler has no CRLs.
func WithClientAuth(mode tls.ClientAuthType, cas CertificateProvider) ServerOption {
	return followClientCAs("WithClientAuth", cas, func(tls.ClientAuthType) tls.ClientAuthType { return mode })
}
