package pemread

import (
	"crypto"
	"crypto/x509"
	"fmt"
)

// PrivateKey returns the first usable private key of in.
func PrivateKey(in Input) (crypto.Signer, error) {
	blocks, err := in.blocks(MaxPairSize, maxPairBlocks)
	if err != nil {
		return nil, err
	}
	ring, err := newKeyRing(in, blocks)
	if err != nil {
		return nil, err
	}
	return ring.keys[0], nil
}

// A keyRing parses the keys of an input only as they are needed, because that
// is the costly part of a read and the first key nearly always fits.
type keyRing struct {
	in      Input
	pending []block
	keys    []crypto.Signer
	// err explains the first key that could not be used.
	err error
}

// newKeyRing returns a ring with at least one key.
func newKeyRing(in Input, blocks []block) (*keyRing, error) {
	ring := &keyRing{in: in}
	for _, b := range blocks {
		if b.kind.isPrivateKey() {
			ring.pending = append(ring.pending, b)
		}
	}
	switch {
	case len(ring.pending) == 0:
		return nil, in.missing(blocks, kindKey)
	case len(ring.pending) > maxKeys:
		return nil, fmt.Errorf("%s: holds more than the limit of %d private keys; %s", in.Name, maxKeys, cureTooLarge)
	case !ring.parseNext():
		return nil, ring.err
	}
	return ring, nil
}

// keyOf returns the key that cert was issued for, or nil.
func (r *keyRing) keyOf(cert *x509.Certificate) crypto.Signer {
	public, ok := cert.PublicKey.(interface{ Equal(crypto.PublicKey) bool })
	if !ok {
		return nil
	}
	for i := 0; i < len(r.keys) || r.parseNext(); i++ {
		if public.Equal(r.keys[i].Public()) {
			return r.keys[i]
		}
	}
	return nil
}

// parseNext adds one more key to the ring, if there is one.
func (r *keyRing) parseNext() bool {
	for len(r.pending) > 0 {
		key, err := r.in.parseKey(r.pending[0])
		r.pending = r.pending[1:]
		if err == nil {
			r.keys = append(r.keys, key)
			return true
		}
		if r.err == nil {
			r.err = err
		}
	}
	return false
}

func (in Input) parseKey(b block) (crypto.Signer, error) {
	if b.flaw != intact || b.kind != kindKey {
		return nil, in.unusable(b)
	}
	if len(b.der) > maxKeySize {
		return nil, in.errorAt(b, fmt.Sprintf("is larger than the limit of %d KiB; use a smaller key", maxKeySize>>10))
	}
	// Like crypto/tls, this goes by the content, since tools mix up the labels.
	// The parsers' errors can quote the key, so none is passed on.
	if key, err := x509.ParsePKCS8PrivateKey(b.der); err == nil {
		if signer, ok := key.(crypto.Signer); ok {
			return signer, nil
		}
	}
	if key, err := x509.ParsePKCS1PrivateKey(b.der); err == nil {
		return key, nil
	}
	if key, err := x509.ParseECPrivateKey(b.der); err == nil {
		return key, nil
	}
	if sniff(b.der) != kindKey || !readElement(b.der).complete {
		return nil, in.errorAt(b, badDER.problem())
	}
	return nil, in.errorAt(b, "is damaged, or of an unsupported type; use RSA, Ed25519, or ECDSA on a named curve (P-256, P-384 or P-521)")
}
