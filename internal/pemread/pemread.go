// Package pemread reads certificates and keys as people really save them.
package pemread

import (
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"strings"
)

// Size limits, in bytes, for each input.
const (
	MaxPairSize   = 1 << 20
	MaxBundleSize = 8 << 20
)

// Input is the content of a file or of a Secret's key.
type Input struct {
	// Name is a path or a description of a Secret's key, used in messages.
	Name string
	Data []byte
}

// Pair is a chain with the key of its leaf.
type Pair struct {
	TLS   tls.Certificate
	Chain []*x509.Certificate
}

// KeyPair reads a chain and its key.
func KeyPair(cert, key Input) (Pair, error) {
	pair, err := tls.X509KeyPair(cert.Data, key.Data)
	if err != nil {
		return Pair{}, fmt.Errorf("%s and %s: %w", cert.Name, key.Name, err)
	}
	out := Pair{TLS: pair}
	for _, der := range pair.Certificate {
		parsed, err := x509.ParseCertificate(der)
		if err != nil {
			return Pair{}, fmt.Errorf("%s: %w", cert.Name, err)
		}
		out.Chain = append(out.Chain, parsed)
	}
	return out, nil
}

// Bundle reads trust anchors.
func Bundle(in Input) (cas []*x509.Certificate, skipped []error, err error) {
	seen := map[string]bool{}
	for block, rest := pem.Decode(in.Data); block != nil; block, rest = pem.Decode(rest) {
		cert, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			skipped = append(skipped, fmt.Errorf("%s: %w", in.Name, err))
		} else if !seen[string(cert.Raw)] {
			seen[string(cert.Raw)] = true
			cas = append(cas, cert)
		}
	}
	if len(cas) == 0 {
		return nil, skipped, fmt.Errorf("%s: holds no certificate", in.Name)
	}
	return cas, skipped, nil
}

// Salvage returns every certificate that can be recovered from data.
func Salvage(data []byte) (certs []*x509.Certificate, clean bool) {
	certs, skipped, err := Bundle(Input{Data: data})
	return certs, len(data) == 0 || err == nil && len(skipped) == 0
}

// PrivateKey reads a key.
func PrivateKey(in Input) (crypto.Signer, error) {
	for block, rest := pem.Decode(in.Data); block != nil; block, rest = pem.Decode(rest) {
		if !strings.HasSuffix(block.Type, "PRIVATE KEY") {
			continue
		}
		if key, err := x509.ParsePKCS1PrivateKey(block.Bytes); err == nil {
			return key, nil
		}
		if key, err := x509.ParseECPrivateKey(block.Bytes); err == nil {
			return key, nil
		}
		key, _ := x509.ParsePKCS8PrivateKey(block.Bytes)
		if signer, ok := key.(crypto.Signer); ok {
			return signer, nil
		}
	}
	return nil, fmt.Errorf("%s: holds no private key", in.Name)
}
