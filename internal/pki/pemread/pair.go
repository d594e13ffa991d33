package pemread

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"slices"
)

// Pair is a chain with the private key of its leaf.
type Pair struct {
	// TLS has Leaf set, and a PrivateKey of the type that tls.X509KeyPair gives.
	TLS tls.Certificate
	// Chain is TLS.Certificate parsed, leaf first. An issuer that only Go
	// refuses has just its names, serial number and dates.
	Chain []*x509.Certificate
	// Skipped are warnings, such as a block passed over. Their number is bounded.
	Skipped []error
}

// KeyPair reads a chain from cert and its key from key, which may be the same
// input. It drops repeats, finds the leaf by its key and puts each issuer after
// what it issued. A chain that is already in order stays as it is.
func KeyPair(cert, key Input) (Pair, error) {
	certBlocks, err := cert.blocks(MaxPairSize, maxPairBlocks)
	if err != nil {
		return Pair{}, err
	}
	keyBlocks, keyErr := key.blocks(MaxPairSize, maxPairBlocks)
	if !slices.ContainsFunc(certBlocks, block.isCertificate) &&
		slices.ContainsFunc(certBlocks, block.isKey) && slices.ContainsFunc(keyBlocks, block.isCertificate) {
		return Pair{}, fmt.Errorf("%s holds the private key and %s the certificate: they are swapped; exchange them", cert.Name, key.Name)
	}
	certs, noted, err := cert.chain(certBlocks)
	if err := cmp.Or(err, keyErr); err != nil {
		return Pair{}, err
	}
	keys, keyErr := key.keys(keyBlocks)
	leaf := findLeaf(certs, keys)
	if leaf < 0 {
		if i := slices.IndexFunc(noted, block.mayBeLeaf); i >= 0 && keyErr == nil {
			return Pair{}, fmt.Errorf("%w (no other certificate there matches the key in %s)", cert.unusable(noted[i]), key.Name)
		}
		cure := "use the key that the certificate was issued for (if both are being replaced, one may not be written yet)"
		if slices.ContainsFunc(certs, func(c *x509.Certificate) bool { return keyOf(c, keys) != nil }) {
			cure = "it is the key of a CA in the chain, so use the leaf's key instead"
		}
		return Pair{}, cmp.Or(keyErr, fmt.Errorf("%s: the private key does not match the certificate in %s; %s", key.Name, cert.Name, cure))
	}

	leafKey := keyOf(certs[leaf], keys)
	pair := Pair{Chain: order(certs, leaf), Skipped: cert.warnings(noted)}
	if b := leafKey.block; b.caveat != "" {
		pair.Skipped = append(pair.Skipped, key.errorAt(b, b.caveat))
	}
	pair.TLS = tls.Certificate{PrivateKey: leafKey.signer, Leaf: pair.Chain[0]}
	for _, c := range pair.Chain {
		pair.TLS.Certificate = append(pair.TLS.Certificate, c.Raw)
	}
	return pair, nil
}

// mayBeLeaf is true of an unusable certificate where the leaf usually is.
func (b block) mayBeLeaf() bool {
	return b.number == 1 && (b.isCertificate() && b.problem != "" || b.label == labelTrusted)
}

// chain returns the distinct certificates of blocks, and the blocks to warn
// of. Damage is an error, because passing over it could shorten the chain.
func (in Input) chain(blocks []block) (certs []*x509.Certificate, noted []block, err error) {
	seen := map[string]bool{}
	for _, b := range blocks {
		cert := b.certificate()
		if cert == nil && b.isCertificate() {
			cert = outline(b.der)
		}
		switch {
		case b.damaged, b.cut:
			return nil, nil, in.unusable(b)
		case b.isKey(), b.isParameters(), b.label == labelCRL:
			continue
		case cert == nil, b.why() != "":
			noted = append(noted, b)
		}
		if cert != nil && !seen[string(cert.Raw)] {
			seen[string(cert.Raw)] = true
			certs = append(certs, cert)
		}
	}
	if len(certs) == 0 {
		return nil, nil, in.missing(slices.Concat(noted, blocks), "certificate", "private key", block.isKey)
	}
	return certs, noted, nil
}

// findLeaf returns the first certificate that has a key and is not the CA of
// the others, or -1: the CA's key in place of the leaf's is a mistake, and
// serving the CA would hide it.
func findLeaf(certs []*x509.Certificate, keys []*key) int {
	leaf := slices.IndexFunc(certs, func(c *x509.Certificate) bool { return keyOf(c, keys) != nil && !isAuthority(c, certs) })
	// crypto/tls serves the first certificate, whatever it is.
	if leaf < 0 && keyOf(certs[0], keys) != nil {
		return 0
	}
	return leaf
}
