package pemread

import (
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
	// An error in the certificate comes first, so keyErr waits until that is read.
	keyBlocks, keyErr := key.blocks(MaxPairSize, maxPairBlocks)
	if areSwapped(certBlocks, keyBlocks) {
		return Pair{}, fmt.Errorf("%s holds the private key and %s the certificate: they are swapped; exchange them", cert.Name, key.Name)
	}
	certs, noted, err := cert.chain(certBlocks)
	if err != nil {
		return Pair{}, err
	}
	if keyErr != nil {
		return Pair{}, keyErr
	}

	// An unusable key matters only if no other matches.
	keys, keyErr := key.keys(keyBlocks)
	leaf := findLeaf(certs, keys)
	if leaf < 0 {
		if keyErr != nil {
			return Pair{}, keyErr
		}
		if i := slices.IndexFunc(noted, block.mayBeLeaf); i >= 0 {
			return Pair{}, fmt.Errorf("%w (no other certificate there matches the key in %s)", cert.unusable(noted[i]), key.Name)
		}
		return Pair{}, fmt.Errorf("%s: the private key does not match the certificate in %s; %s", key.Name, cert.Name, cureForMismatch(certs, keys))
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

func areSwapped(certBlocks, keyBlocks []block) bool {
	onlyKeyInCert := slices.ContainsFunc(certBlocks, block.isKey) && !slices.ContainsFunc(certBlocks, block.isCertificate)
	return onlyKeyInCert && slices.ContainsFunc(keyBlocks, block.isCertificate)
}

// cureForMismatch says what to do when none of keys is the leaf's.
func cureForMismatch(certs []*x509.Certificate, keys []*key) string {
	if slices.ContainsFunc(certs, func(c *x509.Certificate) bool { return keyOf(c, keys) != nil }) {
		return "it is the key of a CA in the chain, so use the leaf's key instead"
	}
	return "use the key that the certificate was issued for (if both are being replaced, one may not be written yet)"
}

// mayBeLeaf reports whether b is an unusable certificate in the leaf's usual place.
func (b block) mayBeLeaf() bool {
	unusable := b.isCertificate() && b.problem != ""
	return b.number == 1 && (unusable || b.label == labelTrusted)
}

// chain returns the distinct certificates of blocks, and the blocks to warn
// of. Damage is an error, because passing over it could shorten the chain.
func (in Input) chain(blocks []block) (certs []*x509.Certificate, noted []block, err error) {
	seen := map[string]bool{}
	for _, b := range blocks {
		cert := b.parseCertificate()
		if cert == nil && b.isCertificate() {
			cert = parseNamesAndDates(b.der)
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

// findLeaf returns the index of the first certificate that has a key and is not
// the CA of the others, or -1. The CA's key in place of the leaf's is a mistake,
// and serving the CA would hide it.
func findLeaf(certs []*x509.Certificate, keys []*key) int {
	leaf := slices.IndexFunc(certs, func(c *x509.Certificate) bool { return keyOf(c, keys) != nil && !isAuthority(c, certs) })
	// crypto/tls serves the first certificate even if it is a CA, and so must we.
	if leaf < 0 && keyOf(certs[0], keys) != nil {
		return 0
	}
	return leaf
}
