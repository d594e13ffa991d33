package pemread

import (
	"crypto"
	"crypto/x509"
	"fmt"
	"slices"
)

// PrivateKey returns the first usable private key of in.
func PrivateKey(in Input) (crypto.Signer, error) {
	blocks, err := in.blocks(MaxPairSize, maxPairBlocks)
	if err != nil {
		return nil, err
	}
	keys, err := in.keys(blocks)
	if len(keys) == 0 {
		return nil, err
	}
	return keys[0].signer, nil
}

// A key is a private key, with the block that it came from.
type key struct {
	signer crypto.Signer
	block  block
}

// keyOf returns the key that cert was issued for, or nil.
func keyOf(cert *x509.Certificate, keys []*key) *key {
	public, ok := cert.PublicKey.(interface{ Equal(crypto.PublicKey) bool })
	if !ok {
		return nil
	}
	for _, k := range keys {
		if public.Equal(k.signer.Public()) {
			return k
		}
	}
	return nil
}

// keys returns the usable keys of blocks. The error explains the first key that is
// not usable, or why there is none at all, so both results can be set.
func (in Input) keys(blocks []block) (keys []*key, err error) {
	candidates := slices.DeleteFunc(slices.Clone(blocks), func(b block) bool { return !b.isKey() })
	switch {
	case len(candidates) == 0:
		return nil, in.missing(blocks, "private key", "certificate", block.isCertificate)
	case len(candidates) > maxKeys:
		return nil, fmt.Errorf("%s: holds more than the limit of %d private keys; %s", in.Name, maxKeys, cureTooLarge)
	}
	for _, b := range candidates {
		signer, problem := b.signer()
		if signer != nil {
			keys = append(keys, &key{signer: signer, block: b})
		} else if err == nil {
			err = in.errorAt(b, problem)
		}
	}
	return keys, err
}

// signer returns the private key in b, or else what is wrong with b.
func (b block) signer() (_ crypto.Signer, problem string) {
	if b.problem != "" {
		return nil, b.problem
	}
	if len(b.der) > maxKeySize {
		return nil, fmt.Sprintf("is larger than the limit of %d KiB; use a smaller key", maxKeySize>>10)
	}
	// Like crypto/tls, this goes by the content, since tools mix up the labels.
	// The parsers' errors can quote the key, so none is passed on.
	if key, err := x509.ParsePKCS8PrivateKey(b.der); err == nil {
		if signer, ok := key.(crypto.Signer); ok {
			return signer, ""
		}
	}
	if key, err := x509.ParsePKCS1PrivateKey(b.der); err == nil {
		return key, ""
	}
	if key, err := x509.ParseECPrivateKey(b.der); err == nil {
		return key, ""
	}
	if b.label == labelEncrypted {
		return nil, problemEncrypted
	}
	return nil, "is damaged, or of an unsupported type; use RSA, Ed25519, or ECDSA on a named curve (P-256, P-384 or P-521)"
}
