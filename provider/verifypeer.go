package provider

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/fips140"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"slices"
	"time"

	"github.com/livecert/livecert/internal/trust"
)

// A peerVerifier returns the chains by which the peer of a handshake is trusted.
type peerVerifier func(tls.ConnectionState) ([][]*x509.Certificate, error)

// verifyInCallback has verify stand in for crypto/tls, which the caller has told
// not to verify. The callbacks of config run after it, with its chains.
func verifyInCallback(config *tls.Config, verify peerVerifier) {
	earlierPeer, earlierConnection := config.VerifyPeerCertificate, config.VerifyConnection
	config.VerifyPeerCertificate = nil
	config.VerifyConnection = func(state tls.ConnectionState) error {
		var err error
		if state.VerifiedChains, err = verify(state); err != nil {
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

// verifyPeer makes the checks of crypto/tls.
func verifyPeer(config *tls.Config, certs []*x509.Certificate, opts x509.VerifyOptions) ([][]*x509.Certificate, error) {
	if len(certs) == 0 {
		return nil, errors.New("the peer sent no certificate")
	}
	opts.Intermediates, opts.CurrentTime = trust.NewPool(certs[1:]), timeOf(config)
	chains, err := certs[0].Verify(opts)
	if err == nil && fips140.Enabled() {
		chains = slices.DeleteFunc(chains, func(chain []*x509.Certificate) bool { return slices.ContainsFunc(chain, weakForFIPS) })
		if len(chains) == 0 {
			err = errors.New("every chain has a key that FIPS 140-3 mode does not allow")
		}
	}
	if err != nil {
		return nil, &tls.CertificateVerificationError{UnverifiedCertificates: certs, Err: err}
	}
	return chains, nil
}

func timeOf(config *tls.Config) time.Time {
	if config.Time != nil {
		return config.Time()
	}
	return time.Now()
}

func weakForFIPS(cert *x509.Certificate) bool {
	switch key := cert.PublicKey.(type) {
	case *rsa.PublicKey:
		return key.N.BitLen() < 2048
	case *ecdsa.PublicKey:
		return key.Params().BitSize < 256
	case ed25519.PublicKey:
		return false
	default:
		return true
	}
}

func rawCertificates(certs []*x509.Certificate) [][]byte {
	raw := make([][]byte, len(certs))
	for i, cert := range certs {
		raw[i] = cert.Raw
	}
	return raw
}
