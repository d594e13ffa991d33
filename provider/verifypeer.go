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

	"github.com/livecert/livecert/internal/engine/serving"
	"github.com/livecert/livecert/internal/pki/revocation"
	"github.com/livecert/livecert/internal/pki/trust"
)

// A peerVerifier returns the chains by which the peer of a handshake is trusted.
type peerVerifier func(tls.ConnectionState) ([][]*x509.Certificate, error)

// verifyInCallback has verify stand in for crypto/tls, which the caller has told
// not to verify. The callbacks of config run after it, with its chains.
func verifyInCallback(config *tls.Config, verify peerVerifier) {
	earlier := config.VerifyPeerCertificate
	config.VerifyPeerCertificate = nil
	checkFirst(config, func(state tls.ConnectionState) ([][]*x509.Certificate, error) {
		chains, err := verify(state)
		if err == nil && earlier != nil && !state.DidResume {
			err = earlier(rawCertificates(state.PeerCertificates), chains)
		}
		return chains, err
	})
}

// verifyPeer makes the checks of crypto/tls, and that for revocation.
func verifyPeer(config *tls.Config, certs []*x509.Certificate, roots serving.Trust, opts x509.VerifyOptions) ([][]*x509.Certificate, error) {
	if len(certs) == 0 {
		return nil, errors.New("the peer sent no certificate")
	}
	opts.Roots, opts.Intermediates, opts.CurrentTime = roots.Pool, trust.NewPool(certs[1:]), timeOf(config)
	chains, err := certs[0].Verify(opts)
	if err == nil && fips140.Enabled() {
		chains = slices.DeleteFunc(chains, func(chain []*x509.Certificate) bool { return slices.ContainsFunc(chain, weakForFIPS) })
		if len(chains) == 0 {
			err = errors.New("every chain has a key that FIPS 140-3 mode does not allow")
		}
	}
	if err == nil {
		chains, err = roots.CRLs.Filter(chains)
	}
	return chains, unverified(certs, err)
}

// unrevoked adds the check for revocation to those that crypto/tls has made.
func unrevoked(state tls.ConnectionState, crls *revocation.Set) ([][]*x509.Certificate, error) {
	chains, err := crls.Filter(state.VerifiedChains)
	return chains, unverified(state.PeerCertificates, err)
}

func unverified(certs []*x509.Certificate, err error) error {
	if err == nil {
		return nil
	}
	return &tls.CertificateVerificationError{UnverifiedCertificates: certs, Err: err}
}

// checkFirst has check run before the VerifyConnection of config, which gets its chains.
func checkFirst(config *tls.Config, check peerVerifier) {
	earlier := config.VerifyConnection
	config.VerifyConnection = func(state tls.ConnectionState) error {
		var err error
		if state.VerifiedChains, err = check(state); err != nil || earlier == nil {
			return err
		}
		return earlier(state)
	}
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
