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

// verifyPeer makes the checks that crypto/tls would make of a peer's certs, and the
// one for revocation. opts has the name or the usage to check for.
func verifyPeer(config *tls.Config, certs []*x509.Certificate, roots serving.Trust, opts x509.VerifyOptions) ([][]*x509.Certificate, error) {
	if len(certs) == 0 {
		return nil, errors.New("the peer sent no certificate")
	}
	opts.Roots = roots.Pool
	opts.Intermediates = trust.NewPool(certs[1:])
	opts.CurrentTime = timeOf(config)
	chains, err := certs[0].Verify(opts)
	if err != nil {
		return nil, verificationError(certs, err)
	}
	// In FIPS mode crypto/tls also refuses weak keys, which Verify does not.
	if fips140.Enabled() {
		chains = slices.DeleteFunc(chains, func(chain []*x509.Certificate) bool { return slices.ContainsFunc(chain, weakForFIPS) })
		if len(chains) == 0 {
			return nil, verificationError(certs, errors.New("every chain has a key that FIPS 140-3 mode does not allow"))
		}
	}
	chains, err = roots.CRLs.Filter(chains)
	return chains, verificationError(certs, err)
}

// unrevokedChains adds the check for revocation to those that crypto/tls has made.
func unrevokedChains(state tls.ConnectionState, crls *revocation.Set) ([][]*x509.Certificate, error) {
	chains, err := crls.Filter(state.VerifiedChains)
	return chains, verificationError(state.PeerCertificates, err)
}

// verificationError gives err the type that callers know from crypto/tls. It returns nil for nil.
func verificationError(certs []*x509.Certificate, err error) error {
	if err == nil {
		return nil
	}
	return &tls.CertificateVerificationError{UnverifiedCertificates: certs, Err: err}
}

// prependVerifier makes verify run in every handshake of config, resumed ones too.
// The VerifyConnection that config has already runs after it, and gets its chains.
func prependVerifier(config *tls.Config, verify peerVerifier) {
	usersCallback := config.VerifyConnection
	config.VerifyConnection = func(state tls.ConnectionState) error {
		chains, err := verify(state)
		if err != nil || usersCallback == nil {
			return err
		}
		state.VerifiedChains = chains
		return usersCallback(state)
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
