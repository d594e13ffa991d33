package pemread

import (
	"bytes"
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"slices"
)

// Pair is a chain with the private key of its leaf.
type Pair struct {
	// TLS has Leaf set, and a PrivateKey of the type that tls.X509KeyPair gives.
	TLS tls.Certificate
	// Chain is TLS.Certificate parsed, leaf first.
	Chain []*x509.Certificate
}

// KeyPair reads a chain from cert and its key from key, which may be the same
// input. It drops repeats, finds the leaf by its key and puts each issuer after
// what it issued. A chain that is already in order stays as it is.
func KeyPair(cert, key Input) (Pair, error) {
	certBlocks, err := cert.blocks(MaxPairSize, maxPairBlocks)
	if err != nil {
		return Pair{}, err
	}
	keyBlocks, keyErr := certBlocks, error(nil)
	if !bytes.Equal(cert.Data, key.Data) {
		keyBlocks, keyErr = key.blocks(MaxPairSize, maxPairBlocks)
	}
	if areSwapped(certBlocks, keyBlocks) {
		return Pair{}, fmt.Errorf("%s holds the private key and %s the certificate: they are swapped; exchange them", cert.Name, key.Name)
	}
	chain, err := readChain(cert, certBlocks)
	if err != nil {
		return Pair{}, err
	}
	if keyErr != nil {
		return Pair{}, keyErr
	}
	ring, err := newKeyRing(key, keyBlocks)
	if err != nil {
		return Pair{}, err
	}
	leaf, signer, err := chain.findLeaf(ring)
	if err != nil {
		return Pair{}, err
	}

	pair := Pair{Chain: order(chain.certs, leaf)}
	pair.TLS = tls.Certificate{PrivateKey: signer, Leaf: pair.Chain[0], Certificate: make([][]byte, len(pair.Chain))}
	for i, c := range pair.Chain {
		pair.TLS.Certificate[i] = c.Raw
	}
	return pair, nil
}

func areSwapped(certBlocks, keyBlocks []block) bool {
	isCertificate := func(b block) bool { return b.kind.isCertificate() }
	isKey := func(b block) bool { return b.kind.isPrivateKey() }
	return !slices.ContainsFunc(certBlocks, isCertificate) &&
		slices.ContainsFunc(certBlocks, isKey) && slices.ContainsFunc(keyBlocks, isCertificate)
}

// A chainFile is the distinct certificates of an input, in the order given.
type chainFile struct {
	in    Input
	certs []*x509.Certificate
	// notLeaf explains, by index, the certificates that only an issuer may be.
	notLeaf map[int]error
}

func readChain(in Input, blocks []block) (chainFile, error) {
	chain := chainFile{in: in, notLeaf: map[int]error{}}
	seen := map[string]bool{}
	for _, b := range blocks {
		if !b.mayHideCertificate() {
			continue
		}
		if b.flaw != intact || !b.kind.isCertificate() {
			return chainFile{}, in.unusable(b)
		}
		der, _ := splitTrustSettings(b)
		if seen[string(der)] {
			continue
		}
		seen[string(der)] = true
		cert, problem := parseCertificate(der)
		if cert == nil {
			cert = parseIssuer(der, problem)
			chain.notLeaf[len(chain.certs)] = in.errorAt(b, problem)
		}
		if cert == nil {
			return chainFile{}, in.errorAt(b, problem)
		}
		chain.certs = append(chain.certs, cert)
	}
	// Whatever was being written, more of the chain may follow it.
	if last, cut := cutOff(blocks); cut {
		return chainFile{}, in.unusable(last)
	}
	if len(chain.certs) == 0 {
		return chainFile{}, in.missing(blocks, kindCertificate)
	}
	return chain, nil
}

// findLeaf returns the index of the first certificate that has a key on the
// ring and is not the CA of the others: the CA's key in place of the leaf's
// is a mistake, and serving the CA would hide it.
func (c chainFile) findLeaf(ring *keyRing) (int, crypto.Signer, error) {
	isAuthority := authorityTest(c.certs)
	for i, cert := range c.certs {
		if isAuthority(cert) {
			continue
		}
		if key := ring.keyOf(cert); key != nil {
			return i, key, c.notLeaf[i]
		}
	}
	// crypto/tls serves the first certificate, whatever it is.
	if key := ring.keyOf(c.certs[0]); key != nil {
		return 0, key, c.notLeaf[0]
	}
	if ring.err != nil {
		return 0, nil, ring.err
	}
	cause := "use the key that the certificate was issued for (if both are being replaced, one may not be written yet)"
	if slices.ContainsFunc(c.certs, func(cert *x509.Certificate) bool { return ring.keyOf(cert) != nil }) {
		cause = "it is the key of a CA in the chain, so use the leaf's key instead"
	}
	return 0, nil, fmt.Errorf("%s: the private key does not match the certificate in %s; %s", ring.in.Name, c.in.Name, cause)
}
