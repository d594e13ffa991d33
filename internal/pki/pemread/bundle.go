package pemread

import (
	"crypto/x509"
	"encoding/pem"
)

// Bundle reads trust anchors, in the order given and without repeats. Any
// certificate can be one, whether or not it is a CA.
//
// A block that cannot be used is reported in skipped, whose length is bounded,
// and does not affect the rest: see [ErrDamaged] and [ErrCRL]. It is an error
// if the input stops inside a block, or if no certificate is left.
func Bundle(in Input) (cas []*x509.Certificate, skipped []error, err error) {
	blocks, err := in.blocks(MaxBundleSize, maxBundleBlocks)
	if err != nil {
		return nil, nil, err
	}
	if last := blocks[len(blocks)-1]; last.cut {
		return nil, nil, in.unusable(last)
	}
	cas, noted := anchors(blocks)
	skipped = in.warnings(noted)
	if len(cas) == 0 {
		return nil, skipped, in.noAnchor(blocks, skipped)
	}
	return cas, skipped, nil
}

// noAnchor explains why blocks gave no certificate.
func (in Input) noAnchor(blocks []block, skipped []error) error {
	if len(skipped) > 0 {
		return skipped[0]
	}
	return in.missing(blocks, "certificate", "private key", block.isKey)
}

// Salvage returns every certificate of data that AppendCertsFromPEM finds or
// that Bundle accepts without a warning, even if data is cut off or past the
// limits. It is for code that rewrites a bundle, and must lose nothing that
// another program trusts.
func Salvage(data []byte) []*x509.Certificate {
	var blocks []block
	for b := range split(data, decode(data)) {
		if b.caveat == "" {
			blocks = append(blocks, b)
		}
	}
	for b, rest := pem.Decode(data); b != nil; b, rest = pem.Decode(rest) {
		blocks = append(blocks, block{label: b.Type, der: b.Bytes, hasHeaders: len(b.Headers) > 0})
	}
	certs, _ := anchors(blocks)
	return certs
}

// anchors returns the distinct certificates of blocks, and the blocks to warn of.
func anchors(blocks []block) (certs []*x509.Certificate, noted []block) {
	seen := map[string]bool{}
	for _, b := range blocks {
		if b.isCertificate() && b.hasHeaders && b.problem == "" {
			b.problem = "has PEM headers, which make Go ignore a CA; remove them or the whole block"
		}
		isRepeat := b.isCertificate() && seen[string(b.der)]
		if b.problem == "" && (b.isParameters() || isRepeat) {
			continue
		}
		cert := b.parseCertificate()
		if cert != nil {
			seen[string(b.der)] = true
			certs = append(certs, cert)
		}
		if cert == nil || b.caveat != "" {
			noted = append(noted, b)
		}
	}
	return certs, noted
}
